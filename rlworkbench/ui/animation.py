"""An episode as a plotly animation, which plays without a kernel."""

import math
from collections.abc import Callable
from typing import Any

import plotly.graph_objects as go

from rlworkbench.r2po.worlds.catalogue import World
from rlworkbench.r2po.worlds.episodes import trajectory
from rlworkbench.r2po.worlds.policies import Params
from rlworkbench.ui.figures import COLOURS, figure

_FRAMES = 125
Sketch = Callable[[Any], list[dict[str, Any]]]  # an observation → traces


def _cart_pole(drawn: go.Figure) -> Sketch:
    drawn.update_xaxes(range=[-2.6, 2.6], title_text="position")
    drawn.update_yaxes(range=[-0.2, 1.2], title_text="height", scaleanchor="x", constrain="domain")
    for edge in (-2.4, 2.4):
        drawn.add_vline(edge, line_dash="dot")

    def sketch(seen: Any) -> list[dict[str, Any]]:
        x, _, angle, _ = seen
        cart = {"x": [x - 0.25, x + 0.25], "y": [0, 0], "line": {"width": 22, "color": COLOURS[0]}}
        pole = {"x": [x, x + math.sin(angle)], "y": [0, math.cos(angle)]}
        return [t | {"mode": "lines"} for t in (cart, pole | {"line": {"width": 6}})]

    return sketch


def _grid(drawn: go.Figure, side: int) -> Sketch:
    drawn.update_xaxes(range=[-0.5, side - 0.5], title_text="column", dtick=1, constrain="domain")
    drawn.update_yaxes(range=[side - 0.5, -0.5], title_text="row", dtick=1, scaleanchor="x")
    marker = {"size": 24, "color": COLOURS[0]}
    return lambda state: [{"x": [state % side], "y": [state // side], "marker": marker}]


def _readings(drawn: go.Figure, world: World, seen: list[Any]) -> Sketch:
    """For the environments with no picture: the observation, as bars."""
    rows = [values if isinstance(values, list) else [values] for values in seen]
    drawn.update_xaxes(title_text=f"observation: {world.observations or 'state'}", dtick=1)
    drawn.update_yaxes(range=[min(0, *map(min, rows)), max(0, *map(max, rows))], title_text="value")
    return lambda values: [{"type": "bar", "y": values if isinstance(values, list) else [values]}]


def animate_episode(world: World, params: Params, seed: int, title: str) -> go.Figure:
    """It opens on the last step, which is what a printed copy shows."""
    seen = [move.observation for move in trajectory(world, tuple(params), seed)]
    drawn = figure(title, "", "", f"{world.name}, {len(seen)} steps.")
    if world.name == "CartPole-v1":
        sketch = _cart_pole(drawn)
    elif world.name in ("FrozenLake-v1", "Maze"):
        sketch = _grid(drawn, math.isqrt(world.space.count))
    else:
        sketch = _readings(drawn, world, seen)
    steps = sorted({*range(0, len(seen), math.ceil(len(seen) / _FRAMES)), len(seen) - 1})
    drawn.add_traces(sketch(seen[-1]))
    drawn.frames = [go.Frame(data=sketch(seen[step]), name=str(step + 1)) for step in steps]

    def button(label: str, frames: Any) -> dict[str, Any]:
        timing = {"frame": {"duration": max(60, 3000 // (len(steps) + 5)), "redraw": False}}
        options = timing | {"mode": "immediate", "transition": {"duration": 0}}
        return {"label": label, "method": "animate", "args": [frames, options]}

    stops = [button(frame.name, [frame.name]) for frame in drawn.frames]
    scrubber = {"steps": stops, "active": len(stops) - 1, "x": 0.1, "len": 0.9, "pad": {"t": 50}}
    play = {"type": "buttons", "buttons": [button("Play", None)], "x": 0.08, "y": -0.35}
    scrubber |= {"currentvalue": {"prefix": "step "}}
    return drawn.update_layout(sliders=[scrubber], updatemenus=[play], showlegend=False, height=440)
