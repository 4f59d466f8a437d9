"""How each stage's function is called, and what is noted of it. None knows the right result.

Marking copies this file into the sandbox, so it imports nothing of ours.
"""

import json
from collections.abc import Callable
from pathlib import Path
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
        may_be_silent = stage.startswith(("train_", "read_", "follow"))
        result = globals()[stage](function if may_be_silent else _returning(function), inputs)
    return json.loads(json.dumps(result, default=lambda value: value.tolist()), parse_constant=str)


def _returning(function: Function) -> Function:
    def checked(*arguments: Any) -> Any:
        if (result := function(*arguments)) is None:
            raise ValueError("the function gave None. Does every path end in a return?")
        return result

    return checked


def _model(inputs: Inputs, name: str = "pocket-v1") -> Any:
    from transformers import AutoModelForCausalLM, logging

    logging.disable_progress_bar()
    return AutoModelForCausalLM.from_pretrained(Path(inputs["pocket"]).with_name(name))


def _gradient(loss: Tensor, *leaves: Tensor) -> Tensor:
    """That of one tensor, in its shape, or those of several, end to end."""
    found = [torch.zeros_like(leaf) for leaf in leaves]
    if loss.requires_grad:
        found = [
            *torch.autograd.grad(loss.sum(), leaves, retain_graph=True, materialize_grads=True)
        ]
    return found[0] if len(leaves) == 1 else torch.cat([each.flatten() for each in found])


def _sketch(loss: Tensor, model: Any) -> Inputs:
    """Eight random projections stand for the gradient of every weight."""
    flat = _gradient(loss, *model.parameters())
    directions = torch.randn(8, len(flat), generator=torch.Generator().manual_seed(0))
    return {"gradient": directions @ flat}


def _mask(width: int, *lengths: int) -> Tensor:
    return (torch.arange(width) < torch.tensor(lengths)[:, None]).float()


def _within(mask: Tensor, values: Tensor) -> Tensor:
    """What lies after a response's end may be anything."""
    return values.where(mask > 0, 0) if values.shape == mask.shape else values


def _through_the_end(response: Any) -> list[int]:
    tokens = [int(token) for token in response]
    return tokens[: tokens.index(END) + 1] if END in tokens else tokens


def _receipts(inputs: Inputs, count: int) -> tuple[Tensor, Tensor]:
    """Prompts, and right receipts with a random first price. Some end early."""
    prompts, responses = (torch.tensor(inputs[key][:count]) for key in ("prompts", "solutions"))
    responses[:, 1] = responses[torch.randperm(count), 6]
    responses[::2, 8:] = END
    return prompts, responses


def _after_training(train: Function, model: Any, inputs: Inputs, help_for: Function) -> Inputs:
    asked = []
    before = [weight.clone() for weight in model.parameters()]

    def counted(index: Any, response: Any) -> Any:
        asked.append(index)
        return help_for(int(index), _through_the_end(response))

    train(model, torch.tensor(inputs["prompts"]), counted, END)
    return {
        "samples": len(asked),
        "moved": not all(map(torch.equal, before, model.parameters())),
        "responses": _replies(model, inputs["test_prompts"]),
    }


def _replies(model: Any, prompts: list[list[int]]) -> list[list[int]]:
    rows = torch.tensor(prompts)
    sampling = {"attention_mask": torch.ones_like(rows), "do_sample": True, "top_k": 0}
    written = model.eval().generate(rows, max_new_tokens=20, **sampling)[:, rows.shape[1] :]
    return [_through_the_end(response) for response in written]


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
    return {"gradient": _gradient(function(logp, -torch.rand(5), torch.randn(5)), logp)}


def kl_estimators(function: Function, inputs: Inputs) -> Any:
    return function(-torch.rand(5) * 2, -torch.rand(5) * 2)


# Assignment 2


def sample_responses(function: Function, inputs: Inputs) -> Any:
    def refuse(*_: Any, **__: Any) -> None:
        raise ValueError("this stage is to be written without model.generate")

    model = _model(inputs)
    model.generate = refuse
    prompts = torch.tensor(inputs["prompts"][:1] * 1000)
    responses = function(model, prompts[:100], 20, END)
    starts = function(model, prompts, 4, END)  # a share needs many rows, but few tokens
    good, price = inputs["solutions"][0][:2]
    logits = model(torch.tensor([[*inputs["prompts"][0], good]])).logits[0, -1]
    return {
        "shape": list(responses.shape),
        "first": responses[0].tolist()[:40],
        "distinct": len({tuple(_through_the_end(response)) for response in responses}),
        "started": (responses[:, 0] == good).float().mean(),
        "ended": sum(END in response for response in responses.tolist()) / len(responses),
        "share": (starts[:, 1] == price).float().mean(),
        "chance": logits.softmax(-1)[price],
        # With the likeliest price as the end token, most rows end at once, and some never do.
        "width": function(model, prompts[:200], 7, price).shape[1],
    }


