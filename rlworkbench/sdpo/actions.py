"""The lab's pages that rank, search, train and export. Each keeps its own result."""

from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ipywidgets as widgets

from rlworkbench.core.store import default_folder
from rlworkbench.sdpo import views
from rlworkbench.sdpo.editing import SIDES
from rlworkbench.sdpo.editor import WHOLE_LABEL, button
from rlworkbench.sdpo.formats import TARGETS
from rlworkbench.sdpo.presets import to_yaml
from rlworkbench.sdpo.ranking import rank
from rlworkbench.sdpo.search import FOLDER_NAME, Search
from rlworkbench.training.session import train
from rlworkbench.ui.jobs import Status, notice
from rlworkbench.ui.text import panel, table

if TYPE_CHECKING:
    from rlworkbench.sdpo.lab import RepromptLab


def _number(value: int, label: str) -> widgets.IntText:
    width = f"{80 + 7 * len(label)}px"
    return widgets.IntText(value, description=label, style=WHOLE_LABEL, layout={"width": width})


class Page(widgets.VBox):
    """What it does, its controls and its button, then that button's progress and its result."""

    def __init__(
        self, lab: "RepromptLab", about: str, controls: Sequence[widgets.Widget], label: str
    ) -> None:
        self.lab, self.status = lab, Status(lab.jobs)
        self.result: Any = None
        self.outdated, self.shown = widgets.HTML(), widgets.HTML()
        self._made_with: dict[str, Any] = {}
        self.go = button(label, self._start).add_class("rlwb-go")
        lab.jobs.controls += [*controls, self.go]
        self.row = widgets.HBox([*controls, self.go], layout={"flex_flow": "row wrap"})
        text = widgets.HTML(f"<p>{about}</p>")
        super().__init__([text, self.row, self.status, self.outdated, self.shown])

    def work(self) -> tuple[Any, str]:
        """The result, and its HTML."""
        raise NotImplementedError

    def sides(self) -> Sequence[str]:
        """The templates that it uses."""
        return [self.lab.chosen.value]

    def _start(self) -> None:
        self.lab.jobs.start(self.status, "Starting...", self._run)

    def _run(self) -> None:
        inputs = self._inputs()
        names = [*(f"template {side}" for side in self.sides()), "the set-up"]
        self.result, self.shown.value = self.work()
        self._made_with = {name: inputs[name] for name in names}
        self.status.say("")
        self.mark_if_outdated()

    def _inputs(self) -> dict[str, Any]:
        editors = self.lab.edit.editors
        drafts = {f"template {side}": editor.draft.now for side, editor in editors.items()}
        return drafts | {"the set-up": self.lab.bench.recipe}

    def mark_if_outdated(self) -> None:
        inputs = self._inputs()
        changed = [name for name, then in self._made_with.items() if then != inputs[name]]
        text = f"Out of date: {' and '.join(changed)} changed after this was made."
        self.outdated.value = notice(text, bad=True) if changed else ""

    def _watch(self, name: str, done: int, total: int) -> None:
        self.lab.jobs.report(f"Scoring {name} ({done + 1} of {total})...", done, total)


class RankPage(Page):
    def __init__(self, lab: "RepromptLab", count: int) -> None:
        self.count = _number(count, "Problems to use")
        about = (
            "Each teacher answers problems that the model has failed. A good one is right more "
            "often than the model with no reprompt, and than controls whose help is spoiled."
        )
        super().__init__(lab, about, [self.count], "Rank A and B")

    def sides(self) -> Sequence[str]:
        return SIDES

    def work(self) -> tuple[Any, str]:
        lab = self.lab
        templates = {side: lab.template(side) for side in SIDES}
        labels = {side: editor.start.value for side, editor in lab.edit.editors.items()}
        with lab.bench.model.working(lab.jobs.end_if_stopped):
            ranking = rank(lab.bench, templates, self.count.value, watch=self._watch)
        controls = f"The controls follow A. {ranking.against_controls(SIDES[0])}"
        verdict = views.verdict_html(ranking.summary(), ranking.verdict(*SIDES), controls)
        return ranking, verdict + views.ranking_html(ranking, labels)


