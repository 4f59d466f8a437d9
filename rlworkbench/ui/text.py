"""Tables, coloured text and source code, as a notebook shows them."""

import inspect
import textwrap
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import Any

import pandas as pd
from IPython.display import Markdown

from rlworkbench.core.records import Group
from rlworkbench.tasks.hints import compose_prompt
from rlworkbench.ui.figures import see_through


def tinted(text: str, colour: str, opacity: float = 0.35, hover: str = "") -> str:
    """The text as HTML, on a see-through colour that suits a light theme and a dark one."""
    title = f' title="{escape(hover)}"' if hover else ""
    style = f"background:{see_through(colour, opacity)};border-right:1px solid #8884"
    return f'<span{title} style="{style}">{escape(text)}</span>'


def panel(body: str, *notes: str) -> str:
    """A box of text, with notes below it. Both are HTML, so escape any text in them."""
    box = "white-space:pre-wrap;overflow-wrap:anywhere;font-family:monospace;line-height:1.6"
    box += ";border:1px solid #8886;padding:6px;max-height:22em;overflow:auto"
    small = "".join(f'<div style="font-size:90%;line-height:1.5">{note}</div>' for note in notes)
    boxed = f'<div class="rlwb-panel" style="{box}">{body}</div>'
    return f'<div class="tex2jax_ignore mathjax_ignore">{boxed}{small}</div>'


class Table:
    """Like a DataFrame's display, but whole, and `$3 ... $8` is not taken for mathematics."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame

    def __repr__(self) -> str:
        return str(self.frame.to_string(index=False))

    def _repr_html_(self) -> str:
        head = _row("th", self.frame.columns)
        body = "".join(_row("td", row) for row in self.frame.itertuples(index=False))
        return (
            '<div class="tex2jax_ignore mathjax_ignore"><table style="table-layout:auto">'
            f"<thead>{head}</thead><tbody>{body}</tbody></table></div>"
        )


def _row(tag: str, values: Iterable[Any]) -> str:
    style = "text-align:left;white-space:pre-wrap;max-width:none;padding:0.4em"
    cells = (f'<{tag} style="{style}">{escape(_shown(value))}</{tag}>' for value in values)
    return f"<tr>{''.join(cells)}</tr>"


def _shown(value: Any) -> str:
    if value is None or (isinstance(value, float) and pd.isna(value)):
        return "–"
    return f"{round(value, 3) + 0:g}" if isinstance(value, float) else str(value)


def table(data: Any, columns: Sequence[str] | None = None) -> Table:
    """Anything that `pandas.DataFrame` accepts. A named index becomes a column."""
    frame = pd.DataFrame(data, columns=columns)
    return Table(frame.reset_index(drop=not any(frame.index.names)))


def samples(groups: Iterable[Group], each: int = 1) -> Table:
    """The first `each` responses to every problem, with their statuses."""
    return table(
        {
            "prompt": compose_prompt(g.problem.prompt, g.problem.hints),
            "gold": g.problem.answer,
            "response": r.text,
            "status": r.verdict.status.value,
        }
        for g in groups
        for r in g.rollouts[:each]
    )


def source(*functions: Callable[..., Any]) -> Markdown:
    """The package's own code, read from its files."""
    code = "\n\n".join(textwrap.dedent(inspect.getsource(function)) for function in functions)
    return Markdown(f"````python\n{code}````")
