"""The forced choice: its figure, and an explorer in which the reader writes the evidence."""

from functools import partial
from statistics import fmean
from typing import Any

import ipywidgets as widgets
import plotly.graph_objects as go

from rlworkbench.core.errors import UserError
from rlworkbench.r2po.choice import BAD_POLICY, EVIDENCE, Choices, case_evidence
from rlworkbench.r2po.choosing import Chooser
from rlworkbench.r2po.settings import ChoiceSettings
from rlworkbench.ui.figures import estimates
from rlworkbench.ui.jobs import Jobs, Latest, notice

_LABEL = {"description_width": "initial"}


def choice_figure(found: Choices, title: str, *conditions: str) -> go.Figure:
    """Each condition under the list of what it shows."""
    rows = {_label(name): found.interval(name) for name in conditions or found.conditions}
    x, grey = "chance of changing the policy, with its 95% interval", [_label(BAD_POLICY)]
    return estimates(rows, title, x, "evidence", found.label, grey).update_xaxes(range=[0, 1.02])


def _label(condition: str) -> str:
    return "control: a bad policy" if condition == BAD_POLICY else ", ".join(EVIDENCE[condition])


def choice_explorer(recorded: Choices, llm: str = "") -> "ChoiceExplorer":
    """`recorded` was made with the default settings. No model is loaded until Load is pressed."""
    return ChoiceExplorer(recorded, llm)


class ChoiceExplorer(widgets.VBox):
    def __init__(self, recorded: Choices, llm: str) -> None:
        recorded = recorded.in_full
        self._recorded, self._worker = recorded, Latest()
        self._how = ChoiceSettings.checked(environment=recorded.environment)
        self._chooser: Chooser | None = None
        self._name = ""
        last = int(recorded.cases["case"].max())
        self.policy = widgets.IntSlider(max=last, description="policy", continuous_update=False)
        options = {_label(name): name for name in recorded.conditions}
        self.condition = widgets.Dropdown(options=options, value="worst", description="start from")
        self.evidence = widgets.Textarea(rows=9, layout={"width": "98%"}).add_class("rlwb-evidence")
        self.chance = widgets.FloatProgress(max=1, description="chance of changing", style=_LABEL)
        self.said, status = widgets.HTML().add_class("rlwb-chance"), widgets.HTML()
        self.model = widgets.Combobox(
            llm, options=[recorded.answered_by], placeholder="a local model", description="model"
        )
        load, self._jobs = widgets.Button(description="Load"), Jobs(status)
        load.on_click(lambda _: self._jobs.start("Loading the model...", self._load))
        self._jobs.controls += [self.model, load]
        for control in (self.policy, self.condition):
            control.observe(self._start_again, "value")
        self.evidence.observe(self._ask, "value")
        rows = [widgets.HBox([self.policy, self.condition]), self.evidence, self.chance, self.said]
        super().__init__([*rows, widgets.HBox([self.model, load]), status])
        self._start_again()

    def wait(self) -> None:
        self._jobs.wait()
        self._worker.wait()

    def _real_evidence(self) -> str:
        return case_evidence(self._how, self.policy.value)[self.condition.value]

    def _start_again(self, _: Any = None) -> None:
        self.evidence.value = self._real_evidence()

    def _load(self) -> None:
        self._chooser = Chooser(self.model.value, self._how)
        self._name, self._jobs.status.value = self.model.value, ""
        self._ask()

    def _ask(self, _: Any = None) -> None:
        text, recorded = self.evidence.value, self._recorded
        if self._chooser:
            self.said.value = notice(f"{self._name} is reading...")
            self._worker.submit(partial(self._read, self._chooser, text))
        elif text == self._real_evidence():
            chance = float(recorded.values(self.condition.value)[self.policy.value])
            self._show(chance, f"{recorded.answered_by}, recorded")
        else:
            self.chance.value = 0
            self.said.value = notice("To try your own evidence, name a model below and press Load.")

    def _read(self, chooser: Chooser, text: str) -> None:
        try:
            chance = fmean(row["change"] for row in chooser.chances({"typed": text}))
        except UserError as error:
            self.said.value = notice(str(error), bad=True)
            return
        if not self._worker.superseded:
            self._show(chance, f"{self._name}, just now")

    def _show(self, chance: float, source: str) -> None:
        self.chance.value, self.said.value = chance, notice(f"{chance:.2f} ({source})")