class SearchPage(Page):
    def __init__(self, lab: "RepromptLab", count: int) -> None:
        self.count, self.budget = _number(count, "Problems to use"), _number(12, "Candidates")
        self.proposer = widgets.Text(
            description="Model that proposes wordings",
            placeholder="the same one, or MODEL@URL",
            style=WHOLE_LABEL,
            layout={"width": "440px"},
        )
        about = (
            "From the chosen template, it tries the other one, other shapes, other feedback and "
            "new wordings. The best is then tested on problems that did not choose it. A search "
            "that is stopped goes on from where it was."
        )
        controls = [lab.chosen, self.count, self.budget, self.proposer]
        super().__init__(lab, about, controls, "Find a better template")
        self._stored: tuple[dict[str, Any], Path] | None = None
        self._other = SIDES[1]
        self.take = button("", self._take, display="none").add_class("rlwb-go")
        self.row.children += (self.take,)
        lab.jobs.controls.append(self.take)

    def work(self) -> tuple[Any, str]:
        lab = self.lab
        (other,) = set(SIDES) - {lab.chosen.value}
        own, proposer = {other: lab.template(other)}, self.proposer.value.strip() or None
        search = Search(lab.bench, lab.template(), self.count.value, own=own, proposer=proposer)
        if not self._stored or self._stored[0] != search.definition:
            self._stored = search.definition, default_folder(FOLDER_NAME)
        with lab.bench.model.working(lab.jobs.end_if_stopped):
            result = search.run(self.budget.value, self._stored[1], resume=True, watch=self._watch)
        self._other = other
        self.take.description = f"Use what was found as {other}"
        self.take.layout.display = "block" if result.found else "none"
        return result, views.search_html(result)

    def _take(self) -> None:
        """Undo brings the other template back."""
        if self.result and self.result.found:
            self.lab.edit.editors[self._other].load(self.result.template)
            self.lab.chosen.value, self.lab.page.value = self._other, "Edit"
            if self.result.feedback:
                self.lab.choose({"feedback": self.result.feedback})


class TrainPage(Page):
    def __init__(self, lab: "RepromptLab") -> None:
        self.steps = _number(lab.bench.recipe.steps, "Steps")
        about = (
            "Train the model towards the chosen template's teacher (SDPO). It is tested before and "
            "after, with no help, on problems that it never trains on. Stop keeps the run so far."
        )
        super().__init__(lab, about, [lab.chosen, self.steps], "Start training")

    def work(self) -> tuple[Any, str]:
        lab, side, steps = self.lab, self.lab.chosen.value, self.steps.value

        def report(metrics: dict[str, Any]) -> None:
            step, accuracy = metrics["step"], metrics["accuracy"] or 0
            doing = f"Step {step} of {steps}: {accuracy:.0%} of its attempts were right."
            lab.jobs.report(doing + " Testing the trained model..." * (step == steps), step, steps)

        self.status.say("Testing the untrained model...")
        settings = {"template": lab.template(), "steps": steps, "progress": False}
        with lab.bench.model.lock:  # or an edit would bring the lab's model back to a full GPU
            run = train(lab.bench.recipe, callbacks=[report], **settings)
        verdict = views.verdict_html(views.run_verdict(run), f"Template {side}, in {run.folder}.")
        return run, verdict + views.run_html(run)


class ExportPage(Page):
    def __init__(self, lab: "RepromptLab") -> None:
        about = (
            "Save the chosen template. One that is a single message, with no {response} or column, "
            "is saved for the trainers TRL and verl too."
        )
        super().__init__(lab, about, [lab.chosen], "Save the template")

    def work(self) -> tuple[Any, str]:
        side, template = self.lab.chosen.value, self.lab.template()
        why_not = template.why_not_exportable(self.lab.bench.task.columns)
        targets = ["rlworkbench"] if why_not else TARGETS
        files = {f"{target}.yaml": to_yaml(template, target) for target in targets}
        folder = self.result
        if not folder or files != {f.name: f.read_text("utf-8") for f in folder.glob("*.yaml")}:
            folder = default_folder("template").absolute()
            for target in targets:
                template.save(folder / f"{target}.yaml", target)
        html = views.verdict_html(f"Template {side} is saved in {folder}.", "To use it:")
        call = f"rw.train(recipe, template={str(folder)!r})"
        html += panel(escape(call))
        if why_not:
            html += notice(f"There is no file for TRL or verl: {why_not}.")
        return folder, html + table([files])._repr_html_()
