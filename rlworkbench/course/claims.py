"""Notes that a notebook shows its reader, and that the runner reads from a journal."""

import json
import os
import time
from html import escape
from typing import Any

KEY = "rlworkbench"  # in the metadata of notebooks and outputs
JOURNAL = "RLWB_JOURNAL"  # names the runner's file, since an output can be captured or cleared
_COLOURS = {True: "#009E73", False: "#D55E00", None: "#999999"}


def note(label: str, text: str, good: bool | None, **record: Any) -> None:
    """Show a line in green, red or grey, and tell the runner of it."""
    from IPython.display import display

    if journal := os.environ.get(JOURNAL):
        entry = {"text": text, "time": time.time(), **record}
        with open(journal, "a", encoding="utf-8") as file:
            print(json.dumps(entry, default=str), file=file)
    html = (
        '<div class="tex2jax_ignore mathjax_ignore" style="white-space:pre-wrap;padding:2px 8px;'
        f'border-left:4px solid {_COLOURS[good]}"><b>{escape(label)}</b> {escape(text)}</div>'
    )
    data = {"text/plain": f"{label} {text}", "text/html": html}
    display(data, raw=True, metadata={KEY: {"text": text, **record}})


def claim(text: str, condition: object, *, learning: bool = False) -> None:
    """State a conclusion beside its test. A false one fails `rlwb run`, but stops no cell.

    A claim about `learning` must be false when the weights cannot move.
    """
    holds = bool(condition)
    label = "✓ Holds:" if holds else "✗ Does not hold:"
    note(label, text, holds, kind="claim", holds=holds, learning=learning)


def skip(reason: str) -> None:
    """Say why a cell did not run on this machine. It fails nothing."""
    note("Not run here:", reason, None, kind="skipped")


def predict(guess: float | str | None, outcome: float | str) -> None:
    """Show the reader's guess beside what happened. A wrong guess fails nothing."""
    shown = f"{outcome:.2f}" if isinstance(outcome, float) else outcome
    guessed = "You made no guess" if guess is None else f"You guessed {guess}"
    note("Prediction:", f"{guessed}, and the answer is {shown}.", None, kind="prediction")