def response_mask(function: Function, inputs: Inputs) -> Any:
    responses = torch.randint(2, 9, (4, 6))
    responses[0, 2], responses[1, 3:], responses[2, 0] = END, END, END
    return function(responses, END).float()


def response_logprobs(function: Function, inputs: Inputs) -> Any:
    prompts, responses = _receipts(inputs, 3)
    logp = function(_model(inputs), prompts, responses)
    mask = _mask(responses.shape[1], *(len(_through_the_end(row)) for row in responses))
    return {"result": _within(mask, logp), "gradient flag": logp.requires_grad}


def normalised_advantages(function: Function, inputs: Inputs) -> Any:
    return function(torch.cat([torch.rand(3, 4), torch.ones(1, 4)]))


def clipped_objective(function: Function, inputs: Inputs) -> Any:
    old = -torch.rand(6, 8) - 1
    logp = (old + 0.4 * torch.randn(6, 8)).requires_grad_()
    mask = _mask(8, 2, 8, 5, 3, 8, 6)
    advantages = (10 + 10 * torch.rand(6)) * torch.tensor([1, -1] * 3)
    loss = function(logp, old, advantages, mask, 0.3)
    return {"result": loss, "gradient": _gradient(loss, logp)}


def batch_loss(function: Function, inputs: Inputs) -> Any:
    prompts, responses = _receipts(inputs, 6)
    rewards = torch.rand(2, 3)
    model = _model(inputs)
    return _sketch(function(model, prompts, responses, rewards, END), model)


def train_grpo(function: Function, inputs: Inputs) -> Any:
    def verify(index: int, response: list[int]) -> float:
        return float(response == inputs["solutions"][index])

    return _after_training(function, _model(inputs), inputs, verify)


# Assignment 3


def aligned_logprobs(function: Function, inputs: Inputs) -> Any:
    prompts, responses = _receipts(inputs, 3)
    mixed = [prompts[0], torch.tensor(inputs["reprompts"][1][0]), prompts[2]]
    logp = function(_model(inputs), mixed, responses)
    if logp.shape[:-1] != responses.shape:
        raise ValueError(f"its shape is {list(logp.shape)}, and not [sample, token, vocabulary]")
    chosen = logp.gather(-1, responses[..., None])[:, :9, 0]
    return {"result": chosen, "gradient flag": logp.requires_grad}


def reverse_kl(function: Function, inputs: Inputs) -> Any:
    student, teacher = (torch.randn(2, 3, 4).requires_grad_() for _ in range(2))
    divergence = function(student.log_softmax(-1), teacher.log_softmax(-1))
    return {
        "result": divergence,
        "student's gradient": _gradient(divergence, student),
        "teacher's gradient": _gradient(divergence, teacher),
    }


def top_k_buckets(function: Function, inputs: Inputs) -> Any:
    p, q = function(*torch.randn(2, 3, 9).log_softmax(-1), 3)
    order = p.argsort(-1)  # the buckets may come in any order
    return [p.gather(-1, order), q.gather(-1, order)]


def sampled_token_loss(function: Function, inputs: Inputs) -> Any:
    logp, teacher_logp = ((-3 * torch.rand(2, 4)).requires_grad_() for _ in range(2))
    loss = function(logp, teacher_logp)
    return {"gradient": _gradient(loss, logp), "teacher's gradient": _gradient(loss, teacher_logp)}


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

    return _after_training(function, _model(inputs), inputs, reprompt)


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
    scores, values = torch.randn(12).exp(), torch.randperm(12).clamp(max=6) // 2 * 0.25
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


# Assignment 7


def token_rewards(function: Function, inputs: Inputs) -> Any:
    return function(torch.rand(3) + 0.5, _mask(5, 2, 5, 3))


def state_values(function: Function, inputs: Inputs) -> Any:
    scale = torch.ones(1, requires_grad=True)
    prompts, responses = torch.randint(2, 99, (3, 4)), torch.randint(2, 99, (3, 6))
    values = function(lambda tokens: scale * tokens.cumsum(-1) / 100, prompts, responses)
    return {"result": values, "gradient flag": values.requires_grad}


