"""Inside a headless kernel: keep what widgets show, and find the exceptions they swallow."""

import contextlib
import os
import re
import sys
import threading
from collections.abc import Iterator
from html import escape
from typing import Any

import ipywidgets as widgets
from IPython import get_ipython

from rlworkbench.core.errors import one_line
from rlworkbench.core.startup import collect_seldom
from rlworkbench.course.claims import JOURNAL, note

STILLS = "application/vnd.rlworkbench.stills+json"
_made: list[widgets.Widget] = []
_errors: list[str] = []


def watch(runs_dir: str, journal: str) -> None:
    """ipywidgets hands a callback's exception to `showtraceback` and goes on, so listen there."""
    collect_seldom()
    os.environ.update({"RLWB_RUNS_DIR": runs_dir, JOURNAL: journal})
    widgets.Widget.on_widget_constructed(_made.append)
    shell = get_ipython()
    show = shell.showtraceback

    def record(exc_tuple: Any = None, *arguments: Any, **options: Any) -> None:
        if (error := (exc_tuple or sys.exc_info())[1]) is not None:
            _errors.append(one_line(error))
        show(exc_tuple, *arguments, **options)

    shell.showtraceback = record
    shell.display_formatter.mimebundle_formatter.for_type(widgets.Box, _with_stills)


def _with_stills(box: widgets.Box, **options: Any) -> dict[str, Any]:
    return {**box._repr_mimebundle_(), STILLS: [*_stills(box)]}


def _stills(widget: widgets.Widget) -> Iterator[dict[str, Any]]:
    """The figures, tables and text that it shows now, for a reader with no kernel."""
    if widget.layout.display == "none":
        return
    if isinstance(widget, widgets.Output):
        yield from (output["data"] for output in widget.outputs if "data" in output)
    elif isinstance(widget, widgets.HTML) and re.search("<table|rlwb-panel|role=", widget.value):
        yield {"text/html": widget.value}
    elif isinstance(widget, widgets.Textarea) and widget.value:
        from rlworkbench.ui.text import panel  # here, or every kernel would load pandas

        yield {"text/html": panel(escape(widget.value))}
    for child in getattr(widget, "children", ()):
        yield from _stills(child)


def drive() -> None:
    """Move every control to its ends and back, press every button, and report what raised."""
    for widget in [w for w in _made if w.comm is not None and not getattr(w, "disabled", False)]:
        if isinstance(widget, widgets.Button):
            widget.click()
        for name, value in _settings(widget):
            try:
                setattr(widget, name, value)
            except Exception as error:
                _errors.append(f"{one_line(error)} (with {widget.description!r} at {value!r})")
        _wait_for_background_work()
    report()


def report() -> None:
    """Note each exception that a widget swallowed."""
    _wait_for_background_work()
    for message in dict.fromkeys(_errors):
        note("A widget raised", message, False, kind="error")


def _wait_for_background_work() -> None:
    for thread in threading.enumerate():
        if thread.name.startswith("rlwb-"):
            thread.join()


def _settings(widget: widgets.Widget) -> Iterator[tuple[str, Any]]:
    with contextlib.suppress(AttributeError):
        start = widget.value
        if isinstance(start, bool):
            others: list[Any] = [not start]
        elif isinstance(widget, widgets.Text | widgets.Textarea):
            others = ["", f"{start} x"]
        elif hasattr(widget, "options"):
            several = isinstance(widget.index, tuple)
            indices = [
                (i,) * len(widget.index or (0,)) if several else i
                for i in range(len(widget.options))
            ]
            yield from (("index", index) for index in [*indices, widget.index])
            return
        elif isinstance(widget, widgets.IntProgress | widgets.FloatProgress):
            return
        elif isinstance(start, tuple):
            others = [(widget.min, widget.max)]
        elif isinstance(widget, widgets.FloatLogSlider):
            others = [widget.base**widget.min, widget.base**widget.max]
        elif isinstance(start, int | float):
            others = [getattr(widget, "min", start - 1), getattr(widget, "max", start + 1)]
        else:
            return
        yield from (("value", value) for value in [*others, start])
