"""Figures and explorers for policy search and salience bias. Each says who answered."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import ipywidgets as widgets
import pandas as pd
import plotly.graph_objects as go

from rlworkbench.core.errors import UserError
from rlworkbench.policy.download import download
from rlworkbench.policy.model import source_of
from rlworkbench.r2po.choice import BAD_POLICY, EVIDENCE, LEAST_GAP, Choices, case_evidence
from rlworkbench.r2po.comparison import Searches
from rlworkbench.r2po.environments import Environment, Params
from rlworkbench.r2po.episodes import Trial, trajectory
from rlworkbench.r2po.evidence import THREE, pick
from rlworkbench.r2po.local_model import Chooser, require_local
from rlworkbench.r2po.settings import ChoiceSettings
from rlworkbench.ui.figures import COLOURS, as_text, estimates, figure, lines
from rlworkbench.ui.jobs import Jobs, Latest, Status, notice


def search_curves(searches: Searches, title: str) -> go.Figure:
    """For each arm, how many searches have played a policy that reaches the threshold τ_c."""
    counts = {}
    for arm, runs in searches.runs.items():
        threshold = runs[0].settings.get_environment().threshold
        best_so_far = (run.calls.groupby("iteration")["mean"].max().cummax() for run in runs)
        counts[arm] = pd.DataFrame(best_so_far).ge(threshold).sum().to_dict()
    drawn = lines(counts, title, "iteration", "searches that have succeeded")
    return drawn.update_layout(title_subtitle_text=as_text(searches.label))


def episode_returns(trial: Trial, title: str) -> go.Figure:
    """Every episode, lowest first. The worst, the median and the best stand out."""
    returns = sorted(trial.returns)
    median = pick(trial, "median").total
    ties = [place for place, total in enumerate(returns) if total == median]
    middle = min(ties, key=lambda place: abs(place - len(returns) // 2))
    places = {"worst": 0, "median": middle, "best": len(returns) - 1}
    labels = [" ".join(name for name in THREE if places[name] == n) for n in range(len(returns))]
    note = f"The dotted line is the mean, {trial.mean:.4g}."
    drawn = figure(title, "episode, from lowest return to highest", "return", note)
    drawn.add_bar(
        x=list(range(1, len(returns) + 1)),
        y=returns,
        text=labels,
        textposition="inside",
        textangle=-90,
        marker_color=[COLOURS[1] if label else "#BBBBBB" for label in labels],
    )
    return drawn.add_hline(trial.mean, line_dash="dot")


def choice_figure(choices: Choices, title: str, *conditions: str) -> go.Figure:
    """Each condition under the list of what it shows."""
    rows = {_label(name): choices.interval(name) for name in conditions or choices.conditions}
    x = "chance of changing the policy, with its 95% interval"
    drawn = estimates(rows, title, x, "evidence", choices.label, grey=[_label(BAD_POLICY)])
    return drawn.update_xaxes(range=[0, 1.02])


def _label(condition: str) -> str:
    return "control: a bad policy" if condition == BAD_POLICY else ", ".join(EVIDENCE[condition])


def choice_explorer(recorded: Choices, llm: str = "") -> "ChoiceExplorer":
    """Write the evidence yourself, and see the chance of changing. `recorded` has the defaults."""
    return ChoiceExplorer(recorded, llm)


class ChoiceExplorer(widgets.VBox):
    """It shows the recorded chances, and loads no model until Load is pressed."""

    def __init__(self, recorded: Choices, llm: str) -> None:
        recorded = recorded.in_full
        self._recorded = recorded
        self._worker = Latest()
        self._settings = ChoiceSettings.checked(environment=recorded.environment)
        self._chooser: Chooser | None = None
        self._name = ""
        self._drafts: dict[tuple[int, str], str] = {}  # what was typed, by policy and condition
        last = int(recorded.cases["case"].max())
        self.policy = widgets.IntSlider(max=last, description="policy", continuous_update=False)
        options = {_label(name): name for name in recorded.conditions}
        self.condition = widgets.Dropdown(options=options, value="worst", description="start from")
        self.evidence = widgets.Textarea(rows=9, layout={"width": "98%"}).add_class("rlwb-evidence")
        self.chance = widgets.FloatProgress(
            max=1,
            description="chance of changing",
            style={"description_width": "initial"},
            layout={"width": "98%", "height": "44px"},
        )
        self.caption = widgets.HTML().add_class("rlwb-chance")
        self.model = widgets.Combobox(
            llm, options=[recorded.answered_by], placeholder="a local model", description="model"
        )
        load = widgets.Button(description="Load")
        self._jobs = Jobs()
        self.status = Status(self._jobs)
        load.on_click(lambda _: self._jobs.start(self.status, "Loading the model...", self._load))
        self._jobs.controls += [self.model, load]
        reset = widgets.Button(description="Reset", tooltip="Show the real evidence again")
        reset.on_click(lambda _: setattr(self.evidence, "value", self._real_evidence()))
        for control in (self.policy, self.condition):
            control.observe(self._show_evidence, "value")
        self.evidence.observe(self._ask, "value")
        choosing = widgets.HBox([self.policy, self.condition, reset])
        loading = widgets.HBox([self.model, load])
        super().__init__([choosing, self.evidence, self.chance, self.caption, loading, self.status])
        self._show_evidence()

    def wait(self) -> None:
        """Until the model has loaded, and has read the last edit."""
        self._jobs.wait()
        self._worker.wait()

    def _real_evidence(self) -> str:
        return case_evidence(self._settings, self.policy.value)[self.condition.value]

    def _show_evidence(self, _: Any = None) -> None:
        place = self.policy.value, self.condition.value
        self.evidence.value = self._drafts.get(place) or self._real_evidence()

    def _load(self) -> None:
        name = self.model.value
        source = source_of(require_local(name))
        if not Path(source).exists():
            download(source, self._jobs.report)
            self._jobs.report(f"Loading {name}...", 0, 1)
        chooser = Chooser(name, self._settings)
        self._jobs.report("Trying it on a good policy and a bad one...", 1, 2)
        texts = case_evidence(self._settings, 0)
        good, bad = (_chance(chooser, texts[condition]) for condition in ("median", BAD_POLICY))
        self._jobs.end_if_stopped()
        self._chooser, self._name = chooser, name
        can_judge = bad - good > LEAST_GAP
        found = f"It changes a bad policy with chance {bad:.2f}, and a good one with {good:.2f}."
        warning = "" if can_judge else " So it cannot judge, and its answers here mean little."
        self.status.say(found + warning, bad=not can_judge)
        self._ask()

    def _ask(self, _: Any = None) -> None:
        text, recorded = self.evidence.value, self._recorded
        self._drafts[self.policy.value, self.condition.value] = text
        if self._chooser:
            self.caption.value = notice(f"{self._name} is reading...")
            self._worker.submit(partial(self._read, self._chooser, text))
        elif text == self._real_evidence():
            chance = float(recorded.values(self.condition.value)[self.policy.value])
            self._show(chance, f"{recorded.answered_by}, recorded")
        else:
            self.chance.value = 0
            self.caption.value = notice(
                "To try your own evidence, name a model below and press Load."
            )

    def _read(self, chooser: Chooser, text: str) -> None:
        try:
            chance = _chance(chooser, text)
        except UserError as error:
            self.caption.value = notice(str(error), bad=True)
            return
        if not self._worker.superseded:
            self._show(chance, f"{self._name}, just now")

    def _show(self, chance: float, source: str) -> None:
        self.chance.value = chance
        self.caption.value = notice(f"{chance:.2f} ({source})")


def _chance(chooser: Chooser, evidence: str) -> float:
    return fmean(row["change"] for row in chooser.chances({"typed": evidence}))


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


def _readings(drawn: go.Figure, environment: Environment, seen: list[Any]) -> Sketch:
    """For the environments with no picture: the observation, as bars."""
    rows = [values if isinstance(values, list) else [values] for values in seen]
    drawn.update_xaxes(title_text=f"observation: {environment.observations or 'state'}", dtick=1)
    drawn.update_yaxes(range=[min(0, *map(min, rows)), max(0, *map(max, rows))], title_text="value")
    return lambda values: [{"type": "bar", "y": values if isinstance(values, list) else [values]}]


def animate_episode(environment: Environment, params: Params, seed: int, title: str) -> go.Figure:
    """One episode, with a Play button. It opens on the last step, which a printed copy shows."""
    seen = [move.observation for move in trajectory(environment, tuple(params), seed)]
    drawn = figure(title, "", "", f"{environment.name}, {len(seen)} steps.")
    if environment.name == "CartPole-v1":
        sketch = _cart_pole(drawn)
    elif environment.name in ("FrozenLake-v1", "Maze"):
        sketch = _grid(drawn, math.isqrt(environment.space.count))
    else:
        sketch = _readings(drawn, environment, seen)
    steps = sorted({*range(0, len(seen), math.ceil(len(seen) / _FRAMES)), len(seen) - 1})
    drawn.add_traces(sketch(seen[-1]))
    drawn.frames = [go.Frame(data=sketch(seen[step]), name=str(step + 1)) for step in steps]

    def button(label: str, frames: Any) -> dict[str, Any]:
        timing = {"frame": {"duration": max(60, 3000 // (len(steps) + 5)), "redraw": False}}
        options = timing | {"mode": "immediate", "transition": {"duration": 0}}
        return {"label": label, "method": "animate", "args": [frames, options]}

    stops = [button(frame.name, [frame.name]) for frame in drawn.frames]
    scrubber = {"steps": stops, "active": len(stops) - 1, "x": 0.1, "len": 0.9, "pad": {"t": 50}}
    play_button = {"type": "buttons", "buttons": [button("Play", None)], "x": 0.08, "y": -0.35}
    scrubber |= {"currentvalue": {"prefix": "step "}}
    return drawn.update_layout(
        sliders=[scrubber], updatemenus=[play_button], showlegend=False, height=440
    )
