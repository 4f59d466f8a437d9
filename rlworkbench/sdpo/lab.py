"""The reprompt lab: its pages, and the model and the problems that they share."""

import re
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from rlworkbench import pocket
from rlworkbench.core.errors import UserError
from rlworkbench.core.server import is_served
from rlworkbench.core.store import fingerprint, runs_folder
from rlworkbench.recipe import Recipe
from rlworkbench.sdpo.actions import ExportPage, RankPage, SearchPage, TrainPage
from rlworkbench.sdpo.bench import Bench, Problems, lab_recipe
from rlworkbench.sdpo.drafts import Draft
from rlworkbench.sdpo.editing import SIDES, EditPage
from rlworkbench.sdpo.editor import WHOLE_LABEL, button
from rlworkbench.sdpo.presets import PRESETS, TemplateLike, find_template, settings_beside
from rlworkbench.sdpo.ranking import Ranking
from rlworkbench.sdpo.search import TemplateSearch
from rlworkbench.sdpo.template import RepromptTemplate
from rlworkbench.training.recipe_files import RecipeLike
from rlworkbench.training.run import Run
from rlworkbench.ui.jobs import Jobs, Status, notice

MODELS = [*(f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M")), "pocket"]
VERIFIERS = {
    "has the right maths, or marked answer (answer)": "answer",
    "says the answer, in a sentence (phrase)": "phrase",
    "is the answer, and no more (exact)": "exact",
    "has the same JSON value (json)": "json",
    "fits the row's JSON Schema (json_schema)": "json_schema",
}
FEEDBACK = {
    "similar training problems, with their gold answers (examples)": "examples",
    "which step or answer is wrong (maths)": "maths",
    "the verifier's own words, which may reveal the answer (evidence)": "evidence",
    "nothing (none)": "none",
}
_LABELLED = {"style": {"description_width": "150px"}, "layout": {"width": "640px"}}


def reprompt_lab(
    model: str | PathLike[str] | None = None,
    problems: Problems | None = None,
    template: TemplateLike | None = None,
    other: TemplateLike | None = None,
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
    if (model, problems, recipe, settings.get("data")) == (None, None, None, None):
        problems = "commands"  # on SmolLM2, to which wording matters
    settings = settings_beside(template) | settings
    first = lab_recipe(recipe, model, problems, **settings)
    named = {*settings, *(["model"] if model else [])}
    settings.pop("data", None)

    def recipe_for(model: str = first.model, **chosen: Any) -> Recipe:
        """Another model gets the settings that suit it, and the same problems."""
        base = first if model == first.model else lab_recipe(recipe, model, first.data, **settings)
        return lab_recipe(base, **chosen)

    a = find_template(template or first.template)
    b = find_template(other or ("retry-dialogue" if a == PRESETS["default"] else "default"))
    if drafts is None:
        listed = problems is not None and not isinstance(problems, str | PathLike)
        stem = re.sub(r"[^\w-]+", "-", Path(first.data).stem)[:40]
        starts = [asdict(a), asdict(b if other else PRESETS["feedback-only"])]  # as in format 1
        key = fingerprint([problems if listed else first.data, starts])
        drafts = runs_folder() / "drafts" / f"{stem}-{key}"
    return RepromptLab(recipe_for, named, [a, b], count, Path(drafts).expanduser())


def _offered(saved: Any) -> dict[str, Any]:
    """Only what the controls can choose. A folder of drafts may be anyone's, and name any code."""
    saved = saved if isinstance(saved, dict) else {}
    choices: dict[str, Any] = {"verifier": VERIFIERS.values(), "feedback": FEEDBACK.values()}
    chosen = {name: saved[name] for name in choices if saved.get(name) in choices[name]}
    for name, kind in (("max_completion_length", int), ("model", str)):
        if isinstance(saved.get(name), kind):
            chosen[name] = saved[name]
    return chosen


class RepromptLab(widgets.VBox):
    """The widget that `reprompt_lab` makes. What the call `named` wins over a saved set-up."""

    def __init__(
        self,
        recipe_for: Callable[..., Recipe],
        named: set[str],
        templates: list[RepromptTemplate],
        count: int,
        drafts: Path,
    ) -> None:
        self.drafts = drafts.absolute()
        self.jobs = Jobs()
        self._recipe_for = recipe_for
        self._saved = Draft(self.drafts / "set-up.json", {"chosen": {}})
        self._in_use = widgets.HTML()
        self.set_up = self._set_up_page()
        self._open(named)
        self.chosen = widgets.Dropdown(
            options=SIDES, description="Template", style=WHOLE_LABEL, layout={"width": "130px"}
        )
        self.edit = EditPage(self.bench, templates, self.drafts, self.jobs, self._mark_outdated)
        self.actions = {
            "Rank": RankPage(self, count),
            "Search": SearchPage(self, count),
            "Train": TrainPage(self),
            "Export": ExportPage(self),
        }
        self._pages = {"Edit": self.edit, **self.actions, "Set-up": self.set_up}
        self.page = widgets.ToggleButtons(options=self._pages.keys()).add_class("rlwb-pages")
        self.page.observe(lambda _: self._turn_page(), "value")
        style = Path(__file__).with_name("lab.css").read_text(encoding="utf-8")
        title = widgets.HTML(f"<style>{style}</style><h2>Reprompt lab</h2>")
        super().__init__([widgets.HBox([title, self.page]), *self._pages.values()])
        self.add_class("rlwb-lab")
        self._turn_page()
        self._show_set_up()

    def template(self, side: str | None = None) -> RepromptTemplate:
        """The template in editor "A" or "B": by default, the chosen one."""
        return self.edit.editors[side or self.chosen.value].template()

    def wait(self) -> None:
        """Buttons and heat maps work in the background. This returns once they are done."""
        self.jobs.wait()
        self.edit.drawing.wait()

    @property
    def ranking(self) -> Ranking | None:
        """The last result of *Rank*."""
        return self._result_of("Rank")

    @property
    def search(self) -> TemplateSearch | None:
        """The last result of *Search*."""
        return self._result_of("Search")

    @property
    def run(self) -> Run | None:
        """The last result of *Train*."""
        return self._result_of("Train")

    def _result_of(self, page: str) -> Any:
        self.jobs.wait()
        return self.actions[page].result

    def _turn_page(self) -> None:
        for name, page in self._pages.items():
            page.layout.display = "flex" if name == self.page.value else "none"

    def _mark_outdated(self) -> None:
        for page in getattr(self, "actions", {}).values():
            page.mark_if_outdated()

    # The set-up: the model, and how it is graded

    def _set_up_page(self) -> widgets.VBox:
        self.model = widgets.Combobox(
            options=MODELS, description="Model", continuous_update=False, **_LABELLED
        )
        self.verifier = widgets.Dropdown(description="A reply is right if it", **_LABELLED)
        self.feedback = widgets.Dropdown(description="A failure is told", **_LABELLED)
        self.tokens = widgets.IntText(description="Most tokens in a reply", **_LABELLED)
        self.status = Status(self.jobs)
        self._quiet = False
        controls = {
            "verifier": self.verifier,
            "feedback": self.feedback,
            "max_completion_length": self.tokens,
        }
        for name, control in controls.items():
            control.observe(lambda change, name=name: self.choose({name: change["new"]}), "value")
        load = button("Load model", lambda: self.choose({"model": self.model.value.strip()}))
        self.jobs.controls += [self.model, load, *controls.values()]
        hint = "A model is a hub id, a folder, or MODEL@URL on a server. The problems stay."
        rows = [widgets.HBox([self.model, load]), self.status, *controls.values(), self._in_use]
        return widgets.VBox([widgets.HTML(f"<p>{hint}</p>"), *rows])

    def _open(self, named: set[str]) -> None:
        saved = _offered(self._saved.now["chosen"])
        self._chosen = {name: value for name, value in saved.items() if name not in named}
        if is_served(self._chosen.get("model")):  # the problems go to no server unasked
            self.model.value = self._chosen.pop("model")
            self.status.say("To use that server again, press Load model.")
        try:
            self.bench = Bench(self._recipe_for(**self._chosen))
        except UserError as error:
            if not self._chosen:
                raise
            self._chosen = {}
            self.bench = Bench(self._recipe_for())
            self.status.say(f"The set-up from last time no longer works. {error}", bad=True)
        self.model.value = self.model.value or self.bench.recipe.model

    def choose(self, changes: Mapping[str, Any]) -> None:
        """Change the set-up. An empty value is the one that the lab was opened with."""
        if not self._quiet:
            chosen = {name: v for name, v in (self._chosen | dict(changes)).items() if v != ""}
            self.jobs.start(self.status, "Setting up...", partial(self._use, chosen))

    def _use(self, chosen: dict[str, Any]) -> None:
        """A set-up that cannot sample must not replace one that can."""
        try:
            recipe, old = self._recipe_for(**chosen), self.bench
            if recipe != old.recipe:
                bench = Bench(recipe, old if recipe.model == old.recipe.model else None)
                self.edit.use(bench)
                self.bench = bench
            self._chosen = chosen
            self._saved.change({"chosen": chosen})
            self.status.say("")
        finally:
            self._show_set_up()

    def _show_set_up(self) -> None:
        bench, opened = self.bench, self._recipe_for()
        self._quiet = True
        for name, choices, in_use in (
            ("verifier", VERIFIERS, bench.verifier),
            ("feedback", FEEDBACK, bench.feedback.name),
        ):
            own = getattr(opened, name) if name in self._chosen else in_use
            own = getattr(own, "__name__", own)
            label = "passes the task's own check" if name == "verifier" else "the task's feedback"
            control = getattr(self, name)
            control.options = {f"{label} ({own})" if own else label: "", **choices}
            control.value = self._chosen.get(name, "")
        self.tokens.value = bench.recipe.max_completion_length
        self._quiet = False
        names = " ".join(f"{{column.{name}}}" for name in bench.task.columns[:12])
        text = f"In use: {bench.recipe.model}, on {bench.recipe.data}."
        if bench.recipe.model in pocket.NAMES:
            text += " It responds to what a reprompt contains, not to its wording."
        text += f" Templates may also use {names}. Edits are saved in {self.drafts}"
        self._in_use.value = notice(text)
        self.edit.introduce(restored=[name.replace("_", " ") for name in self._chosen])
        self._mark_outdated()
