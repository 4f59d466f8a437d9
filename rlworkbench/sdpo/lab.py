"""The reprompt lab: two templates side by side, with buttons to rank, search, train and export."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from rlworkbench import pocket
from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Group, Ids, Rollout
from rlworkbench.core.store import default_folder, fingerprint, runs_folder
from rlworkbench.recipe import Recipe
from rlworkbench.sdpo.bench import Bench, Problems, lab_recipe
from rlworkbench.sdpo.editor import WHOLE_LABEL, WIDE, Draft, TemplateEditor, TurnsEditor, button
from rlworkbench.sdpo.formats import TARGETS
from rlworkbench.sdpo.presets import TemplateLike, find_template, to_yaml
from rlworkbench.sdpo.ranking import Ranking, rank
from rlworkbench.sdpo.search import FOUND, START, TemplateSearch, search
from rlworkbench.sdpo.template import RepromptTemplate
from rlworkbench.sdpo.views import grading_html, heat_map_html, preview_html, ranking_html, run_html
from rlworkbench.tasks.chats import read_turns
from rlworkbench.training.recipe_files import RecipeLike
from rlworkbench.training.run import Run
from rlworkbench.training.session import train
from rlworkbench.ui.jobs import Jobs, Latest, notice
from rlworkbench.ui.text import table

MODELS = ["pocket", *(f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M"))]
VERIFIERS = {
    "as the lab was opened": "",
    "answer: maths, or a marked answer": "answer",
    "phrase: the answer, in a sentence": "phrase",
    "exact: the answer, and no more": "exact",
    "json: the same JSON value": "json",
}
FEEDBACK = {
    "as the lab was opened": "",
    "examples: similar training problems": "examples",
    "maths: which step or answer is wrong": "maths",
    "evidence: the verifier's own words": "evidence",
    "none": "none",
}
_SIDES = ("A", "B")
_NARROW = {"style": WHOLE_LABEL, "layout": {"width": "135px"}}
_STRETCHED = {"style": WHOLE_LABEL, "layout": {"flex": "1", "min_width": "0"}}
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
    """The widget that `reprompt_lab` makes."""

    def __init__(
        self,
        model: str,
        recipe_for: Callable[..., Recipe],
        templates: list[RepromptTemplate],
        count: int,
        drafts: Path,
    ) -> None:
        self.drafts = drafts.absolute()
        self._recipe_for = recipe_for
        self._set_up = Draft(self.drafts / "set-up.json", {"chosen": {}})
        self._set_up.now = {"chosen": _offered(self._set_up.now["chosen"])}
        self.bench = Bench(recipe_for(model, **self._set_up.now["chosen"]))
        self.group = Group(self.bench.problems[0], ())
        self._quiet = False
        self._results: dict[str, Any] = {}  # the last ranking, search and run
        self._made_with: dict[str, Any] = {}  # what the result that is shown depends on
        self.status = widgets.HTML().add_class("rlwb-status")
        self.outdated = widgets.HTML()
        self.result = widgets.HTML().add_class("rlwb-result")
        self._jobs = Jobs(self.status)
        self._drawing = Latest()
        rows = [
            *self._set_up_rows(model),
            *self._attempt_rows(),
            self._template_columns(templates),
            *self._action_rows(count),
        ]
        self._jobs.controls += rows
        super().__init__(
            [*rows, self._jobs, self.status, self.outdated, self.result],
            layout={"border": "1px solid #8886", "padding": "8px"},
        )
        self._show_bench()

    def template(self, side: str | None = None) -> RepromptTemplate:
        """The template in editor "A" or "B": by default, the chosen one."""
        return self.editors[side or self.chosen.value].template()

    def wait(self) -> None:
        """Buttons and heat maps work in the background. This returns once they are done."""
        self._jobs.wait()
        self._drawing.wait()

    @property
    def ranking(self) -> Ranking | None:
        """The last result of *Rank A and B*."""
        return self._finished("ranking")

    @property
    def search(self) -> TemplateSearch | None:
        """The last result of *Find a better template*."""
        return self._finished("search")

    @property
    def run(self) -> Run | None:
        """The last result of *Train*."""
        return self._finished("run")

    def _finished(self, name: str) -> Any:
        self._jobs.wait()
        return self._results.get(name)

    # The controls

    def _set_up_rows(self, model: str) -> list[widgets.Widget]:
        self.model = widgets.Combobox(model, options=MODELS, description="Model", **_STRETCHED)
        self.verifier = widgets.Dropdown(options=VERIFIERS, description="Verifier", **_STRETCHED)
        self.feedback_kind = widgets.Dropdown(
            options=FEEDBACK, description="Feedback from", **_STRETCHED
        )
        self.tokens = widgets.IntText(
            description="Reply tokens", style=WHOLE_LABEL, layout={"width": "160px"}
        )
        self.in_use = widgets.HTML()
        choices = {
            "verifier": self.verifier,
            "feedback": self.feedback_kind,
            "max_completion_length": self.tokens,
        }
        for setting, control in choices.items():
            self._on_change(control, partial(self._choose, setting, control))
        load = self._button("Load model", "Loading the model...", self._load_model)
        return [widgets.HBox([self.model, load]), widgets.HBox([*choices.values()]), self.in_use]

    def _attempt_rows(self) -> list[widgets.Widget]:
        self.problem = widgets.BoundedIntText(description="Problem", **_NARROW)
        self.sample = widgets.Dropdown(description="Sample", **_STRETCHED)
        self.question = widgets.HTML()
        self.response = widgets.Textarea(rows=2, layout=WIDE).add_class("rlwb-response")
        self.grading = widgets.HTML().add_class("rlwb-grading")
        self.feedback = TurnsEditor(("user", "assistant"), rows=2)
        self._on_change(self.problem, self._show_problem)
        self._on_change(self.sample, lambda: self._show_sample(self.sample.value))
        self._on_change(self.response, self._edit_response)
        self._on_change(self.feedback, self._edit_feedback)
        halves = [
            widgets.VBox([widgets.Label("Response"), self.response, self.grading], layout=_HALF),
            widgets.VBox([widgets.Label("Feedback"), self.feedback], layout=_HALF),
        ]
        return [widgets.HBox([self.problem, self.sample]), self.question, widgets.HBox(halves)]

    def _template_columns(self, templates: list[RepromptTemplate]) -> widgets.Widget:
        self.editors = {
            side: TemplateEditor(side, template, self._refresh, self.drafts / f"{side}.json")
            for side, template in zip(_SIDES, templates, strict=True)
        }
        self.previews = {s: widgets.HTML().add_class(f"rlwb-{s}-preview") for s in _SIDES}
        self.heat_maps = {s: widgets.HTML().add_class(f"rlwb-{s}-heat-map") for s in _SIDES}
        cells = [*self.editors.values()]
        for title, views in (
            ("what the teacher reads", self.previews),
            ("credit for each token of the response", self.heat_maps),
        ):
            cells += [widgets.VBox([widgets.HTML(f"<b>{s}: {title}</b>"), views[s]]) for s in views]
        grid = {"grid_template_columns": "repeat(2, minmax(0, 1fr))", "grid_gap": "4px 12px"}
        return widgets.GridBox(cells, layout=grid)

    def _action_rows(self, count: int) -> list[widgets.Widget]:
        self.count = widgets.IntText(count, description="Problems", **_NARROW)
        self.budget = widgets.IntText(12, description="Budget", tooltip="Templates", **_NARROW)
        self.chosen = widgets.Dropdown(options=_SIDES, description="Chosen", **_NARROW)
        self.steps = widgets.IntText(description="Steps", **_NARROW)
        compare = [
            self.count,
            self._button("Rank A and B", "Sampling attempts...", self._rank),
            self.budget,
            self._button("Find a better template", "Sampling attempts...", self._search),
        ]
        use = [
            self.chosen,
            self.steps,
            self._button("Train", "Trying the untrained model...", self._train),
            self._button("Export", "Saving...", self._export),
        ]
        return [widgets.Box(row, layout={"flex_flow": "row wrap"}) for row in (compare, use)]

    def _button(self, label: str, doing: str, job: Callable[[], None]) -> widgets.Button:
        return button(label, partial(self._jobs.start, doing, job), min_width="90px")

    def _on_change(self, control: widgets.Widget, action: Callable[[], None]) -> None:
        """A user's mistake is shown in the lab. Any other exception is a bug, and is raised."""

        def call(_: Any) -> None:
            try:
                if not self._quiet:
                    action()
            except UserError as error:
                self.status.value = notice(str(error), bad=True)

        control.observe(call, "value")

    @contextmanager
    def _quietly(self) -> Iterator[None]:
        """The lab's own changes to its controls are no edits."""
        self._quiet = True
        try:
            yield
        finally:
            self._quiet = False

    # The set-up: the model, and how it is graded

    def _load_model(self) -> None:
        if not (name := self.model.value.strip()):
            raise UserError("Name a model: 'pocket', a hub id or a folder.")
        self._use(name, self._set_up.now["chosen"])

    def _choose(self, setting: str, control: widgets.Widget) -> None:
        chosen = self._set_up.now["chosen"] | {setting: control.value}
        chosen = {key: value for key, value in chosen.items() if value != ""}
        self._jobs.start("Grading again...", partial(self._use, self.bench.recipe.model, chosen))

    def _use(self, model: str, chosen: dict[str, Any]) -> None:
        """A set-up that cannot sample must not replace one that can."""
        try:
            recipe = self._recipe_for(model, **chosen)
            if recipe != self.bench.recipe:
                bench = Bench(recipe, self.bench if model == self.bench.recipe.model else None)
                bench.group(0)
                self.bench = bench
            self._set_up.change({"chosen": chosen})
            self.status.value = ""
        finally:
            self._show_bench()

    def _show_bench(self) -> None:
        recipe, chosen = self.bench.recipe, self._set_up.now["chosen"]
        names = " ".join(f"{{column.{name}}}" for name in self.bench.task.columns[:12])
        text = f"In use: {recipe.model}, on {recipe.data}."
        if recipe.model in pocket.NAMES:
            text += " It responds to what a reprompt contains, not to its wording."
        text += f" Templates may also use {{response}} {names}. Edits are saved in {self.drafts}"
        self.in_use.value = notice(text)
        with self._quietly():
            self.verifier.value = chosen.get("verifier", "")
            self.feedback_kind.value = chosen.get("feedback", "")
            self.tokens.value = recipe.max_completion_length
            self.steps.value = recipe.steps
            self.problem.value = 0
            self.problem.max = len(self.bench.problems) - 1
            # Half-typed code may loop for ever.
            self.response.continuous_update = self.bench.verifier not in ("code", "all_tests")
        self._show_problem()

    # One attempt, under both templates

    def _show_problem(self) -> None:
        self.group = self.bench.group(self.problem.value)
        problem = self.group.problem
        self.question.value = notice(problem.prompt) + notice(f"Gold answer: {problem.answer}")
        failures = (n for n, rollout in enumerate(self.group.rollouts) if not rollout.correct)
        self._show_sample(next(failures, 0))

    def _show_sample(self, sample: int, keep_response: bool = False) -> None:
        rollout = self.group.rollouts[sample]
        with self._quietly():
            self.sample.options = [
                (f"{n}: {r.verdict.status.value}: {' '.join(r.text.split())[:70]}", n)
                for n, r in enumerate(self.group.rollouts)
            ]
            self.sample.value = sample
            if isinstance(rollout.feedback, str):
                self.feedback.value = rollout.feedback
            else:
                self.feedback.value = [asdict(turn) for turn in rollout.feedback]
            if not keep_response:
                self.response.value = rollout.text
        self.grading.value = grading_html(self.bench, self.group, sample)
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
        prompts = {}
        for side in _SIDES:
            try:
                template = self.template(side)
                self.previews[side].value = preview_html(bench, template, group, sample)
                prompts[side] = bench.teacher_ids(template, group, sample)
            except UserError as error:
                self.previews[side].value = notice(str(error), bad=True)
            self.heat_maps[side].layout.opacity = "0.5"  # until it is redrawn
        self._mark_if_outdated()
        self._drawing.submit(partial(self._draw, bench, group.rollouts[sample], prompts))

    def _draw(self, bench: Bench, rollout: Rollout, prompts: dict[str, Ids]) -> None:
        with bench.lock:  # or a run could start between the two, and the model would come back
            for side, view in self.heat_maps.items():
                if self._drawing.superseded:
                    return
                ids = prompts.get(side)
                view.value = heat_map_html(bench.credit_under(ids, rollout)) if ids else ""
                view.layout.opacity = "0.5" if self._drawing.superseded else "1"

    # The buttons

    def _rank(self) -> None:
        templates = {side: self.template(side) for side in _SIDES}
        with self._jobs.stopping_at_each_pass(self.bench.policy.model):
            ranking = rank(self.bench, templates, self.count.value, watch=self._watch)
        self._results["ranking"] = ranking
        self._show_result(ranking.verdict("A", "B"), ranking_html(ranking), _SIDES)

    def _search(self) -> None:
        """From the chosen template. What is found goes into the other editor."""
        side, start = self.chosen.value, self.template()
        other = "B" if side == "A" else "A"
        budget, count = self.budget.value, self.count.value
        with self._jobs.stopping_at_each_pass(self.bench.policy.model):
            best = search(self.bench, start, budget, count, watch=self._watch)
        self._results["search"] = best
        html = ranking_html(best.ranking) + notice(best.cost) + table(best.tried)._repr_html_()
        if best.template == start:
            status = f"No template did better than {side} on the problems for choosing."
            return self._show_result(status, html, [side])
        self.editors[other].load(best.template)
        if best.ranking.beats(FOUND, START):
            self.chosen.value = other
        verdict = best.ranking.verdict(FOUND, START)
        status = f"On test problems: {verdict} The template that was found is now {other}."
        self._show_result(status, html, [side, other])

    def _watch(self, name: str, done: int, total: int) -> None:
        self._jobs.report(f"Scoring {name} ({done + 1} of {total})...", done, total)

    def _train(self) -> None:
        side, steps = self.chosen.value, self.steps.value

        def report(metrics: dict[str, Any]) -> None:
            step, accuracy = metrics["step"], metrics["accuracy"]
            self._jobs.report(f"Step {step} of {steps}: accuracy {accuracy:.2f}.", step, steps)

        recipe, template = self.bench.recipe, self.template()
        run = train(recipe, template=template, steps=steps, callbacks=[report], progress=False)
        self._results["run"] = run
        self._show_result(f"Template {side}: {run.status}, in {run.folder}", run_html(run), [side])

    def _export(self) -> None:
        side, template = self.chosen.value, self.template()
        why_not = template.why_not_exportable(self.bench.task.columns)
        targets = ["rlworkbench"] if why_not else TARGETS
        folder = default_folder("template")
        for target in targets:
            template.save(folder / f"{target}.yaml", target)
        html = notice(f"No export to TRL or verl: {why_not}.", bad=True) if why_not else ""
        html += table([{f"{t}.yaml": to_yaml(template, t) for t in targets}])._repr_html_()
        self._show_result(f"Template {side} is saved in {folder.absolute()}", html, [side])

    def _show_result(self, status: str, html: str, sides: Sequence[str]) -> None:
        """A result belongs to the set-up, and to the templates of `sides`, as they are now."""
        inputs = self._inputs()
        names = [*(f"template {side}" for side in sides), "the set-up"]
        self._made_with = {name: inputs[name] for name in names}
        self.status.value = notice(status)
        self.result.value = html
        self._mark_if_outdated()

    def _inputs(self) -> dict[str, Any]:
        drafts = {f"template {side}": editor.draft.now for side, editor in self.editors.items()}
        return drafts | {"the set-up": self.bench.recipe}

    def _mark_if_outdated(self) -> None:
        inputs = self._inputs()
        changed = [name for name, then in self._made_with.items() if then != inputs[name]]
        text = f"Out of date: {' and '.join(changed)} changed after this was made."
        self.outdated.value = notice(text, bad=True) if changed else ""
        self.result.layout.opacity = "0.4" if changed else "1"
