"""The controls for one reprompt template."""

from collections.abc import Callable
from dataclasses import asdict

import ipywidgets as widgets

from rlworkbench.reprompt import PRESETS, RepromptTemplate
from rlworkbench.reprompt.placeholders import PLACEHOLDERS
from rlworkbench.reprompt.template import TRUNCATIONS

_WIDE = {"width": "98%"}
_LABEL = {"description_width": "initial"}


class TemplateEditor(widgets.VBox):
    """`fields` holds one control for each of the template's settings, under its name."""

    def __init__(self, name: str, template: RepromptTemplate, changed: Callable[[], None]) -> None:
        self._changed, self._loading = changed, False
        self.fields = {key: _control(key, value) for key, value in asdict(template).items()}
        starts = PRESETS if template in PRESETS.values() else {"yours": template, **PRESETS}
        self.start = widgets.Dropdown(
            options=list(starts.items()),
            value=template,
            description=f"Template {name} starts from",
            style=_LABEL,
        )
        self.start.observe(lambda change: self.load(change["new"]), "value")
        for key, control in self.fields.items():
            control.add_class(f"rlwb-{name}-{key}")
            control.observe(self._edited, "value")
        texts = []
        for key, names in PLACEHOLDERS.items():
            label = f"{key}: " + " ".join(f"{{{placeholder}}}" for placeholder in names)
            texts += [widgets.Label(label), self.fields[key]]
        rest = widgets.VBox([c for key, c in self.fields.items() if key not in PLACEHOLDERS])
        super().__init__([self.start, *texts, widgets.Accordion([rest], titles=["Settings"])])

    def _edited(self, _: object) -> None:
        if not self._loading:
            self._changed()

    def template(self) -> RepromptTemplate:
        return RepromptTemplate(**{key: control.value for key, control in self.fields.items()})

    def load(self, template: RepromptTemplate) -> None:
        self._loading = True
        for key, value in asdict(template).items():
            self.fields[key].value = value
        self._loading = False
        self._changed()


def _control(key: str, value: object) -> widgets.Widget:
    if key in PLACEHOLDERS:
        return widgets.Textarea(value, rows=4, layout=_WIDE)
    if isinstance(value, bool):
        return widgets.Checkbox(value, description=key, indent=False, layout=_WIDE)
    if isinstance(value, str):
        return widgets.Dropdown(options=TRUNCATIONS, value=value, description=key, style=_LABEL)
    kind = widgets.IntText if isinstance(value, int) else widgets.FloatText
    return kind(value, description=key, style=_LABEL)
