"""Inputs for each exercise, from a cohort's seed. The instructor's solution gives the answers.

They keep clear of ties and edge cases that an exercise's text leaves open.
"""

from collections.abc import Callable, Sequence
from random import Random
from typing import Any


def _shares(r: Random, count: int) -> list[float]:
    """All different."""
    return [n / 100 for n in r.sample(range(5, 96), count)]


def _signed(r: Random, count: int) -> list[float]:
    return [round(r.uniform(-1, 1), 3) or 0.5 for _ in range(count)]


def _whole(r: Random, count: int, top: int = 9) -> list[int]:
    return [r.randint(1, top) for _ in range(count)]


def _every(r: Random, kinds: Sequence[Any], more: int = 3) -> list[Any]:
    """Each kind at least once, and then some more."""
    drawn = [*kinds, *r.choices(kinds, k=more)]
    return r.sample(drawn, len(drawn))


def _distribution(r: Random) -> list[float]:
    hundredths = r.sample(range(3, 20), 4)
    return [n / 100 for n in r.sample([*hundredths, 100 - sum(hundredths)], 5)]


def _ragged(r: Random) -> list[list[int]]:
    return [_whole(r, length) for length in r.sample(range(1, 5), 3)]


def _columns(rows: Sequence[Sequence[Any]]) -> tuple[list[Any], ...]:
    return tuple(map(list, zip(*rows, strict=True)))


_PAIRS = [(True, True), (True, False), (False, True), (False, False)]
_STATUSES = ["correct", "wrong", "invalid", "timeout"]
INPUTS: dict[str, Callable[[Random], tuple[Any, ...]]] = {
    "accuracy": lambda r: (_every(r, _STATUSES, r.randint(1, 4)),),
    "basket_chance": lambda r: (_shares(r, 3),),
    "pushes": lambda r: (_every(r, [0, 1], r.randint(2, 5)),),
    "reward_for": lambda r: (r.choice([*_STATUSES, "infra_error"]),),
    "lucky_share": lambda r: _columns(_every(r, _PAIRS)),
    "shaping": lambda r: (_shares(r, 4), r.choice([0.8, 0.9, 1])),
    "log_prob_gradient": lambda r: (_distribution(r), r.randrange(5)),
    "reweighted_mean": lambda r: (_every(r, [0, 1], 2), _shares(r, 4), _shares(r, 4)),
    "k3": lambda r: tuple(_shares(r, 2)),
    "advantages": lambda r: (_shares(r, 4),),
    "token_loss": lambda r: (round(r.uniform(0.5, 1.5), 2), *_signed(r, 1), r.choice([0.1, 0.2])),
    "group_size_for": lambda r: (r.randint(2, 19) / 100, r.randint(50, 90) / 100 + 0.003),
    "token_level_loss": lambda r: (_ragged(r),),
    "overlong": lambda r: (r.randint(60, 100), 100, r.randint(20, 50)),
    "pass_at_k": lambda r: (r.randint(10, 20), r.randint(1, 5), r.randint(2, 5)),
    "choice_chance": lambda r: tuple(_signed(r, 2)),
    "tilted": lambda r: (_distribution(r), _signed(r, 5), r.choice([0.3, 0.5, 2])),
    "pair_loss": lambda r: (
        *([tuple(_shares(r, 2)) for _ in range(length)] for length in r.sample(range(1, 5), 2)),
        r.choice([0.1, 0.5]),
    ),
    "lora_parameters": lambda r: (
        [(8 * n, 16 * m) for n, m in (_whole(r, 2), _whole(r, 2))],
        r.randint(2, 16),
    ),
    "loss_mask": lambda r: ([(role, r.randint(1, 3)) for role in ["user", "assistant"] * 2],),
    "sft_loss": lambda r: (
        [[-p for p in _shares(r, n)] for n in (3, 4)],
        [_every(r, [0, 1], n) for n in (1, 2)],
    ),
    "abstain": lambda r: (
        [["a"] * n + ["b", "c", "d"][: 5 - n] for n in _every(r, [2, 4, 5], 1)],
        r.choices("ab", k=4),
        0.7,
    ),
    "token_credit": lambda r: (_shares(r, 3), _shares(r, 3)),
    "demonstrations": lambda r: (_every(r, [0, 0.5, 1], 2), r.choice([0.5, 1])),
    "fill": lambda r: (
        " ".join(_every(r, ["{a}", "{b}", "{}"], 1)),
        {"a": "{b}", "b": str(r.randint(1, 99))},
    ),
    "moving_average": lambda r: (r.randint(0, 9), _whole(r, 3), r.choice([0.05, 0.1, 0.3])),
    "discovery_at": lambda r: ([*_whole(r, 5), None], r.randint(2, 8)),
    "top_k_kl": lambda r: (_distribution(r), _distribution(r), r.randint(1, 3)),
    "proxy_score": lambda r: (_shares(r, 5), _shares(r, 3), r.randint(2, 4)),
    "entropy_range": lambda r: (sorted(_distribution(r), reverse=True)[:2], r.randint(50, 500)),
    "rank_correlation": lambda r: (_shares(r, 5), _every(r, [1, 2, 3], 2)),
    "pass_steps": lambda r: (r.randint(20, 200), r.choice([4, 8])),
    "choose_hints": lambda r: (
        dict(zip("abcde", _shares(r, 5), strict=True)),
        r.choice([0.1, 0.5]),
        r.sample("abcde", 1),
    ),
    "retires_at": lambda r: (_signed(r, 6),),
    "linear_action": lambda r: (_signed(r, 9), _signed(r, 2)),
    "median_episode": lambda r: (_whole(r, r.randint(5, 6), 200),),
    "mean_and_best": lambda r: (
        [tuple(_whole(r, 2, 99)), (r.randint(1, 99), None), tuple(_whole(r, 2, 99))],
    ),
    "worst_fails": lambda r: (r.randint(1, 20) / 100, r.randint(5, 20)),
    "share_and_base_rate": lambda r: (_every(r, _PAIRS),),
    "extra_harm": lambda r: ([*_signed(r, 4), None], _signed(r, 5)),
    "padding_needed": lambda r: (r.randint(1, 6), r.choice([0.15, 0.22, 0.3, 0.35, 0.45])),
    "repaired_reward": lambda r: (r.choices("ab", k=r.randint(2, 5)), r.choices("ab", k=3)),
    "promotions": lambda r: (*_shares(r, 1), _shares(r, 4), 0.105),
    "episode_reward": lambda r: (
        ["good", *r.choices(["wrong arguments", "invalid", "repeated"], k=2)],
        r.randint(2, 4),
        r.random() < 0.5,
    ),
    "join_turns": lambda r: ([(_whole(r, 2), _whole(r, r.randint(1, 3))), (_whole(r, 2), [])],),
    "executor_credit": lambda r: (_every(r, ["search", "fax"], 3), _signed(r, 5)),
    "importance_weights": lambda r: (_shares(r, 4), _shares(r, 4), r.choice([1.5, 2])),
    "split_by_tokens": lambda r: (_whole(r, 6), r.randint(7, 14)),
    "process_losses": lambda r: (_ragged(r),),
    "tokens_to_compute": lambda r: ([_whole(r, 4, 2) for _ in range(4)],),
}


def varied_inputs(exercise: str, cohort: int, count: int) -> list[tuple[Any, ...]]:
    """The first is the cohort's worked example, and grading uses the rest too."""
    rng = Random(f"{exercise} {cohort}")
    return [INPUTS[exercise](rng) for _ in range(count)] if exercise in INPUTS else []