def td_errors(function: Function, inputs: Inputs) -> Any:
    mask = _mask(5, 2, 5, 3)
    return function(torch.rand(3, 5) * mask, torch.rand(3, 5), mask, 0.9)


def gae_advantages(function: Function, inputs: Inputs) -> Any:
    return function(torch.randn(3, 5) * _mask(5, 2, 5, 3), 0.9, 0.7)


def whitened(function: Function, inputs: Inputs) -> Any:
    mask = _mask(5, 2, 5, 3)
    varied, equal = function(torch.rand(3, 5) + 1, mask), function(mask.clone(), mask)
    return {"result": _within(mask, varied), "result for equal advantages": _within(mask, equal)}


def ppo_loss(function: Function, inputs: Inputs) -> Any:
    old, mask = -torch.rand(4, 6) - 1, _mask(6, 2, 6, 5, 3)
    logp = (old + 0.5 * torch.randn(4, 6)).requires_grad_()
    values = torch.randn(4, 6).requires_grad_()
    loss = function(logp, old, 5 * torch.randn(4, 6), values, torch.randn(4, 6), mask, 0.3)
    return {
        "result": loss,
        "policy's gradient": _gradient(loss, logp),
        "values' gradient": _gradient(loss, values),
    }


train_ppo = train_grpo


# Assignment 8


def read_call(function: Function, inputs: Inputs) -> Any:
    return [function(reply) for reply in inputs["replies"]]


def call_tool(function: Function, inputs: Inputs) -> Any:
    tools = {"search": lambda query: {"tea": 41}[query], "add": lambda a, b: a - 2 * b}
    calls = [
        ("search", {"query": "tea"}),
        ("add", {"b": 3, "a": 10}),
        ("serach", {"query": "tea"}),
        ("search", {"good": "tea"}),
        ("search", {"query": "tee"}),
        ("add", {"a": "1", "b": 2}),
    ]
    observations = [function(name, arguments, tools) for name, arguments in calls]
    return ["error" if str(each).startswith("error") else each for each in observations]


def run_episode(function: Function, inputs: Inputs) -> Any:
    def write(tokens: list[int]) -> list[int]:
        return [sum(tokens) % 97 + 2, len(tokens), END]  # so it shows what it was given

    def played(answers_at: int, max_turns: int) -> list[Any]:
        turns = iter(range(1, 99))

        def respond(reply: list[int]) -> tuple[list[int] | None, float]:
            turn = next(turns)
            return (None, 1.0) if turn == answers_at else ([100 + turn, reply[0]], -0.1)

        prompt = torch.randint(2, 99, (3,)).tolist()
        return [*function(write, respond, prompt, max_turns), len(prompt)]

    tokens, masks, rewards, lengths = zip(played(1, 4), played(3, 4), played(3, 2), strict=True)
    return {"tokens": tokens, "mask": masks, "reward": rewards, "prompt, afterwards,": lengths}


def pad_episodes(function: Function, inputs: Inputs) -> Any:
    lengths = (4, 7, 5)
    rows = [torch.randint(2, 99, (length,)).tolist() for length in lengths]
    masks = [[0, 0, 1, 1, 0, 1, 1][:length] for length in lengths]
    tokens, mask = function(rows, masks)
    return {"tokens": _within(_mask(7, *lengths), tokens), "mask": mask}


def episode_loss(function: Function, inputs: Inputs) -> Any:
    model, (prompts, responses) = _model(inputs), _receipts(inputs, 4)
    tokens = torch.cat([prompts, responses], -1)
    mask = torch.cat([torch.zeros_like(prompts), _mask(19, 9, 19, 9, 19)], -1)
    mask[:, prompts.shape[1] + 3 : prompts.shape[1] + 6] = 0  # as if a tool had written these
    return _sketch(function(model, tokens, mask, torch.randn(4)), model)


def train_agent(function: Function, inputs: Inputs) -> Any:
    def respond(index: int, reply: list[int]) -> tuple[list[int] | None, float]:
        call, observation, answer = inputs["episodes"][index]
        if reply[0] != call[0]:
            return None, float(reply == answer)
        return (observation if reply == call else inputs["error"]).copy(), 0.0

    model = _model(inputs, "pocket-agent-v1")
    result = _after_training(function, model, inputs, respond)
    # A test errand has two turns, and the second counts only if the first was the right call.
    answers = _replies(model, inputs["test_contexts"])
    turns = zip(result["responses"], answers, strict=True)
    return result | {"responses": [call + answer for call, answer in turns]}
