"""The lab's first page: one attempt, and two templates with what each one's teacher makes of it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from html import escape
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Group, Rollout
from rlworkbench.core.server import is_served
from rlworkbench.sdpo import views
from rlworkbench.sdpo.bench import Bench
from rlworkbench.sdpo.editor import LABELS, WHOLE_LABEL, WIDE, TemplateEditor, TurnsEditor, folded
from rlworkbench.sdpo.template import RepromptTemplate
from rlworkbench.tasks.chats import read_turns
from rlworkbench.tasks.verifiers import CODE_VERIFIERS
from rlworkbench.ui.jobs import Jobs, Latest, notice

SIDES = ("A", "B")
_PLACEHOLDERS = (
    '<div style="font-size:90%"><b>{prompt}</b> is the question, <b>{response}</b> the attempt, '
    "and <b>{solution}</b> another attempt that was right, if there is one. <b>{feedback}</b> is "
    "what a failure is told; alone in a turn, it becomes the feedback's own turns.</div>"
)
_HALVES = {"grid_template_columns": "repeat(2, minmax(0, 1fr))", "grid_gap": "0 12px"}


class EditPage(widgets.VBox):
    """`changed` is called after each edit. The attempt cannot be changed while a job runs."""

    def __init__(
        self,
        bench: Bench,
        templates: Sequence[RepromptTemplate],
        drafts: Path,
        jobs: Jobs,
        changed: Callable[[], None],
    ) -> None:
        self.bench, self.drawing, self._changed, self._quiet = bench, Latest(), changed, False
        self.editors = {
            side: TemplateEditor(side, template, self._refresh, drafts / f"{side}.json")
            for side, template in zip(SIDES, templates, strict=True)
        }
        self.previews = {s: widgets.HTML().add_class("rlwb-reads") for s in SIDES}
        self.heat_maps = {s: widgets.HTML().add_class("rlwb-credit") for s in SIDES}
        cells = [*self.editors.values(), *self.previews.values(), *self.heat_maps.values()]
        self.first_step, self.trouble, self.difference = (widgets.HTML() for _ in range(3))
        attempt, changing_it = self._attempt_controls()
        jobs.controls += [self.problem, self.response]
        super().__init__(
            [
                self.first_step,
                attempt,
                self.trouble,
                widgets.GridBox(cells, layout=_HALVES).add_class("rlwb-sides"),
                widgets.HTML(views.key_html() + _PLACEHOLDERS),
                self.difference,
                widgets.GridBox([editor.more for editor in self.editors.values()], layout=_HALVES),
                changing_it,
            ]
        )
        self.use(bench)

    def _attempt_controls(self) -> tuple[widgets.Widget, widgets.Widget]:
        narrow, stretched = {"width": "125px", "flex": "none"}, {"flex": "1", "min_width": "0"}
        self.problem = widgets.BoundedIntText(
            1, min=1, description="Problem", style=WHOLE_LABEL, layout=narrow
        )
        self.sample = widgets.Dropdown(description="Attempt", style=WHOLE_LABEL, layout=stretched)
        self.question = widgets.HTML(layout={"flex": "2", "min_width": "0"})
        self.response = widgets.Textarea(rows=2, layout=WIDE).add_class("rlwb-response")
        self.grading = widgets.HTML()
        self.feedback = TurnsEditor(("user", "assistant"), rows=2)
        self._on_change(self.problem, self._show_problem)
        self._on_change(self.sample, lambda: self._show_sample(self.sample.value))
        self._on_change(self.response, self._edit_response)
        self._on_change(self.feedback, self._edit_feedback)
        halves = [
            widgets.VBox([widgets.Label("The attempt"), self.response, self.grading]),
            widgets.VBox([widgets.Label("Its feedback"), self.feedback]),
        ]
        inside = [widgets.GridBox(halves, layout=_HALVES)]
        row = widgets.HBox([self.problem, self.question, self.sample])
        return row, folded("Change the attempt or its feedback", inside)

    def introduce(self, restored: Sequence[str]) -> None:
        """The first step, and which choices of the set-up are not the call's own."""
        model = escape(Path(self.bench.recipe.model.partition("@")[0]).name)
        text = (
            f"<b>Start by typing in a template below.</b> Each gives {model} some help, which "
            "makes it the teacher of its own attempt. Then press <b>Rank</b> to compare the two."
        )
        changed = f" Changed under Set-up: {', '.join(restored)}." if restored else ""
        self.first_step.value = f"<p>{text}{changed}</p>"

    def use(self, bench: Bench) -> None:
        """Show this bench, at the same problem."""
        index = min(self.problem.value, len(bench.problems)) - 1
        bench.group(index)
        self.bench = bench
        with self._quietly():
            self.problem.max = len(bench.problems)
            # Half-typed code may loop for ever.
            self.response.continuous_update = bench.verifier not in CODE_VERIFIERS
        self._show_problem()

    def _on_change(self, control: widgets.Widget, action: Callable[[], None]) -> None:
        """A user's mistake is shown in the lab. Any other exception is a bug, and is raised."""

        def call(_: Any) -> None:
            try:
                if not self._quiet:
                    action()
            except UserError as error:
                self.trouble.value = self.grading.value = notice(str(error), bad=True)

        control.observe(call, "value")

    @contextmanager
    def _quietly(self) -> Iterator[None]:
        """The page's own changes to its controls are no edits."""
        self._quiet = True
        try:
            yield
        finally:
            self._quiet = False

    def _show_problem(self) -> None:
        self.group: Group = self.bench.group(self.problem.value - 1)
        asked, gold = escape(self.group.problem.prompt), escape(self.group.problem.answer)
        self.question.value = (
            f'<div class="rlwb-question tex2jax_ignore mathjax_ignore" title="{asked}">'
            f"<div>{asked}</div><div>Its right answer: {gold}</div></div>"
        )
        failures = (n for n, rollout in enumerate(self.group.rollouts) if not rollout.correct)
        self._show_sample(next(failures, 0))

    def _show_sample(self, sample: int, keep_response: bool = False) -> None:
        rollout = self.group.rollouts[sample]
        with self._quietly():
            self.sample.options = [
                (f"{n + 1} ({r.verdict.status.value}): {' '.join(r.text.split())[:70]}", n)
                for n, r in enumerate(self.group.rollouts)
            ]
            self.sample.value = sample
            if isinstance(rollout.feedback, str):
                self.feedback.value = rollout.feedback
            else:
                self.feedback.value = [asdict(turn) for turn in rollout.feedback]
            if not keep_response:
                self.response.value = rollout.text
        self.grading.value = views.grading_html(self.bench, self.group, sample)
        self.trouble.value = views.warnings_html(self.bench.warnings([self.group]))
        self._refresh()

    def _edit_response(self) -> None:
        """A new response is graded, and gets new feedback."""
        (rollout,) = self.bench.written(self.group.problem, [self.response.value]).rollouts
        self._replace_sample(rollout)
        self._show_sample(self.sample.value, keep_response=True)

    def _edit_feedback(self) -> None:
        feedback = self.feedback.value
        if not isinstance(feedback, str):
            feedback = read_turns(feedback, "the feedback")
        self._replace_sample(replace(self.group.rollouts[self.sample.value], feedback=feedback))
        self._refresh()

    def _replace_sample(self, rollout: Rollout) -> None:
        rollouts = list(self.group.rollouts)
        rollouts[self.sample.value] = rollout
        self.group = replace(self.group, rollouts=tuple(rollouts))

    def _refresh(self) -> None:
        """The previews now, and the heat maps as soon as the model has read them."""
        bench, group, sample = self.bench, self.group, self.sample.value
        templates = {}
        for side, editor in self.editors.items():
            try:
                html = views.preview_html(bench, template := editor.template(), group, sample)
                templates[side] = template
            except UserError as error:
                html = notice(str(error), bad=True)
            self.previews[side].value = f"<b>What teacher {side} reads</b>{html}"
            self.heat_maps[side].layout.opacity = "0.5"  # until it is redrawn
        a, b = (editor.draft.now for editor in self.editors.values())
        folded_away = [LABELS[key].lower() for key in [*LABELS][1:] if a[key] != b[key]]
        text = f"A and B also differ in: {'; '.join(folded_away)}." if folded_away else ""
        self.difference.value = notice(text) if text else ""
        self._changed()
        self.drawing.submit(partial(self._draw, bench, group, sample, templates))

    def _draw(
        self, bench: Bench, group: Group, sample: int, templates: dict[str, RepromptTemplate]
    ) -> None:
        for side, view in self.heat_maps.items():
            if self.drawing.superseded:
                return
            try:
                html = ""
                if side in templates:
                    html = views.heat_map_html(bench.credit(templates[side], group, sample))
            except UserError as error:
                html = notice(str(error), bad=not is_served(bench.recipe.model))
            view.value = f"<b>Teacher {side}'s credit for each token of the attempt</b>{html}"
            view.layout.opacity = "0.5" if self.drawing.superseded else "1"
