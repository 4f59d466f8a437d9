"""Explorers: a plain function that draws one answer, and controls that call it again."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import ipywidgets as widgets
import plotly.graph_objects as go

from rlworkbench.ui.figures import LABELS, bundle, curves

if TYPE_CHECKING:
    from rlworkbench.experiments.comparison import Comparison


def explorer(view: Callable[..., Any], **controls: widgets.Widget) -> widgets.VBox:
    """The controls, above the figure or table that `view` makes of their values, passed by name."""
    output = widgets.Output(layout={"min_height": "390px"})

    def draw(_: Any = None) -> None:
        shown = view(**{name: control.value for name, control in controls.items()})
        data = bundle(shown) if isinstance(shown, go.Figure) else {"text/html": shown._repr_html_()}
        # Not `with output:`, which would swallow an exception.
        output.outputs = ({"output_type": "display_data", "data": data, "metadata": {}},)

    for control in controls.values():
        control.style.description_width = "150px"
        control.layout.width = control.layout.width or "400px"
        control.observe(draw, "value")
    draw()
    row = widgets.Box(list(controls.values()), layout={"flex_flow": "row wrap"})
    return widgets.VBox([row, output])


def slider(label: str, value: float, low: float, high: float, step: float = 1) -> widgets.Widget:
    """A control for `explorer`, which redraws when it is let go. At step 1 it gives integers."""
    kind = widgets.IntSlider if step == 1 else widgets.FloatSlider
    return kind(value, min=low, max=high, step=step, description=label, continuous_update=False)


def curve_explorer(comparison: "Comparison") -> widgets.VBox:
    """The curves of whichever step metric you choose."""

    def view(metric: str) -> go.Figure:
        measured = comparison.curves.dropna(subset=metric)
        last = measured.groupby(["arm", "seed"]).tail(5).groupby("arm")[metric].mean()
        title = f"'{last.idxmax()}' ends highest, '{last.idxmin()}' lowest"
        return curves(comparison, metric, title)

    known = comparison.curves.dropna(axis="columns", how="all")
    options = [(label, name) for name, label in LABELS.items() if name in known]
    return explorer(view, metric=widgets.Dropdown(options=options, description="show"))
