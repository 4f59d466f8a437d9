"""The rollout browser: a run's samples, filtered, with each token coloured by its advantage."""

import math
from functools import lru_cache
from html import escape

import ipywidgets as widgets
import pandas as pd
from IPython.display import HTML
from transformers import AutoTokenizer

from rlworkbench.core.errors import UserError, require_known
from rlworkbench.core.records import Status
from rlworkbench.policy.chat import Chat
from rlworkbench.policy.model import source_of
from rlworkbench.training.run import Run
from rlworkbench.ui.explorers import explorer
from rlworkbench.ui.figures import COLOURS
from rlworkbench.ui.text import panel, tinted

SHOWN = 12


@lru_cache(maxsize=4)
def _chat(folder: str) -> Chat:
    return Chat(AutoTokenizer.from_pretrained(folder, trust_remote_code=False))


def rollout_view(
    run: Run,
    steps: tuple[int, int] | None = None,
    status: str = "any",
    rewards: tuple[float, float] | None = None,
    page: int = 1,
) -> HTML:
    """A page of the samples that pass the filters. `steps` and `rewards` are inclusive ranges."""
    require_known("status", [status], ["any", *Status])
    if not run.steps:
        raise UserError(f"{run.folder} has no steps to browse.")
    table = run.rollouts.assign(place=run.rollouts.groupby(["step", "group"]).cumcount())
    if steps:
        table = table[table["step"].between(*steps)]
    if status != "any":
        table = table[table["status"] == status]
    if rewards:
        table = table[table["reward"].astype(float).fillna(0).between(*rewards)]
    pages = max(1, math.ceil(len(table) / SHOWN))
    rows = table.iloc[(min(page, pages) - 1) * SHOWN :].head(SHOWN)
    chat = _chat(str(run.model_dir) if run.model_dir.exists() else source_of(run.recipe["model"]))
    groups = {step: run.step_groups(step) for step in set(rows["step"])}
    by_step = {step: run.token_advantages(step) for step in groups}
    shown = [(row, by_step[row.step][row.group][row.place]) for row in rows.itertuples()]
    largest = max((abs(a) for _, advantages in shown for a in advantages), default=0)
    blocks = []
    for row, advantages in shown:
        ids = groups[row.step][row.group].rollouts[row.place].response_ids
        tokens = "".join(
            tinted(
                text,
                COLOURS[0 if a > 0 else 1],
                0.6 * abs(a) / (largest or 1),
                f"advantage {a:.3f}",
            )
            for text, a in zip(chat.pieces(ids), advantages, strict=True)
        )
        paid = "no reward" if pd.isna(row.reward) else f"reward {row.reward:.3g}"
        facts = f"step {row.step}, group {row.group}: {row.status}, {paid}."
        blocks.append(f"<b>{facts}</b> {escape(row.prompt[:300])}\n{tokens}")
    note = (
        f"{len(table):,} of {len(run.rollouts):,} samples, page {min(page, pages)} of {pages}. "
        f"Blue tokens were pushed up and orange ones down; the deepest colour is {largest:.2f}."
    )
    return HTML(panel("\n\n".join(blocks) or "No sample passes these filters.", note))


def rollout_browser(run: Run) -> widgets.VBox:
    rollout_view(run)  # a run with no steps is refused before its sliders are made
    paid = run.rollouts["reward"].astype(float).fillna(0)
    low, high = math.floor(paid.min() * 100) / 100, math.ceil(paid.max() * 100) / 100
    ranges = {"continuous_update": False}
    return explorer(
        lambda **filters: rollout_view(run, **filters),
        steps=widgets.IntRangeSlider(
            value=(1, run.steps), min=1, max=run.steps, description="steps", **ranges
        ),
        status=widgets.Dropdown(options=["any", *map(str, Status)], description="status"),
        rewards=widgets.FloatRangeSlider(
            value=(low, high), min=low, max=high, step=0.01, description="reward", **ranges
        ),
        page=widgets.BoundedIntText(1, min=1, max=len(paid) // SHOWN + 1, description="page"),
    )
