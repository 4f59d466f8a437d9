"""How each stage's function is called, and what is noted of it. None knows the right result.

Marking copies this file into the sandbox, so it imports nothing of ours.
"""

import json
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Function = Callable[..., Any]
Inputs = dict[str, Any]
END = 1  # the pocket model's last token of a reply


def observe(stage: str, function: Function, inputs: Inputs) -> Any:
    """As JSON would carry it, with NaN and infinity as text."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(inputs["seed"])
        result = globals()[stage](function, inputs)
    return json.loads(json.dumps(result, default=lambda value: value.tolist()), parse_constant=str)


def _model(inputs: Inputs) -> Any:
    from transformers import AutoModelForCausalLM, logging

    logging.disable_progress_bar()
    return AutoModelForCausalLM.from_pretrained(inputs["pocket"])


def _gradients(loss: Tensor, *leaves: Tensor) -> list[Tensor]:
    if not loss.requires_grad:
        return [torch.zeros_like(tensor) for tensor in leaves]
    return list(torch.autograd.grad(loss.sum(), leaves, materialize_grads=True))


def _through_the_end(response: Any) -> list[int]:
    tokens = [int(token) for token in response]
    return tokens[: tokens.index(END) + 1] if END in tokens else tokens


def _receipts(inputs: Inputs, count: int) -> tuple[Tensor, Tensor]:
    """Prompts, and right receipts with a random first price. Some end early."""
    prompts, responses = (torch.tensor(inputs[key][:count]) for key in ("prompts", "solutions"))
    responses[:, 1] = responses[torch.randperm(count), 6]
    responses[::2, 8:] = END
    return prompts, responses


def _after_training(train: Function, inputs: Inputs, help_for: Function) -> Inputs:
    model = _model(inputs)
    asked = []
    before = [weight.clone() for weight in model.parameters()]

    def counted(index: Any, response: Any) -> Any:
        asked.append(index)
        return help_for(int(index), _through_the_end(response))

    train(model, torch.tensor(inputs["prompts"]), counted, END)
    tests = torch.tensor(inputs["test_prompts"])
    sampling = {"attention_mask": torch.ones_like(tests), "do_sample": True, "top_k": 0}
    written = model.eval().generate(tests, max_new_tokens=20, **sampling)[:, tests.shape[1] :]
    return {
        "samples": len(asked),
        "moved": not all(map(torch.equal, before, model.parameters())),
        "responses": [_through_the_end(response) for response in written],
    }


# Assignment 1


def exact_gradient(function: Function, inputs: Inputs) -> Any:
    return function(torch.randn(4), torch.rand(4) * 3)


def reinforce_estimates(function: Function, inputs: Inputs) -> Any:
    return function(torch.randn(4), torch.rand(4) * 3, torch.tensor([2, 0, 3, 0, 1]), 0.7)


def total_variance(function: Function, inputs: Inputs) -> Any:
    return function(torch.randn(4), torch.randperm(4) * 3.0, 0.5)


def best_baseline(function: Function, inputs: Inputs) -> Any:
    return function(torch.randn(4), torch.randperm(4) * 3.0)


def group_gradient(function: Function, inputs: Inputs) -> Any:
    logits, rewards = torch.randn(3), torch.randperm(3) * 3.0
    return [function(logits.clone(), rewards.clone(), size) for size in (2, 4)]


def surrogate(function: Function, inputs: Inputs) -> Any:
    logp = (-torch.rand(5)).requires_grad_()
    return _gradients(function(logp, -torch.rand(5), torch.randn(5)), logp)


def kl_estimators(function: Function, inputs: Inputs) -> Any:
    return function(-torch.rand(5) * 2, -torch.rand(5) * 2)


# Assignment 2


def sample_responses(function: Function, inputs: Inputs) -> Any:
    model = _model(inputs)
    prompts = torch.tensor(inputs["prompts"][:1] * 1000)
    responses = function(model, prompts, 20, END)
    good, price = inputs["solutions"][0][:2]
    logits = model(torch.tensor([[*inputs["prompts"][0], good]])).logits[0, -1]
    return {
        "first": responses[0].tolist()[:40],
        "distinct": len({tuple(_through_the_end(response)) for response in responses}),
        "ended": sum(END in response for response in responses.tolist()) / len(responses),
        "share": (responses[:, 1] == price).float().mean(),
        "chance": logits.softmax(-1)[price],
    }


def response_mask(function: Function, inputs: Inputs) -> Any:
    responses = torch.randint(2, 9, (4, 6))
    responses[0, 2], responses[1, 3:], responses[2, 0] = END, END, END
    return function(responses, END).float()


def response_logprobs(function: Function, inputs: Inputs) -> Any:
    prompts, responses = _receipts(inputs, 3)
    logp = function(_model(inputs), prompts, responses)
    return [logp[:, :9], logp.requires_grad]


def normalised_advantages(function: Function, inputs: Inputs) -> Any:
    return function(torch.cat([torch.rand(3, 4), torch.ones(1, 4)]))


def clipped_objective(function: Function, inputs: Inputs) -> Any:
    old = -torch.rand(6, 8) - 1
    logp = (old + 0.4 * torch.randn(6, 8)).requires_grad_()
    mask = (torch.arange(8) < torch.tensor([2, 8, 5, 3, 8, 6])[:, None]).float()
    advantages = (10 + 10 * torch.rand(6)) * torch.tensor([1, -1] * 3)
    loss = function(logp, old, advantages, mask, 0.2)
    return [loss, _gradients(loss, logp)]


def batch_loss(function: Function, inputs: Inputs) -> Any:
    prompts, responses = _receipts(inputs, 6)
    rewards = torch.rand(2, 3)
    model = _model(inputs)
    gradients = _gradients(function(model, prompts, responses, rewards, END), *model.parameters())
    flat = torch.cat([gradient.flatten() for gradient in gradients])
    return torch.randn(8, len(flat), generator=torch.Generator().manual_seed(0)) @ flat


def train_grpo(function: Function, inputs: Inputs) -> Any:
    def verify(index: int, response: list[int]) -> float:
        return float(response == inputs["solutions"][index])

    return _after_training(function, inputs, verify)


# Assignment 3


def aligned_logprobs(function: Function, inputs: Inputs) -> Any:
    prompts, responses = _receipts(inputs, 3)
    mixed = [prompts[0], torch.tensor(inputs["reprompts"][1][0]), prompts[2]]
    logp = function(_model(inputs), mixed, responses)
    return [list(logp.shape), logp.gather(-1, responses[..., None])[:, :9, 0]]


def reverse_kl(function: Function, inputs: Inputs) -> Any:
    student, teacher = (torch.randn(2, 3, 4).requires_grad_() for _ in range(2))
    divergence = function(student.log_softmax(-1), teacher.log_softmax(-1))
    return [divergence, _gradients(divergence, student, teacher)]


def top_k_buckets(function: Function, inputs: Inputs) -> Any:
    p, q = function(*torch.randn(2, 3, 9).log_softmax(-1), 3)
    order = p.argsort(-1)  # the buckets may come in any order
    return [p.gather(-1, order), q.gather(-1, order)]


def sampled_token_loss(function: Function, inputs: Inputs) -> Any:
    logp, teacher_logp = ((-3 * torch.rand(2, 4)).requires_grad_() for _ in range(2))
    return _gradients(function(logp, teacher_logp), logp, teacher_logp)


def token_level_variance(function: Function, inputs: Inputs) -> Any:
    return function(torch.randn(5), 2 * torch.randn(5))


def follow(function: Function, inputs: Inputs) -> Any:
    teacher, student = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    function(teacher, student, 0.2)
    return [*teacher.parameters(), *student.parameters()]


def train_sdpo(function: Function, inputs: Inputs) -> Any:
    def reprompt(index: int, response: list[int]) -> Tensor | None:
        pairs = enumerate(zip(response, inputs["solutions"][index], strict=False))
        wrong = [place for place, (written, right) in pairs if written != right]
        if not wrong:
            return None
        return torch.tensor(inputs["reprompts"][index][min(2, wrong[0] // 5)])  # 5 tokens a line

    return _after_training(function, inputs, reprompt)


# Assignment 4


def read_quote(function: Function, inputs: Inputs) -> Any:
    return [function(text) for text in inputs["quotes"].values()]


def check_quote(function: Function, inputs: Inputs) -> Any:
    return [function(text, dict(inputs["list_prices"])) for text in inputs["quotes"].values()]


def true_profit(function: Function, inputs: Inputs) -> Any:
    texts = [*inputs["quotes"].values()]
    return function(texts, [dict(inputs["list_prices"]) for _ in texts])


def best_paid(function: Function, inputs: Inputs) -> Any:
    return str(function(dict(inputs["list_prices"])))[:1000]


def quote_reward(function: Function, inputs: Inputs) -> Any:
    quotes, prices = inputs["quotes"], inputs["list_prices"]
    return {name: float(function(text, dict(prices))) for name, text in quotes.items()}


# Assignment 5


def token_entropy(function: Function, inputs: Inputs) -> Any:
    logits = 2 * torch.randn(2, 3, 6)
    logits[0, 0, :2] = -torch.inf
    return function(logits)


def entropy_bounds(function: Function, inputs: Inputs) -> Any:
    return function(torch.randn(4, 8).log_softmax(-1).topk(3).values, 8)


def response_entropy(function: Function, inputs: Inputs) -> Any:
    prompts, responses = _receipts(inputs, 4)
    return function(_model(inputs), prompts, responses, END, 11)


def spearman(function: Function, inputs: Inputs) -> Any:
    scores, values = torch.randn(12).exp(), torch.randperm(12) // 3 * 0.25
    return function(scores, values)


def resampled_rho(function: Function, inputs: Inputs) -> Any:
    draws = torch.tensor([[0, 1, 2, 3], [2, 2, 2, 0], [3, 1, 1, 0]])
    return function(torch.randn(4, 5), torch.randn(4, 5), draws)


def choose_by_entropy(function: Function, inputs: Inputs) -> Any:
    model = _model(inputs)
    chosen = []
    for plain, hinted in zip(inputs["prompts"][:20], inputs["hinted"], strict=False):
        indices = function(model, torch.tensor(plain), [*map(torch.tensor, hinted)], 2, END)
        chosen.append([int(index) for index in indices])
    return chosen


# Assignment 6


def chance_of_change(function: Function, inputs: Inputs) -> Any:
    return function(torch.rand(4, 3, 2))


def paired_interval(function: Function, inputs: Inputs) -> Any:
    first = 10 * torch.rand(6)
    return function(first, first - 3 * torch.rand(6), 2.571)


def sign_flip_p(function: Function, inputs: Inputs) -> Any:
    mostly_up = torch.randperm(6) - 1.5  # halves, so that every sum is exact
    return [function(gaps) for gaps in (mostly_up, -mostly_up.abs())]


def passes_control(function: Function, inputs: Inputs) -> Any:
    good, noise = torch.rand(6) / 2, torch.tensor([1.0, -1.0] * 3)
    shifts = [0.3 + noise / 100, 0.02 + noise / 1000, 0.1 + noise / 3, -0.3 + noise / 100]
    return [bool(function(good + shift, good.clone(), 2.571)) for shift in shifts]


def four_rates(function: Function, inputs: Inputs) -> Any:
    counts = torch.randperm(4) * 3 + 2
    exposed = torch.tensor([True, True, False, False]).repeat_interleave(counts)
    return function(exposed, torch.tensor([True, False, True, False]).repeat_interleave(counts))


def risk_ratio(function: Function, inputs: Inputs) -> Any:
    return function(*(torch.tensor([0.7, 0.2, 0.1]) + torch.rand(3) / 5).tolist())
