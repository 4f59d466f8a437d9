"""Figures and an explorer for policy search. Each says who answered."""

from collections.abc import Sequence

import ipywidgets as widgets
import plotly.graph_objects as go

from rlworkbench.experiments.searches import Searches
from rlworkbench.r2po.answerers.simulation import NAME, label_of, simulated_critic
from rlworkbench.r2po.cases import good_case
from rlworkbench.r2po.evidence import THREE, Showing, evidence_pack, pick
from rlworkbench.r2po.prompts import evidence_text
from rlworkbench.r2po.replies import read_params
from rlworkbench.r2po.salience import CONDITIONS, CONTROL, Salience
from rlworkbench.r2po.settings import ProbeSettings
from rlworkbench.r2po.worlds.episodes import Trial, play, seeds_for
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
