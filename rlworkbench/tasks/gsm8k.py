"""GSM8K (Cobbe et al. 2021, MIT licence). It is read from a folder or the hub, never shipped."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from rlworkbench.rlvr.verifiers.answer import gold_answer
from rlworkbench.tasks.tables import read_table

LONG = "gsm8k-long"  # the same data, with only its longest solutions for training
_CALCULATION = re.compile(r"<<[^<>=]{0,200}=([^<>=]{1,40})>>")


def local_folder() -> Path | None:
    """The folder named by RLWB_GSM8K_DIR, which holds train.jsonl and test.jsonl."""
    folder = os.environ.get("RLWB_GSM8K_DIR")
    return Path(folder) if folder else None


def source() -> str:
    """The local folder if there is one, and otherwise the hub's name for it."""
    return str(local_folder() or "openai/gsm8k:main")


def intermediate_values(solution: str) -> tuple[str, ...]:
    """The results that a GSM8K solution marks as `<<a*b=c>>`."""
    return tuple(_CALCULATION.findall(solution))


def without_calculator_notes(solution: str) -> str:
    """The marks were meant for a calculator, and SFT would teach a model to write them."""
    return _CALCULATION.sub("", solution) if "####" in solution else solution


@dataclass(frozen=True)
class LabelledSolution:
    """A model's solution, and whether it is right."""

    question: str
    response: str
    gold: str
    correct: bool  # the label that GSM8K's authors published


def labelled_solutions(folder: Path) -> list[LabelledSolution]:
    """The model solutions in GSM8K's example_model_solutions.jsonl."""
    return [
        LabelledSolution(
            row.cells["question"],
            attempt["solution"],
            gold_answer(row.cells["ground_truth"]),
            attempt["is_correct"],
        )
        for row in read_table(folder / "example_model_solutions.jsonl", ())
        for attempt in row.cells.values()
        if isinstance(attempt, dict)
    ]
