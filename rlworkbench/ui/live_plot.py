"""A curve that grows while a run trains."""

import time
from html import escape
from typing import Any

import ipywidgets as widgets
from IPython.display import display

from rlworkbench.ui.figures import BLUE, LABELS, bundle, lines


class LivePlot:
    """A curve that grows during training: pass it in `callbacks`, inside a `with` block.

    Until the block ends it is one small sketch, changed in place, since a busy browser cannot draw
    a whole figure each second. Then it becomes an ordinary figure, which a saved notebook keeps.
    """

    def __init__(self, title: str = "Reward while training") -> None:
        self.title = title
        self.rewards: dict[float, float] = {}
        self.losses: dict[float, float] = {}
        self._sketch = widgets.HTML()
        self._output: Any = None
        self._drawn_at = 0.0

    def __enter__(self) -> "LivePlot":
        return self

    def __exit__(self, *_: object) -> None:
        if self._output is not None:
            title, label, points = self._shown()
            self._output.update(
                bundle(lines({label: points}, title, "training step", label)), raw=True
            )

    def __call__(self, metrics: dict[str, Any]) -> None:
        if metrics["reward"] is None:  # as in SFT, which samples nothing
            self.losses[metrics["step"]] = metrics["loss"]
        else:
            self.rewards[metrics["step"]] = metrics["reward"]
        if self._output is None:
            self._output = display(self._sketch, display_id=True)
        if time.monotonic() - self._drawn_at >= 1:
            self._sketch.value, self._drawn_at = _sketch(*self._shown()), time.monotonic()

    def _shown(self) -> tuple[str, str, dict[float, float]]:
        if self.rewards:
            return self.title, LABELS["reward"], self.rewards
        return "Loss while training", "loss", self.losses


def _sketch(title: str, label: str, points: dict[float, float]) -> str:
    last, low, high = max(points), min(0, *points.values()), max(1, *points.values())
    corners = " ".join(
        f"{60 + 620 * step / last:.0f},{330 - 280 * (value - low) / (high - low):.0f}"
        for step, value in points.items()
    )
    return (
        '<svg viewBox="0 0 700 380" height="380" fill="currentColor" font-size="13">'
        f'<text x="15" y="25" font-size="17">{escape(title)}</text>'
        f'<text x="52" y="55" text-anchor="end">{high:.3g}</text>'
        f'<text x="52" y="334" text-anchor="end">{low:.3g}</text>'
        f'<text x="680" y="355" text-anchor="end">step {last}: {label} {points[last]:.2f}</text>'
        '<path d="M60 50V330H680" fill="none" stroke="#999"/>'
        f'<polyline points="{corners}" fill="none" stroke="{BLUE}" stroke-width="2"/></svg>'
    )
