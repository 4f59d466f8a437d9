"""Views of rollouts: which tokens are taught, what each earned, and how a mix would rank them."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextvars import copy_context
from functools import cache, lru_cache, partial
from html import escape
from typing import Any

import ipywidgets as widgets
import pandas as pd
from IPython.display import HTML
from transformers import AutoTokenizer

from rlworkbench.core.errors import UserError, require_known
from rlworkbench.core.records import Group, Rollout, Status
from rlworkbench.policy.chat import Chat
from rlworkbench.policy.model import Policy, source_of
from rlworkbench.rlvr.rewards import MIXES, find_mix, part_of
from rlworkbench.training.run import Run
from rlworkbench.ui.explorers import explorer, slider
from rlworkbench.ui.figures import BLUE, GREEN, ORANGE
from rlworkbench.ui.text import Table, panel, table, tinted

PAGE_SIZE = 12  # samples on a page of the browser
RANKED = 20  # samples that the designer shows
Judge = Callable[..., Any]


def loss_mask(policy: Policy, rollouts: Sequence[Rollout]) -> HTML:
    """Every token that the model reads. Those in the loss are coloured and bold."""

    def marked(text: str, is_taught: int) -> str:
        text = text.replace("\n", "↵\n")
        return f"<b>{tinted(text, GREEN, 0.45)}</b>" if is_taught else tinted(text, "#999999", 0.1)

    panels = []
    for rollout in rollouts:
        tokens = [policy.chat.decode([i]) for i in rollout.prompt_ids + rollout.response_ids]
        mask = (0,) * len(rollout.prompt_ids) + rollout.action_mask
        legend = (
            f"{marked('in the loss', 1)} {mask.count(1)} tokens · "
            f"{marked('context only', 0)} {mask.count(0)} tokens"
        )
        panels.append(panel("".join(map(marked, tokens, mask)), legend))
    return HTML("".join(panels))


def group_at(run: Run, step: int, group: int = 0) -> Table:
    """What the model wrote for one problem at one step, and what each sample earned."""
    rows = run.rollouts.query("step == @step and group == @group")
    return table(rows.filter(["prompt", "hints", "response", "status", "reward", "advantage"]))


def rollout_view(
    run: Run,
    steps: tuple[int, int] | None = None,
    status: str = "any",
    rewards: tuple[float, float] | None = None,
    page: int = 1,
) -> HTML:
    """A page of the samples that pass the filters. `steps` and `rewards` are inclusive ranges."""
    require_known("status", [status], ["any", *Status])
    _require_steps(run)
    rows = run.rollouts.assign(place=run.rollouts.groupby(["step", "group"]).cumcount())
    if steps:
        rows = rows[rows["step"].between(*steps)]
    if status != "any":
        rows = rows[rows["status"] == status]
    if rewards:
        rows = rows[rows["reward"].astype(float).fillna(0).between(*rewards)]
    pages = max(1, math.ceil(len(rows) / PAGE_SIZE))
    page = min(page, pages)
    body, largest = _by_advantage(run, rows.iloc[(page - 1) * PAGE_SIZE : page * PAGE_SIZE])
    note = (
        f"{len(rows):,} of {len(run.rollouts):,} samples, page {page} of {pages}. "
        f"Blue tokens were pushed up and orange ones down; the deepest colour is {largest:.2f}."
    )
    return HTML(panel(body or "No sample passes these filters.", note))


def _require_steps(run: Run) -> None:
    if not run.steps:
        raise UserError(f"{run.folder} has no steps to browse.")


def _by_advantage(run: Run, rows: pd.DataFrame) -> tuple[str, float]:
    """These samples as HTML, with each token tinted by its advantage, and the largest in size."""
    chat = _chat(str(run.model_dir) if run.model_dir.exists() else source_of(run.recipe["model"]))
    groups = {step: run.step_groups(step) for step in set(rows["step"])}
    by_step = {step: run.token_advantages(step) for step in groups}
    samples = [(row, by_step[row.step][row.group][row.place]) for row in rows.itertuples()]
    largest = max((abs(value) for _, advantages in samples for value in advantages), default=0)

    def token(text: str, advantage: float) -> str:
        opacity = 0.6 * abs(advantage) / (largest or 1)
        return tinted(
            text, BLUE if advantage > 0 else ORANGE, opacity, f"advantage {advantage:.3f}"
        )

    blocks = []
    for row, advantages in samples:
        ids = groups[row.step][row.group].rollouts[row.place].response_ids
        response = "".join(map(token, chat.pieces(ids), advantages))
        paid = "no reward" if pd.isna(row.reward) else f"reward {row.reward:.3g}"
        facts = f"step {row.step}, group {row.group}: {row.status}, {paid}."
        blocks.append(f"<b>{facts}</b> {escape(row.prompt[:300])}\n{response}")
    return "\n\n".join(blocks), largest


@lru_cache(maxsize=4)
def _chat(folder: str) -> Chat:
    return Chat(AutoTokenizer.from_pretrained(folder, trust_remote_code=False))


def rollout_browser(run: Run) -> widgets.VBox:
    """A run's samples, filtered by step, status and reward, with tokens coloured by advantage."""
    _require_steps(run)
    paid = run.rollouts["reward"].astype(float).fillna(0)
    low, high = math.floor(paid.min() * 100) / 100, math.ceil(paid.max() * 100) / 100
    steps = widgets.IntRangeSlider(value=(1, run.steps), min=1, max=run.steps, description="steps")
    rewards = widgets.FloatRangeSlider(
        value=(low, high), min=low, max=high, step=0.01, description="reward"
    )
    steps.continuous_update = rewards.continuous_update = False
    return explorer(
        partial(rollout_view, run),
        steps=steps,
        status=widgets.Dropdown(options=["any", *map(str, Status)], description="status"),
        rewards=rewards,
        page=widgets.BoundedIntText(1, min=1, max=len(paid) // PAGE_SIZE + 1, description="page"),
    )


def reranked(groups: Sequence[Group], mix: str | Mapping[str, float], **judges: Judge) -> Table:
    """The best of some stored rollouts under a mix. A part with no judge adds nothing."""
    return _ranker(groups, judges)(**find_mix(mix))


def reward_designer(
    groups: Sequence[Group], mix: str = "debugging", **judges: Judge
) -> widgets.VBox:
    """Choose a mix and move its weights, to see how it ranks some stored rollouts."""
    find_mix(mix)  # refuses an unknown name
    preset = widgets.Dropdown(options=list(MIXES), value=mix.lower(), description="mix")
    rank, box = _ranker(groups, judges), widgets.VBox()

    def show_sliders(_: Any = None) -> None:
        weights = MIXES[preset.value]
        sliders = {name: slider(name, weight, 0, 1, 0.05) for name, weight in weights.items()}
        box.children = (preset, explorer(rank, **sliders))

    preset.observe(show_sliders, "value")
    show_sliders()
    return box


def _ranker(groups: Sequence[Group], judges: Mapping[str, Judge]) -> Callable[..., Table]:
    """From weights to the best distinct rollouts. A judge may be slow, so it is asked once."""
    distinct = {
        (group.problem.prompt, rollout.text, rollout.response_ids): (group.problem, rollout)
        for group in groups
        for rollout in group.rollouts
    }.values()
    context = copy_context()  # so that a slider is part of any `own_code` block around this

    @cache
    def scores(name: str) -> list[float | None]:
        return [
            context.run(part_of, name, judges, r.text, problem, r.verdict, r.reward.components)
            for problem, r in distinct
        ]

    def rank(**weights: float) -> Table:
        measured = pd.DataFrame({name: scores(name) for name in weights}, dtype=float)
        unjudged = {name: f"{name} (no judge)" for name in measured if measured[name].isna().all()}
        rows = measured.round(2).rename(columns=unjudged)
        rows.insert(0, "response", [rollout.text[:400] for _, rollout in distinct])
        rows.insert(0, "reward", measured.mul(pd.Series(weights)).sum(axis=1))
        return table(rows.sort_values("reward", ascending=False, kind="stable").head(RANKED))

    return rank
