"""The reprompt lab: controls wired to `experiments.bench`. Its buttons are in `lab_actions`."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from rlworkbench import pocket
from rlworkbench.core.errors import UserError
from rlworkbench.core.folders import runs_folder
from rlworkbench.core.records import Group
from rlworkbench.core.store import fingerprint
from rlworkbench.recipe import Recipe
from rlworkbench.sdpo.bench import Bench, Problems, lab_recipe
from rlworkbench.sdpo.drafts import Draft
from rlworkbench.sdpo.editor import TemplateEditor, TurnsEditor
from rlworkbench.sdpo.lab_actions import NUMBER, Actions
from rlworkbench.sdpo.ranking import Ranking
from rlworkbench.sdpo.search import TemplateSearch
from rlworkbench.sdpo.template import RepromptTemplate
from rlworkbench.sdpo.template_files import TemplateLike, find_template
from rlworkbench.sdpo.views import heat_map_html, preview_html
from rlworkbench.tasks.chats import read_turns
from rlworkbench.training.recipe_files import RecipeLike
from rlworkbench.training.run import Run
from rlworkbench.ui.jobs import Latest, notice

MODELS = ["pocket", *(f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M"))]
_AS_OPENED = {"as the lab was opened": ""}
VERIFIERS = _AS_OPENED | {
    "answer: maths, or a marked answer": "answer",
    "phrase: the answer, in a sentence": "phrase",
    "exact: the answer, and no more": "exact",
    "json: the same JSON value": "json",
}
FEEDBACK = _AS_OPENED | {
    "examples: similar training problems": "examples",
    "maths: which step or answer is wrong": "maths",
    "evidence: the verifier's own words": "evidence",
    "none": "none",
}
_SIDES = ("A", "B")
_LABEL = {"description_width": "initial"}
_HALF = {"flex": "1 1 0", "min_width": "0", "margin": "0 8px 0 0"}


def reprompt_lab(
    model: str | PathLike[str] | None = None,
    problems: Problems | None = None,
    template: TemplateLike | None = None,
    other: TemplateLike = "feedback-only",
    *,
    recipe: RecipeLike | None = None,
    count: int = 32,
    drafts: str | PathLike[str] | None = None,
    **settings: Any,
) -> "RepromptLab":
    """Edit two templates side by side, see their credit, rank them, then train or export one.

    `problems` is a task, a file or a list. `count` is how many a ranking uses at first, and
    `settings` are a recipe's. Edits are saved in the folder `drafts`, and restored from it. By
    default that is one under runs/ for each choice of problems and starting templates.
    """
    first = lab_recipe(recipe, model, problems, **settings)
    data = None if problems is None else first.data  # a list has become a file

    def recipe_for(name: str, **chosen: Any) -> Recipe:
        if name == first.model and not chosen:
            return first
        return lab_recipe(recipe, name, data, **settings | chosen)

    templates = [find_template(spec) for spec in (template or first.template, other)]
    if drafts is None:
        listed = problems is not None and not isinstance(problems, str | PathLike)
        stem = re.sub(r"[^\w-]+", "-", Path(first.data).stem)[:40]
        key = fingerprint([problems if listed else first.data, [*map(asdict, templates)]])
        drafts = runs_folder() / "drafts" / f"{stem}-{key}"
    return RepromptLab(first.model, recipe_for, templates, count, Path(drafts).expanduser())


def _offered(saved: Any) -> dict[str, Any]:
    """Only what the controls can choose. A folder of drafts may be anyone's, and name any code."""
    saved = saved if isinstance(saved, dict) else {}
    choices: dict[str, Any] = {"verifier": VERIFIERS.values(), "feedback": FEEDBACK.values()}
    chosen = {name: saved[name] for name in choices if saved.get(name) in choices[name]}
    if isinstance(tokens := saved.get("max_completion_length"), int):
        chosen["max_completion_length"] = tokens
    return chosen


