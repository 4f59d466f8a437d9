"""A reward plot that redraws while a run trains."""

import time
from typing import Any

import plotly.graph_objects as go
from IPython.display import display

from rlworkbench.ui.figures import LABELS, bundle, lines


class LivePlot:
    """Pass it in `callbacks`. It updates an ordinary output, so a saved notebook keeps it."""

    def __init__(self, title: str = "Reward while training", every: float = 1.0) -> None:
        self.title, self.every = title, every
        self.rewards: dict[float, float] = {}
        self.losses: dict[float, float] = {}
        self._handle: Any = None
        self._drawn = 0.0

    def __enter__(self) -> "LivePlot":
        return self

    def __exit__(self, *_: object) -> None:
        """Leaving the `with` block draws the last steps."""
        self._draw()

    def __call__(self, metrics: dict[str, Any]) -> None:
        if metrics["reward"] is None:  # as in SFT, which samples nothing
            self.losses[metrics["step"]] = metrics["loss"]
        else:
            self.rewards[metrics["step"]] = metrics["reward"]
        if time.monotonic() - self._drawn >= self.every:
            self._draw()

    def figure(self) -> go.Figure:
        if self.losses and not self.rewards:
            return lines({"loss": self.losses}, "Loss while training", "training step", "loss")
        return lines({"reward": self.rewards}, self.title, "training step", LABELS["reward"])

    def _draw(self) -> None:
        if not self.rewards and not self.losses:
            return
        data = bundle(self.figure())
        if self._handle is None:
            self._handle = display(data, raw=True, display_id=True)
        else:
            self._handle.update(data, raw=True)
        self._drawn = time.monotonic()
