"""The reprompt lab. It only wires controls to `experiments.bench` and `experiments.ranking`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from os import PathLike
from typing import Any

import ipywidgets as widgets

from rlworkbench import pocket
from rlworkbench.errors import UserError
from rlworkbench.experiments.bench import Bench, Problems, lab_recipe
from rlworkbench.experiments.ranking import Ranking, rank
from rlworkbench.folders import default_folder
from rlworkbench.records import Group
from rlworkbench.reprompt import RepromptTemplate, find_template
from rlworkbench.reprompt.files import TARGETS, to_yaml
from rlworkbench.reprompt.presets import TemplateLike
from rlworkbench.training.recipe import Recipe, RecipeLike
from rlworkbench.training.run import Run
from rlworkbench.training.session import train
from rlworkbench.ui.background import Latest
from rlworkbench.ui.reprompt_views import heat_map_html, notice, preview_html
from rlworkbench.ui.template_editor import TemplateEditor
from rlworkbench.ui.text import table

MODELS = ["pocket", *(f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M"))]
_SIDES = ("A", "B")
_LABEL = {"description_width": "initial"}
_HALF = {"flex": "1 1 0", "min_width": "0", "margin": "0 8px 0 0"}
_NUMBER = {"style": _LABEL, "layout": {"width": "130px"}}


def reprompt_lab(
    model: str | PathLike[str] | None = None,
    problems: Problems | None = None,
    template: TemplateLike | None = None,
    other: TemplateLike = "feedback-only",
    *,
    recipe: RecipeLike | None = None,
    count: int = 32,
    **settings: Any,
) -> "RepromptLab":
    """Edit two templates side by side, see their credit, rank them, then train or export one.

    `problems` is a task, a file or a list. `count` is how many a ranking uses at first, and
    `settings` are a recipe's.
    """
    first = lab_recipe(recipe, model, problems, **settings)
    data = None if problems is None else first.data  # a list has become a file

    def recipe_for(name: str) -> Recipe:
        return first if name == first.model else lab_recipe(recipe, name, data, **settings)

    templates = [find_template(spec) for spec in (template or first.template, other)]
    return RepromptLab(first.model, recipe_for, templates, count)


class RepromptLab(widgets.VBox):
    """`template()` is the chosen template. `ranking` and `run` hold the buttons' last results."""

    def __init__(
        self,
        model: str,
        recipe_for: Callable[[str], Recipe],
        templates: list[RepromptTemplate],
        count: int,
    ) -> None:
        self._recipe_for, self._worker, self._quiet = recipe_for, Latest(), False
        self.bench = Bench(recipe_for(model))
        self.group = Group(self.bench.problems[0], ())
        self.ranking: Ranking | None = None
        self.run: Run | None = None
        self.editors = {
            side: TemplateEditor(side, template, self.refresh)
            for side, template in zip(_SIDES, templates, strict=True)
        }
        self.previews, self.heat_maps = (
            {side: widgets.HTML().add_class(f"rlwb-{side}-{kind}") for side in _SIDES}
            for kind in ("preview", "heat-map")
        )
        super().__init__(
            [*self._attempt_rows(model), self._columns(), *self._action_rows(count)],
            layout={"border": "1px solid #8886", "padding": "8px"},
        )
        self._show_model()

    def template(self, side: str | None = None) -> RepromptTemplate:
        return self.editors[side or self.chosen.value].template()

    def wait(self) -> None:
        """Heat maps are drawn in the background. This returns once they are up to date."""
        self._worker.wait()

    def _attempt_rows(self, model: str) -> list[widgets.Widget]:
        wide = {"style": _LABEL, "layout": {"flex": "1", "min_width": "0"}}
        self.model = widgets.Combobox(model, options=MODELS, description="Model", **wide)
        self.in_use, self.question, self.status = widgets.HTML(), widgets.HTML(), widgets.HTML()
        self.problem = widgets.BoundedIntText(description="Problem", **_NUMBER)
        self.sample = widgets.Dropdown(description="Sample", **wide)
        self.response = widgets.Textarea(description="Response", rows=2, style=_LABEL, layout=_HALF)
        self.feedback = widgets.Textarea(description="Feedback", rows=2, style=_LABEL, layout=_HALF)
        self.response.add_class("rlwb-response")
        self.problem.observe(self._guarded(self._show_problem), "value")
        self.sample.observe(self._guarded(self._show_sample), "value")
        self.response.observe(self._guarded(self._edit_response), "value")
        self.feedback.observe(self._guarded(self._edit_feedback), "value")
        return [
            widgets.HBox([self.model, self._button("Load model", self._load_model)]),
            self.in_use,
            widgets.HBox([self.problem, self.sample]),
            self.question,
            widgets.HBox([self.response, self.feedback]),
        ]

    def _columns(self) -> widgets.Widget:
        cells = [
            widgets.VBox([widgets.HTML(f"<b>{title.format(side)}</b>"), shown[side]])
            for title, shown in (
                ("{}: what the teacher reads", self.previews),
                ("{}: credit for each token of the response", self.heat_maps),
            )
            for side in _SIDES
        ]
        grid = {"grid_template_columns": "repeat(2, minmax(0, 1fr))", "grid_gap": "4px 12px"}
        return widgets.GridBox([*self.editors.values(), *cells], layout=grid)

    def _action_rows(self, count: int) -> list[widgets.Widget]:
        self.count = widgets.IntText(count, description="Problems", **_NUMBER)
        self.chosen = widgets.Dropdown(options=_SIDES, description="Chosen", **_NUMBER)
        self.steps = widgets.IntText(description="Steps", **_NUMBER)
        self.result = widgets.HTML().add_class("rlwb-result")
        buttons = [
            self.count,
            self._button("Rank A and B", self._rank),
            self.chosen,
            self.steps,
            self._button("Train", self._train),
            self._button("Export", self._export),
        ]
        return [widgets.Box(buttons, layout={"flex_flow": "row wrap"}), self.status, self.result]

    def _button(self, label: str, action: Callable[[], None]) -> widgets.Button:
        button = widgets.Button(description=label, layout={"width": "120px"})
        button.on_click(self._guarded(action))
        return button

    def _guarded(self, action: Callable[[], None]) -> Callable[[Any], None]:
        """A user's mistake is shown in the lab. Any other exception is a bug, and is raised."""

        def call(_: Any) -> None:
            if self._quiet:
                return
            try:
                self.status.value = ""
                action()
            except UserError as error:
                self.status.value = notice(str(error), bad=True)

        return call

    @contextmanager
    def _quietly(self) -> Iterator[None]:
        """The lab's own changes to its controls are no edits."""
        self._quiet = True
        try:
            yield
        finally:
            self._quiet = False

    def _load_model(self) -> None:
        if not (name := self.model.value.strip()):
            raise UserError("Name a model: 'pocket', a hub id or a folder.")
        if name != self.bench.recipe.model:
            self.status.value = notice(f"Loading {name}...")
            bench = Bench(self._recipe_for(name))
            bench.group(0)  # a model that cannot sample must not replace one that can
            self.bench, self.status.value, self.result.value = bench, "", ""
            self._show_model()

    def _show_model(self) -> None:
        recipe = self.bench.recipe
        caveat = " It responds to what a reprompt contains, not to its wording."
        self.in_use.value = notice(
            f"In use: {recipe.model}, on {recipe.data}." + caveat * (recipe.model in pocket.NAMES)
        )
        with self._quietly():
            self.problem.value, self.problem.max = 0, len(self.bench.problems) - 1
            self.steps.value = recipe.steps
            self.response.continuous_update = not self.bench.runs_code  # half-typed code may loop
        self._show_problem()

    def _show_problem(self) -> None:
        self.group = self.bench.group(self.problem.value)
        self.question.value = notice(self.group.problem.prompt)
        failures = (n for n, rollout in enumerate(self.group.rollouts) if not rollout.correct)
        self._show_sample(next(failures, 0))

    def _show_sample(self, sample: int | None = None, keep_response: bool = False) -> None:
        sample = self.sample.value if sample is None else sample
        with self._quietly():
            self.sample.options = [
                (f"{n}: {r.verdict.status.value}: {' '.join(r.text.split())[:70]}", n)
                for n, r in enumerate(self.group.rollouts)
            ]
            self.sample.value, self.feedback.value = sample, self.group.rollouts[sample].feedback
            if not keep_response:
                self.response.value = self.group.rollouts[sample].text
        self.refresh()

    def _edit_response(self) -> None:
        self.group = self.bench.edited(self.group, self.sample.value, response=self.response.value)
        self._show_sample(keep_response=True)

    def _edit_feedback(self) -> None:
        self.group = self.bench.edited(self.group, self.sample.value, feedback=self.feedback.value)
        self.refresh()

    def refresh(self) -> None:
        """The previews now, and the heat maps as soon as the model has read them."""
        bench, group, sample, prompts = self.bench, self.group, self.sample.value, {}
        for side in _SIDES:
            try:
                template = self.template(side)
                found = bench.reprompt(template, group, sample)
                prompts[side] = bench.teacher_ids(group, found)
                counts = len(prompts[side]), len(group.rollouts[sample].prompt_ids)
                self.previews[side].value = preview_html(template, found, *counts)
            except UserError as error:
                self.previews[side].value = notice(str(error), bad=True)
            self.heat_maps[side].layout.opacity = "0.5"  # until it is redrawn
        self._worker.submit(partial(self._draw, bench, group, sample, prompts))

    def _draw(
        self, bench: Bench, group: Group, sample: int, prompts: dict[str, tuple[int, ...]]
    ) -> None:
        for side, view in self.heat_maps.items():
            if self._worker.superseded:
                return
            ids, rollout = prompts.get(side), group.rollouts[sample]
            view.value = heat_map_html(bench.credit_under(ids, rollout)) if ids else ""
            view.layout.opacity = "0.5" if self._worker.superseded else "1"

    def _rank(self) -> None:
        templates = {side: self.template(side) for side in _SIDES}
        self.status.value = notice("Ranking...")
        self.ranking = rank(self.bench, templates, self.count.value)
        self.status.value = notice(self.ranking.note)
        self.result.value = table(self.ranking.table())._repr_html_()

    def _train(self) -> None:
        def show(metrics: dict[str, Any]) -> None:
            text = "Step {step}: accuracy {accuracy:.2f}. Interrupt the kernel to stop and save."
            self.status.value = notice(text.format(**metrics))

        settings = {"template": self.template(), "steps": self.steps.value}
        self.status.value = notice("Scoring the untrained model...")
        self.run = run = train(self.bench.recipe, callbacks=[show], progress=False, **settings)
        self.status.value = notice(f"Template {self.chosen.value}: {run.status}, in {run.folder}.")
        shown = {"steps": run.steps, "before": run.heldout_before, "after": run.heldout_after}
        self.result.value = table([{"accuracy": "held-out", **shown}])._repr_html_()

    def _export(self) -> None:
        template, folder = self.template(), default_folder("template").absolute()
        for target in TARGETS:
            template.save(folder / f"{target}.yaml", target)
        self.status.value = notice(f"Template {self.chosen.value} is saved in {folder}.")
        files = [{f"{target}.yaml": to_yaml(template, target) for target in ("trl", "verl")}]
        self.result.value = table(files)._repr_html_()