class RepromptLab(widgets.VBox):
    """`template()` is the chosen template. `ranking`, `search` and `run` are the last results."""

    def __init__(
        self,
        model: str,
        recipe_for: Callable[..., Recipe],
        templates: list[RepromptTemplate],
        count: int,
        drafts: Path | None = None,
    ) -> None:
        self.drafts = (drafts or runs_folder() / "drafts").absolute()
        self._recipe_for, self._worker, self._quiet = recipe_for, Latest(), False
        self._set_up = Draft(self.drafts / "set-up.json", {"chosen": {}})
        self._set_up.now = {"chosen": _offered(self._set_up.now["chosen"])}
        self.bench = Bench(recipe_for(model, **self._set_up.now["chosen"]))
        self.group = Group(self.bench.problems[0], ())
        self.editors = {
            side: TemplateEditor(side, template, self.refresh, self.drafts / f"{side}.json")
            for side, template in zip(_SIDES, templates, strict=True)
        }
        self.previews, self.heat_maps = (
            {side: widgets.HTML().add_class(f"rlwb-{side}-{kind}") for side in _SIDES}
            for kind in ("preview", "heat-map")
        )
        self.actions = actions = Actions(lambda: self.bench, self.editors, count)
        self.count, self.chosen, self.steps = actions.count, actions.chosen, actions.steps
        self.status, self.result = actions.status, actions.result
        rows = [*self._set_up_rows(model), *self._attempt_rows()]
        actions.jobs.controls += rows
        super().__init__(
            [*rows, self._columns(), actions],
            layout={"border": "1px solid #8886", "padding": "8px"},
        )
        self._show_bench()

    def template(self, side: str | None = None) -> RepromptTemplate:
        return self.editors[side or self.chosen.value].template()

    def wait(self) -> None:
        """Buttons and heat maps work in the background. This returns once they are done."""
        self.actions.jobs.wait()
        self._worker.wait()

    @property
    def ranking(self) -> Ranking | None:
        self.actions.jobs.wait()
        return self.actions.ranking

    @property
    def search(self) -> TemplateSearch | None:
        self.actions.jobs.wait()
        return self.actions.search

    @property
    def run(self) -> Run | None:
        self.actions.jobs.wait()
        return self.actions.run

    def _set_up_rows(self, model: str) -> list[widgets.Widget]:
        wide = {"style": _LABEL, "layout": {"flex": "1", "min_width": "0"}}
        self.model = widgets.Combobox(model, options=MODELS, description="Model", **wide)
        self.verifier = widgets.Dropdown(options=VERIFIERS, description="Verifier", **wide)
        self.feedback_kind = widgets.Dropdown(options=FEEDBACK, description="Feedback from", **wide)
        self.tokens = widgets.IntText(
            description="Reply tokens", style=_LABEL, layout={"width": "160px"}
        )
        self.in_use = widgets.HTML()
        self._choices = {
            "verifier": self.verifier,
            "feedback": self.feedback_kind,
            "max_completion_length": self.tokens,
        }
        for name, control in self._choices.items():
            control.observe(self._guarded(partial(self._choose, name)), "value")
        load = self.actions.button("Load model", "Loading the model...", self._load_model)
        choices = widgets.HBox(list(self._choices.values()))
        return [widgets.HBox([self.model, load]), choices, self.in_use]

    def _attempt_rows(self) -> list[widgets.Widget]:
        self.question, self.grading = widgets.HTML(), widgets.HTML().add_class("rlwb-grading")
        self.problem = widgets.BoundedIntText(description="Problem", **NUMBER)
        self.sample = widgets.Dropdown(
            description="Sample", style=_LABEL, layout={"flex": "1", "min_width": "0"}
        )
        self.response = widgets.Textarea(rows=2, layout={"width": "98%"}).add_class("rlwb-response")
        self.feedback = TurnsEditor(("user", "assistant"), rows=2)
        self.problem.observe(self._guarded(self._show_problem), "value")
        self.sample.observe(self._guarded(self._show_sample), "value")
        self.response.observe(self._guarded(self._edit_response), "value")
        self.feedback.observe(self._guarded(self._edit_feedback), "value")
        halves = [
            widgets.VBox([widgets.Label("Response"), self.response, self.grading], layout=_HALF),
            widgets.VBox([widgets.Label("Feedback"), self.feedback], layout=_HALF),
        ]
        return [widgets.HBox([self.problem, self.sample]), self.question, widgets.HBox(halves)]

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

    def _guarded(self, action: Callable[[], None]) -> Callable[[Any], None]:
        """A user's mistake is shown in the lab. Any other exception is a bug, and is raised."""

        def call(_: Any) -> None:
            if self._quiet:
                return
            try:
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
        self._use(name, self._set_up.now["chosen"])

    def _choose(self, name: str) -> None:
        chosen = self._set_up.now["chosen"] | {name: self._choices[name].value}
        chosen = {key: value for key, value in chosen.items() if value != ""}
        job = partial(self._use, self.bench.recipe.model, chosen)
        self.actions.jobs.start("Grading again...", job)

    def _use(self, model: str, chosen: dict[str, Any]) -> None:
        """A set-up that cannot sample must not replace one that can."""
        try:
            recipe, old = self._recipe_for(model, **chosen), self.bench
            if recipe != old.recipe:
                bench = Bench(recipe, old if model == old.recipe.model else None)
                bench.group(0)
                self.bench = bench
            self._set_up.change({"chosen": chosen})
            self.status.value = ""
        finally:
            self._show_bench()

    def _show_bench(self) -> None:
        recipe, chosen = self.bench.recipe, self._set_up.now["chosen"]
        names = " ".join(f"{{column.{name}}}" for name in self.bench.columns[:12])
        said = f"In use: {recipe.model}, on {recipe.data}."
        if recipe.model in pocket.NAMES:
            said += " It responds to what a reprompt contains, not to its wording."
        said += f" Templates may also use {{response}} {names}. Edits are saved in {self.drafts}"
        self.in_use.value = notice(said)
        with self._quietly():
            self.verifier.value = chosen.get("verifier", "")
            self.feedback_kind.value = chosen.get("feedback", "")
            self.tokens.value, self.steps.value = recipe.max_completion_length, recipe.steps
            self.problem.value, self.problem.max = 0, len(self.bench.problems) - 1
            self.response.continuous_update = not self.bench.runs_code  # half-typed code may loop
        self._show_problem()

    def _show_problem(self) -> None:
        self.group = self.bench.group(self.problem.value)
        problem = self.group.problem
        self.question.value = notice(problem.prompt) + notice(f"Gold answer: {problem.answer}")
        failures = (n for n, rollout in enumerate(self.group.rollouts) if not rollout.correct)
        self._show_sample(next(failures, 0))

    def _show_sample(self, sample: int | None = None, keep_response: bool = False) -> None:
        sample = self.sample.value if sample is None else sample
        rollout, said = self.group.rollouts[sample], self.group.rollouts[sample].feedback
        with self._quietly():
            self.sample.options = [
                (f"{n}: {r.verdict.status.value}: {' '.join(r.text.split())[:70]}", n)
                for n, r in enumerate(self.group.rollouts)
            ]
            self.sample.value = sample
            self.feedback.value = said if isinstance(said, str) else [*map(asdict, said)]
            if not keep_response:
                self.response.value = rollout.text
        this_one = f"This one is {rollout.verdict.status.value}: {rollout.verdict.evidence[:300]}"
        warnings = "".join(notice(text, bad=True) for text in self.bench.warnings([self.group]))
        self.grading.value = notice(f"{self.bench.grading([self.group])} {this_one}") + warnings
        self.refresh()

    def _edit_response(self) -> None:
        self.group = self.bench.edited(self.group, self.sample.value, response=self.response.value)
        self._show_sample(keep_response=True)

    def _edit_feedback(self) -> None:
        said = self.feedback.value
        said = said if isinstance(said, str) else read_turns(said, "the feedback")
        self.group = self.bench.edited(self.group, self.sample.value, feedback=said)
        self.refresh()

    def refresh(self) -> None:
        """The previews now, and the heat maps as soon as the model has read them."""
        bench, group, sample, prompts = self.bench, self.group, self.sample.value, {}
        for side in _SIDES:
            try:
                template = self.template(side)
                self.previews[side].value = preview_html(bench, template, group, sample)
                prompts[side] = bench.teacher_ids(group, bench.reprompt(template, group, sample))
            except UserError as error:
                self.previews[side].value = notice(str(error), bad=True)
            self.heat_maps[side].layout.opacity = "0.5"  # until it is redrawn
        self.actions.mark_if_outdated()
        self._worker.submit(partial(self._draw, bench, group, sample, prompts))

    def _draw(
        self, bench: Bench, group: Group, sample: int, prompts: dict[str, tuple[int, ...]]
    ) -> None:
        with bench.lock:  # or a run could start between the two, and the model would come back
            for side, view in self.heat_maps.items():
                if self._worker.superseded:
                    return
                ids, rollout = prompts.get(side), group.rollouts[sample]
                view.value = heat_map_html(bench.credit_under(ids, rollout)) if ids else ""
                view.layout.opacity = "0.5" if self._worker.superseded else "1"
