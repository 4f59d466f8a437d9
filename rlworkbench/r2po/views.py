"""Figures and an explorer for policy search. Each says who answered."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets as widgets
import plotly.graph_objects as go

from rlworkbench.r2po.cases import good_case
from rlworkbench.r2po.comparison import Searches
from rlworkbench.r2po.environments import World
from rlworkbench.r2po.episodes import Trial, play, seeds_for, trajectory
from rlworkbench.r2po.evidence import THREE, Showing, evidence_pack, pick
from rlworkbench.r2po.policies import Params
from rlworkbench.r2po.prompts import evidence_text, read_params
from rlworkbench.r2po.salience import CONDITIONS, CONTROL, Salience
from rlworkbench.r2po.settings import ProbeSettings
from rlworkbench.r2po.simulation import NAME, label_of, simulated_critic
from rlworkbench.ui.explorers import explorer, slider
from rlworkbench.ui.figures import COLOURS, as_text, bands, estimates, figure
from rlworkbench.ui.text import Table, table

_MEASURES = {
    "edited": "share of policies edited",
    "hurt": "share of policies that got worse on fresh episodes",
    "helped": "share of policies that got better on fresh episodes",
    "distance": "mean size of the edit",
    "change": "mean change in return on fresh episodes",
}


def search_curves(
    found: Searches, title: str, arms: Sequence[str] = (), smooth: int = 5
) -> go.Figure:
    """The return of the policy kept at each iteration."""
    x = f"iteration (mean and range over seeds, smoothed over {smooth})"
    drawn = figure(title, x, "mean return of the policy kept", found.label)
    return bands(drawn, found.curves, arms or found.arms, "iteration", "kept", smooth)


def search_explorer(found: Searches) -> widgets.VBox:
    def view(first: str, second: str) -> go.Figure:
        gap = found.difference(first, second, "mean_return")
        return search_curves(found, f"{first} minus {second}: {gap}", [first, second], smooth=10)

    arms = list(found.curves["arm"].unique())
    return explorer(
        view,
        first=widgets.Dropdown(options=arms, description="compare"),
        second=widgets.Dropdown(options=arms, value=arms[-1], description="with"),
    )


def stability(found: Searches, title: str) -> go.Figure:
    """For each arm, the mean return over its search beside its best policy's."""
    drawn = figure(title, "return, with its 95% interval over seeds", "variant", found.label)
    arms = sorted(found.arms, key=lambda arm: found.interval(arm, "mean_return").mean)
    names = {"mean_return": "mean over the search", "best_return": "best, on fresh episodes"}
    for shift, (column, name) in zip((0.15, -0.15), names.items(), strict=True):
        each = [found.interval(arm, column) for arm in arms]
        drawn.add_scatter(
            x=[interval.mean for interval in each],
            y=[row + shift for row in range(len(arms))],
            error_x={"array": [interval.high - interval.mean for interval in each], "width": 0},
            marker={"size": 9, "symbol": "circle" if shift > 0 else "diamond"},
            mode="markers",
            name=name,
        )
    drawn.update_yaxes(tickvals=[*range(len(arms))], ticktext=[*map(as_text, arms)], zeroline=False)
    return drawn.update_layout(height=170 + 30 * len(arms))


def episode_returns(trial: Trial, title: str, marked: Sequence[str] = THREE) -> go.Figure:
    """Every episode, lowest first. Those that a critic is shown stand out."""
    ordered = sorted(trial.episodes, key=lambda episode: episode.total)
    places = {"worst": 0, "best": len(ordered) - 1}
    for which in set(marked) - set(places):  # of equal returns, the one nearest the middle
        equal = [n for n, e in enumerate(ordered) if e.total == pick(trial, which).total]
        places[which] = min(equal, key=lambda n: abs(n - len(ordered) // 2))
    labels = [" ".join(w for w in marked if places[w] == n) for n in range(len(ordered))]
    note = f"The dotted line is the mean, {trial.mean:.4g}."
    drawn = figure(title, "episode, from lowest return to highest", "return", note)
    drawn.add_bar(
        x=[*range(1, len(ordered) + 1)],
        y=[episode.total for episode in ordered],
        text=labels,
        textposition="inside",
        textangle=-90,
        marker_color=[COLOURS[1] if label else "#BBBBBB" for label in labels],
    )
    return drawn.add_hline(trial.mean, line_dash="dot")


def salience_figure(found: Salience, title: str, measure: str = "hurt") -> go.Figure:
    rows = {name: found.interval(name, measure) for name in (*CONDITIONS, CONTROL)}
    return estimates(rows, title, _MEASURES[measure], "evidence", found.label, grey=[CONTROL])


def evidence_view(how: ProbeSettings, trial: Trial, showing: Showing) -> Table:
    """What the simulated critic is shown of a policy, what it answers, and what that does."""
    world = how.world()
    rows = {"returns": " ".join(f"{total:.4g}" for total in sorted(trial.returns))}
    if not showing.episodes:
        return table(
            [*rows.items(), ("evidence", "Choose an episode to show.")], ["", label_of(NAME)]
        )
    evidence = evidence_pack(trial, showing, world.threshold)
    reply = simulated_critic(world, evidence, how.seed)
    policies = [trial.params, read_params(reply, world.space)]
    before, after = play(world, policies, seeds_for(how.fresh_episodes, how.seed, "explored"))
    rows |= {"policy": world.space.text(trial.params)}
    rows |= {"evidence": "\n".join(evidence_text(world, evidence, steps=2)), "reply": reply.text}
    rows |= {"fresh episodes": f"mean {before.mean:.4g} before, and {after.mean:.4g} after"}
    return table(rows.items(), ["", label_of(NAME)])


def evidence_explorer(environment: str = "FrozenLake-v1", seed: int = 0) -> widgets.VBox:
    how = ProbeSettings.checked(environment=environment, seed=seed)
    cases: dict[int, Trial] = {}

    def view(case: int, threshold: float, statistics: bool, rule: bool, **shown: bool) -> Table:
        if case not in cases:
            cases[case] = good_case(how.world(), how, case)
        showing = Showing(tuple(name for name in THREE if shown[name]), statistics or rule, rule)
        return evidence_view(how.model_copy(update={"threshold": threshold}), cases[case], showing)

    def toggle(label: str, on: bool) -> widgets.ToggleButton:
        return widgets.ToggleButton(on, description=label, layout={"width": "auto"})

    low, high = sorted((0, how.world().optimum))
    return explorer(
        view,
        case=slider("policy", 0, 0, 29),
        threshold=slider("the rule's τ_c", how.world().threshold, low, high, (high - low) / 100),
        **{which: toggle(which, True) for which in THREE},
        statistics=toggle("statistics", False),
        rule=toggle("statistics and rule", False),
    )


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
