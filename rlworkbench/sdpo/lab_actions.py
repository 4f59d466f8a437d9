"""The reprompt lab's buttons: rank, search, train and export, and what each one shows."""

from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets as widgets

from rlworkbench.core.folders import default_folder
from rlworkbench.sdpo.bench import Bench
from rlworkbench.sdpo.editor import TemplateEditor
from rlworkbench.sdpo.ranking import Ranking, rank
from rlworkbench.sdpo.search import FOUND, START, TemplateSearch, search
from rlworkbench.sdpo.template_files import TARGETS, objection, to_yaml
from rlworkbench.training.run import Run
from rlworkbench.training.session import train
from rlworkbench.ui.jobs import Jobs, notice
from rlworkbench.ui.text import table

NUMBER = {"style": {"description_width": "initial"}, "layout": {"width": "135px"}}


class Actions(widgets.VBox):
    def __init__(
        self, bench: Callable[[], Bench], editors: Mapping[str, TemplateEditor], count: int
    ) -> None:
        self._bench, self._editors = bench, editors
        self.ranking: Ranking | None = None
        self.search: TemplateSearch | None = None
        self.run: Run | None = None
        self._shown_for: tuple[Bench, dict[str, Any]] | None = None
        self.count = widgets.IntText(count, description="Problems", **NUMBER)
        self.budget = widgets.IntText(12, description="Budget", tooltip="Templates", **NUMBER)
        self.chosen = widgets.Dropdown(options=list(editors), description="Chosen", **NUMBER)
        self.steps = widgets.IntText(description="Steps", **NUMBER)
        self.status, self.outdated = widgets.HTML().add_class("rlwb-status"), widgets.HTML()
        self.result = widgets.HTML().add_class("rlwb-result")
        self.jobs = Jobs(self.status)
        compare = [
            self.count,
            self.button("Rank A and B", "Sampling attempts...", self._rank),
            self.budget,
            self.button("Find a better template", "Sampling attempts...", self._search),
        ]
        use = [
            self.chosen,
            self.steps,
            self.button("Train", "Trying the untrained model...", self._train),
            self.button("Export", "Saving...", self._export),
        ]
        rows = [widgets.Box(row, layout={"flex_flow": "row wrap"}) for row in (compare, use)]
        self.jobs.controls += [*rows, *editors.values()]
        super().__init__([*rows, self.jobs, self.status, self.outdated, self.result])

    def button(self, label: str, doing: str, job: Callable[[], None]) -> widgets.Button:
        button = widgets.Button(description=label, layout={"width": "auto", "min_width": "90px"})
        button.on_click(lambda _: self.jobs.start(doing, job))
        return button

    def mark_if_outdated(self) -> None:
        """A result belongs to the model, the grading and the templates that it was made with."""
        changed = []
        if self._shown_for:
            bench, templates = self._shown_for
            changed = [f"template {s}" for s in templates if templates[s] != self._now(s)]
            if bench.recipe != self._bench().recipe:
                changed.append("the set-up")
        text = f"Out of date: {' and '.join(changed)} changed after this was made."
        self.outdated.value = notice(text, bad=True) if changed else ""
        self.result.layout.opacity = "0.4" if changed else "1"

    def _now(self, side: str) -> Any:
        return self._editors[side].draft.now

    def _show(self, said: str, html: str, *sides: str) -> None:
        self._shown_for = self._bench(), {side: self._now(side) for side in sides}
        self.status.value, self.result.value = notice(said), html
        self.mark_if_outdated()

    def _watch(self, name: str, done: int, total: int) -> None:
        self.jobs.report(f"Scoring {name} ({done + 1} of {total})...", done, total)

    def _rank(self) -> None:
        bench = self._bench()
        templates = {side: editor.template() for side, editor in self._editors.items()}
        with self.jobs.stopping_at_each_pass(bench.policy.model):
            self.ranking = rank(bench, templates, self.count.value, watch=self._watch)
        self._show(self.ranking.verdict(*templates), _ranking_html(self.ranking), *templates)

    def _search(self) -> None:
        """From the chosen template. What is found goes into the other editor."""
        bench, side = self._bench(), self.chosen.value
        start, sizes = self._editors[side].template(), (self.budget.value, self.count.value)
        with self.jobs.stopping_at_each_pass(bench.policy.model):
            self.search = found = search(bench, start, *sizes, watch=self._watch)
        said, other = found.ranking.verdict(FOUND, START), side
        if found.template == start:
            said = f"No template did better than {side} on the problems for choosing."
        else:
            other = next(name for name in self._editors if name != side)
            self._editors[other].load(found.template)
            said = f"On test problems: {said} The template that was found is now {other}."
            if found.ranking.beats(FOUND, START):
                self.chosen.value = other
        tried = notice(found.cost) + table(found.tried)._repr_html_()
        self._show(said, _ranking_html(found.ranking) + tried, side, other)

    def _train(self) -> None:
        side, steps = self.chosen.value, self.steps.value

        def show(metrics: dict[str, Any]) -> None:
            step, accuracy = metrics["step"], metrics["accuracy"]
            self.jobs.report(f"Step {step} of {steps}: accuracy {accuracy:.2f}.", step, steps)

        settings = {"template": self._editors[side].template(), "steps": steps}
        self.run = run = train(self._bench().recipe, callbacks=[show], progress=False, **settings)
        shown: dict[str, Any] = {"test problems": run.summary()["test_problems"]}
        for name in ("before", "after"):
            measured = run.info[f"heldout_{name}"] is not None
            shown[f"held-out accuracy {name}"] = (
                str(run.evaluation(name).interval) if measured else "–"
            )
        shown |= {"steps": run.steps, "learning rate": f"{run.recipe['learning_rate']:g}"}
        html = "".join(notice(warning, bad=True) for warning in run.warnings)
        html += table([shown])._repr_html_() + notice("With 95% intervals over the test problems.")
        self._show(f"Template {side}: {run.status}, in {run.folder}", html, side)

    def _export(self) -> None:
        side = self.chosen.value
        template = self._editors[side].template()
        why, folder = objection(template, self._bench().columns), default_folder("template")
        targets = TARGETS[:1] if why else TARGETS
        for target in targets:
            template.save(folder / f"{target}.yaml", target)
        html = table([{f"{t}.yaml": to_yaml(template, t) for t in targets}])._repr_html_()
        if why:
            html = notice(f"No export to TRL or verl: {why}.", bad=True) + html
        self._show(f"Template {side} is saved in {folder.absolute()}", html, side)


def _ranking_html(ranking: Ranking) -> str:
    warnings = "".join(notice(warning, bad=True) for warning in ranking.warnings)
    return warnings + table(ranking.table())._repr_html_() + notice(ranking.note)
