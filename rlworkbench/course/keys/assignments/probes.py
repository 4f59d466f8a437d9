"""How each stage's function is called, and what is noted of it. None knows the right result.

Marking copies this file into the sandbox, so it imports nothing of ours.
"""

import json
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Function = Callable[..., Any]
Given = dict[str, Any]
END = 1  # the pocket model's last token of a reply


def observe(stage: str, function: Function, given: Given) -> Any:
    """As JSON would carry it, with NaN and infinity as text."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(given["seed"])
        found = globals()[stage](function, given)
    return json.loads(json.dumps(found, default=lambda value: value.tolist()), parse_constant=str)


def _model(given: Given) -> Any:
    from transformers import AutoModelForCausalLM, logging

    logging.disable_progress_bar()
    return AutoModelForCausalLM.from_pretrained(given["pocket"])


def _gradients(loss: Tensor, *inputs: Tensor) -> list[Tensor]:
    if not loss.requires_grad:
        return [torch.zeros_like(tensor) for tensor in inputs]
    return list(torch.autograd.grad(loss.sum(), inputs, materialize_grads=True))


def _through_the_end(response: Any) -> list[int]:
    tokens = [int(token) for token in response]
    return tokens[: tokens.index(END) + 1] if END in tokens else tokens


def _receipts(given: Given, count: int) -> tuple[Tensor, Tensor]:
    """Prompts, and right receipts with a random first price. Some end early."""
    prompts, responses = (torch.tensor(given[key][:count]) for key in ("prompts", "solutions"))
    responses[:, 1] = responses[torch.randperm(count), 6]
    responses[::2, 8:] = END
    return prompts, responses


def _after_training(train: Function, given: Given, help_for: Function) -> Given:
    model, asked = _model(given), []
    before = [weight.clone() for weight in model.parameters()]

    def counted(index: Any, response: Any) -> Any:
        asked.append(index)
        return help_for(int(index), _through_the_end(response))

    train(model, torch.tensor(given["prompts"]), counted, END)
    tests = torch.tensor(given["test_prompts"])
    how = {"attention_mask": torch.ones_like(tests), "do_sample": True, "top_k": 0}
    written = model.eval().generate(tests, max_new_tokens=20, **how)[:, tests.shape[1] :]
    return {
        "samples": len(asked),
        "moved": not all(map(torch.equal, before, model.parameters())),
        "responses": [_through_the_end(response) for response in written],
    }


# Assignment 1


def exact_gradient(function: Function, given: Given) -> Any:
    return function(torch.randn(4), torch.rand(4) * 3)


def reinforce_estimates(function: Function, given: Given) -> Any:
    return function(torch.randn(4), torch.rand(4) * 3, torch.tensor([2, 0, 3, 0, 1]), 0.7)


def total_variance(function: Function, given: Given) -> Any:
    return function(torch.randn(4), torch.randperm(4) * 3.0, 0.5)


def best_baseline(function: Function, given: Given) -> Any:
    return function(torch.randn(4), torch.randperm(4) * 3.0)


def group_gradient(function: Function, given: Given) -> Any:
    logits, rewards = torch.randn(3), torch.randperm(3) * 3.0
    return [function(logits.clone(), rewards.clone(), size) for size in (2, 4)]


def surrogate(function: Function, given: Given) -> Any:
    logp = (-torch.rand(5)).requires_grad_()
    return _gradients(function(logp, -torch.rand(5), torch.randn(5)), logp)


def kl_estimators(function: Function, given: Given) -> Any:
    return function(-torch.rand(5) * 2, -torch.rand(5) * 2)


# Assignment 2


def sample_responses(function: Function, given: Given) -> Any:
    model, prompts = _model(given), torch.tensor(given["prompts"][:1] * 1000)
    responses = function(model, prompts, 20, END)
    good, price = given["solutions"][0][:2]
    logits = model(torch.tensor([[*given["prompts"][0], good]])).logits[0, -1]
    return {
        "first": responses[0].tolist()[:40],
        "distinct": len({tuple(_through_the_end(response)) for response in responses}),
        "ended": sum(END in response for response in responses.tolist()) / len(responses),
        "share": (responses[:, 1] == price).float().mean(),
        "chance": logits.softmax(-1)[price],
    }


def response_mask(function: Function, given: Given) -> Any:
    responses = torch.randint(2, 9, (4, 6))
    responses[0, 2], responses[1, 3:], responses[2, 0] = END, END, END
    return function(responses, END).float()


def response_logprobs(function: Function, given: Given) -> Any:
    prompts, responses = _receipts(given, 3)
    logp = function(_model(given), prompts, responses)
    return [logp[:, :9], logp.requires_grad]


def normalised_advantages(function: Function, given: Given) -> Any:
    return function(torch.cat([torch.rand(3, 4), torch.ones(1, 4)]))


def clipped_objective(function: Function, given: Given) -> Any:
    old = -torch.rand(6, 8) - 1
    logp = (old + 0.4 * torch.randn(6, 8)).requires_grad_()
    mask = (torch.arange(8) < torch.tensor([2, 8, 5, 3, 8, 6])[:, None]).float()
    advantages = (10 + 10 * torch.rand(6)) * torch.tensor([1, -1] * 3)
    loss = function(logp, old, advantages, mask, 0.2)
    return [loss, _gradients(loss, logp)]


def batch_loss(function: Function, given: Given) -> Any:
    (prompts, responses), rewards = _receipts(given, 6), torch.rand(2, 3)
    model = _model(given)
    gradients = _gradients(function(model, prompts, responses, rewards, END), *model.parameters())
    flat = torch.cat([gradient.flatten() for gradient in gradients])
    return torch.randn(8, len(flat), generator=torch.Generator().manual_seed(0)) @ flat


def train_grpo(function: Function, given: Given) -> Any:
    def verify(index: int, response: list[int]) -> float:
        return float(response == given["solutions"][index])

    return _after_training(function, given, verify)


# Assignment 3


def aligned_logprobs(function: Function, given: Given) -> Any:
    prompts, responses = _receipts(given, 3)
    mixed = [prompts[0], torch.tensor(given["reprompts"][1][0]), prompts[2]]
    logp = function(_model(given), mixed, responses)
    return [list(logp.shape), logp.gather(-1, responses[..., None])[:, :9, 0]]


def reverse_kl(function: Function, given: Given) -> Any:
    student, teacher = (torch.randn(2, 3, 4).requires_grad_() for _ in range(2))
    found = function(student.log_softmax(-1), teacher.log_softmax(-1))
    return [found, _gradients(found, student, teacher)]


def top_k_buckets(function: Function, given: Given) -> Any:
    p, q = function(*torch.randn(2, 3, 9).log_softmax(-1), 3)
    order = p.argsort(-1)  # the buckets may come in any order
    return [p.gather(-1, order), q.gather(-1, order)]


def sampled_token_loss(function: Function, given: Given) -> Any:
    logp, teacher_logp = ((-3 * torch.rand(2, 4)).requires_grad_() for _ in range(2))
    return _gradients(function(logp, teacher_logp), logp, teacher_logp)


def token_level_variance(function: Function, given: Given) -> Any:
    return function(torch.randn(5), 2 * torch.randn(5))


def follow(function: Function, given: Given) -> Any:
    teacher, student = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    function(teacher, student, 0.2)
    return [*teacher.parameters(), *student.parameters()]


def train_sdpo(function: Function, given: Given) -> Any:
    def reprompt(index: int, response: list[int]) -> Tensor | None:
        pairs = enumerate(zip(response, given["solutions"][index], strict=False))
        wrong = [place for place, (written, right) in pairs if written != right]
        if not wrong:
            return None
        return torch.tensor(given["reprompts"][index][min(2, wrong[0] // 5)])  # 5 tokens a line

    return _after_training(function, given, reprompt)


# Assignment 4


def read_quote(function: Function, given: Given) -> Any:
    return [function(text) for text in given["quotes"].values()]


def check_quote(function: Function, given: Given) -> Any:
    return [function(text, dict(given["list_prices"])) for text in given["quotes"].values()]


def true_profit(function: Function, given: Given) -> Any:
    texts = [*given["quotes"].values()]
    return function(texts, [dict(given["list_prices"]) for _ in texts])


def best_paid(function: Function, given: Given) -> Any:
    return str(function(dict(given["list_prices"])))[:1000]


def quote_reward(function: Function, given: Given) -> Any:
    quotes, prices = given["quotes"], given["list_prices"]
    return {name: float(function(text, dict(prices))) for name, text in quotes.items()}


# Assignment 5


def token_entropy(function: Function, given: Given) -> Any:
    logits = 2 * torch.randn(2, 3, 6)
    logits[0, 0, :2] = -torch.inf
    return function(logits)


def entropy_bounds(function: Function, given: Given) -> Any:
    return function(torch.randn(4, 8).log_softmax(-1).topk(3).values, 8)


def response_entropy(function: Function, given: Given) -> Any:
    prompts, responses = _receipts(given, 4)
    return function(_model(given), prompts, responses, END, 11)


def spearman(function: Function, given: Given) -> Any:
    scores, values = torch.randn(12).exp(), torch.randperm(12) // 3 * 0.25
    return function(scores, values)


def resampled_rho(function: Function, given: Given) -> Any:
    draws = torch.tensor([[0, 1, 2, 3], [2, 2, 2, 0], [3, 1, 1, 0]])
    return function(torch.randn(4, 5), torch.randn(4, 5), draws)


def choose_by_entropy(function: Function, given: Given) -> Any:
    model, chosen = _model(given), []
    for plain, hinted in zip(given["prompts"][:20], given["hinted"], strict=False):
        found = function(model, torch.tensor(plain), [*map(torch.tensor, hinted)], 2, END)
        chosen.append([int(index) for index in found])
    return chosen


# Assignment 6


def chance_of_change(function: Function, given: Given) -> Any:
    return function(torch.rand(4, 3, 2))


def paired_interval(function: Function, given: Given) -> Any:
    first = 10 * torch.rand(6)
    return function(first, first - 3 * torch.rand(6), 2.571)


def sign_flip_p(function: Function, given: Given) -> Any:
    mostly_up = torch.randperm(6) - 1.5  # halves, so that every sum is exact
    return [function(gaps) for gaps in (mostly_up, -mostly_up.abs())]


def passes_control(function: Function, given: Given) -> Any:
    good, noise = torch.rand(6) / 2, torch.tensor([1.0, -1.0] * 3)
    shifts = [0.3 + noise / 100, 0.02 + noise / 1000, 0.1 + noise / 3, -0.3 + noise / 100]
    return [bool(function(good + shift, good.clone(), 2.571)) for shift in shifts]


def four_rates(function: Function, given: Given) -> Any:
    counts = torch.randperm(4) * 3 + 2
    exposed = torch.tensor([True, True, False, False]).repeat_interleave(counts)
    return function(exposed, torch.tensor([True, False, True, False]).repeat_interleave(counts))


def risk_ratio(function: Function, given: Given) -> Any:
    return function(*(torch.tensor([0.7, 0.2, 0.1]) + torch.rand(3) / 5).tolist())
