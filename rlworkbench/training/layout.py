"""The run folder's format: its file names, and records as JSON. docs/runs.md describes it."""

from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

from rlworkbench.core.records import (
    Group,
    Message,
    Messages,
    Problem,
    Reward,
    Rollout,
    Status,
    TeacherPrompt,
    Turn,
    Verdict,
)

VERSION = 3  # docs/runs.md says what earlier formats lack
INFO = "run.json"
METRICS = "metrics.jsonl"
CHECKPOINT = "checkpoint.safetensors"
BEST = "best"


def split_file(folder: Path, name: str) -> Path:
    return folder / "splits" / f"{name}.jsonl.gz"


def step_file(folder: Path, step: int) -> Path:
    return folder / "rollouts" / f"{step:06d}.jsonl.gz"


def scores_file(folder: Path, step: int) -> Path:
    return folder / "hints" / f"{step:06d}.jsonl.gz"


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
    found: tuple[list[float], list[float]] | None, length: int
) -> dict[str, Any]:
    """The mean, and each token's own where they differ."""
    if found is None:
        return {"advantage": None}
    trained = [value for value, counts in zip(*found, strict=True) if counts] or [0.0]
    if min(trained) == max(trained):
        return {"advantage": trained[0]}
    return {"advantage": fmean(trained), "advantages": [round(a, 4) for a in found[0][:length]]}


def _turn_to_json(turn: Turn) -> dict[str, Any]:
    return (
        vars(turn) if turn.role else {"start": turn.start, "end": turn.end, "reward": turn.reward}
    )


def group_from_json(row: dict[str, Any]) -> Group:
    rollouts = []
    for stored in row["rollouts"]:
        fields = _with_tuples(stored)
        fields = {name: value for name, value in fields.items() if not name.startswith("advantage")}
        verdict = Verdict(**stored["verdict"] | {"status": Status(stored["verdict"]["status"])})
        turns = tuple(Turn(**_with_tuples(turn)) for turn in stored["turns"])
        fields |= {"verdict": verdict, "reward": Reward(**stored["reward"]), "turns": turns}
        fields["feedback"] = feedback_from_json(stored.get("feedback", ""))
        if teacher := stored.get("teacher"):
            fields["teacher"] = TeacherPrompt(**_with_tuples(teacher))
        rollouts.append(Rollout(**fields))
    return Group(problem_from_json(row["problem"]), tuple(rollouts), row["dropped"])


def feedback_from_json(stored: str | list[dict[str, str]]) -> str | Messages:
    return stored if isinstance(stored, str) else tuple(Message(**turn) for turn in stored)


def problem_from_json(row: dict[str, Any]) -> Problem:
    return Problem(**_with_tuples(row))


def _with_tuples(row: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in row.items()}
