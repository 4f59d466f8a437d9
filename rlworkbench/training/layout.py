"""The run folder's format: its file names, and records as JSON. docs/runs.md describes it."""

from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import TypeAdapter

from rlworkbench.core.records import (
    Group,
    Messages,
    Problem,
    Turn,
)
from rlworkbench.recipe import Recipe

VERSION = 3  # docs/runs.md says what earlier formats lack
INFO = "run.json"
METRICS = "metrics.jsonl"
CHECKPOINT = "checkpoint.safetensors"
BEST = "best"
FOLDERS = ("adapter", BEST, "code", "evaluations", "model", "rollouts", "splits", "tensorboard")


def split_file(folder: Path, name: str) -> Path:
    return folder / "splits" / f"{name}.jsonl.gz"


def step_file(folder: Path, step: int, table: str = "rollouts") -> Path:
    return folder / table / f"{step:06d}.jsonl.gz"


def evaluation_file(folder: Path, name: str) -> Path:
    return folder / "evaluations" / f"{name}.jsonl.gz"


def group_to_json(group: Group, advantages: Mapping[int, Any]) -> dict[str, Any]:
    """`advantages` holds the advantages and the mask of each rollout in the loss, by its `id`."""
    rollouts = [
        vars(r)
        | {
            "turns": [_turn_to_json(turn) for turn in r.turns],
            "verdict": vars(r.verdict),
            "reward": vars(r.reward),
            "feedback": r.feedback if isinstance(r.feedback, str) else [*map(vars, r.feedback)],
            "teacher": r.teacher and vars(r.teacher),
        }
        | _advantage_to_json(None if group.dropped else advantages.get(id(r)), len(r.response_ids))
        for r in group.rollouts
    ]
    return {"problem": vars(group.problem), "dropped": group.dropped, "rollouts": rollouts}


def _advantage_to_json(
    by_token: tuple[list[float], list[float]] | None, length: int
) -> dict[str, Any]:
    """The mean, and each token's own where they differ."""
    if by_token is None:
        return {"advantage": None}
    advantages, mask = by_token
    trained = [value for value, counts in zip(advantages, mask, strict=True) if counts] or [0.0]
    if min(trained) == max(trained):
        return {"advantage": trained[0]}
    return {"advantage": fmean(trained), "advantages": [round(a, 4) for a in advantages[:length]]}


def _turn_to_json(turn: Turn) -> dict[str, Any]:
    return (
        vars(turn) if turn.role else {"start": turn.start, "end": turn.end, "reward": turn.reward}
    )


group_from_json = TypeAdapter(Group).validate_python
problem_from_json = TypeAdapter(Problem).validate_python
feedback_from_json = TypeAdapter[str | Messages](str | Messages).validate_python


def upgraded(info: dict[str, Any]) -> dict[str, Any]:
    """run.json of any format, with what that format lacks. Records need only their defaults."""
    defaults = Recipe().to_dict()
    recipe = defaults | info["recipe"]  # a setting that is newer than the run was at its default
    recipe["template"] = defaults["template"] | recipe["template"]
    lacking: dict[str, Any] = {
        "code": None,  # format 1 hashed only the reward, in its label
        "code_changes": [],
        "notices": [],
        "may_be_mended": False,
        "validation_at_end": None,
    }
    return lacking | info | {"recipe": recipe}
