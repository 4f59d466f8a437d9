"""A control for one text, or for a conversation, turn by turn."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import traitlets

from rlworkbench.core.errors import UserError
from rlworkbench.sdpo.drafts import Draft, Settings
from rlworkbench.sdpo.template import PLACEHOLDERS, TRUNCATIONS, RepromptTemplate
from rlworkbench.sdpo.template_files import PRESETS, find_template
from rlworkbench.tasks.chats import MAX_TURNS, ROLES
from rlworkbench.ui.jobs import notice

_SMALL = {"width": "32px", "padding": "0", "flex": "0 0 auto"}


class TurnsEditor(widgets.VBox):
    """`value` is text, or a list of {"role", "content"}."""

    value = traitlets.Any("")

    def __init__(self, roles: Sequence[str], rows: int = 4) -> None:
        self._roles, self._typing = roles, False
        self._text = widgets.Textarea(rows=rows, layout={"width": "98%"})
        self._text.observe(lambda change: self._typed(change["new"]), "value")
        self._turns: list[widgets.HBox] = []  # made when first needed, and then reused
        self._shape = widgets.Button(layout={"width": "auto"})
        self._shape.on_click(lambda _: self._reshape())
        self._add = widgets.Button(description="Add a turn", layout={"width": "auto"})
        self._add.on_click(lambda _: self._add_turn())
        self._buttons = widgets.HBox()
        super().__init__()
        self._show()

    @traitlets.observe("value")
    def _show(self, _: Any = None) -> None:
        if self._typing:  # the controls show it already, and the typist may be further on
            return
        self._typing = True
        if isinstance(self.value, str):
            self._text.value, self._shape.description = self.value, "Edit as turns"
            shown, self._buttons.children = [self._text], [self._shape]
        else:
            self._turns += map(self._turn_row, range(len(self._turns), len(self.value)))
            shown = self._turns[: len(self.value)]
            for row, turn in zip(shown, self.value, strict=True):
                role, content, *_ = row.children
                role.value, content.value = turn["role"], turn["content"]
                content.rows = min(6, turn["content"].count("\n") + 1)
            self._shape.description = "Join into one message"
            self._buttons.children = [self._add, self._shape]
        self.children, self._typing = [*shown, self._buttons], False

    def _turn_row(self, number: int) -> widgets.HBox:
        role = widgets.Dropdown(options=self._roles, layout={"width": "100px", "flex": "0 0 auto"})
        content = widgets.Textarea(layout={"flex": "1", "min_width": "0"})
        up = widgets.Button(description="↑", tooltip="Move this turn up", layout=_SMALL)
        remove = widgets.Button(description="✕", tooltip="Remove this turn", layout=_SMALL)
        role.observe(partial(self._typed_in_turn, number, "role"), "value")
        content.observe(partial(self._typed_in_turn, number, "content"), "value")
        up.on_click(lambda _: self._move_up(number))
        remove.on_click(lambda _: self._remove(number))
        return widgets.HBox([role, content, up, remove])

    def _listed(self) -> list[dict[str, str]]:
        if isinstance(self.value, str):
            return [{"role": "user", "content": self.value}]
        return list(self.value)

    def _typed(self, value: Any) -> None:
        if not self._typing:
            self._typing = True
            try:
                self.value = value
            finally:
                self._typing = False

    def _typed_in_turn(self, number: int, key: str, change: dict[str, Any]) -> None:
        turns = self._listed()
        if number < len(turns):
            turns[number] = turns[number] | {key: change["new"]}
            self._typed(turns)

    def _reshape(self) -> None:
        joined = "\n\n".join(turn["content"] for turn in self._listed())
        self.value = self._listed() if isinstance(self.value, str) else joined

    def _add_turn(self) -> None:
        """Before the last one, which the teacher answers, and from the other speaker."""
        *earlier, last = self._listed()
        role = "assistant" if earlier and earlier[-1]["role"] == "user" else "user"
        if len(earlier) + 1 < MAX_TURNS:
            self.value = [*earlier, {"role": role, "content": ""}, last]

    def _move_up(self, number: int) -> None:
        turns = self._listed()
        if 0 < number < len(turns):
            turns.insert(number - 1, turns.pop(number))
            self.value = turns

    def _remove(self, number: int) -> None:
        turns = self._listed()
        if len(turns) > 1:
            self.value = turns[:number] + turns[number + 1 :]


YOURS = "yours"
_WIDE = {"width": "98%"}
_LABEL = {"description_width": "initial"}


class TemplateEditor(widgets.VBox):
    """`fields` holds one control for each of the template's settings, under its name."""

    def __init__(
        self, name: str, template: RepromptTemplate, changed: Callable[[], None], path: Path
    ) -> None:
        self._changed, self._loading = changed, False
        start = _settings(template)
        self.draft = Draft(path, start)
        self.fields = {key: _control(key, value) for key, value in start.items()}
        for key, control in self.fields.items():
            control.add_class(f"rlwb-{name}-{key}")
            control.observe(lambda _, key=key: self._edited(key), "value")
        self.start = widgets.Dropdown(description=f"Template {name}", style=_LABEL)
        self.start.observe(self._chose, "value")
        self.undo = widgets.Button(description="Undo", layout={"width": "70px"})
        self.undo.on_click(self._undo)
        self.file = widgets.Text(placeholder="a saved template's file or folder", layout=_WIDE)
        opener = widgets.Button(description="Open", layout={"width": "70px", "flex": "0 0 auto"})
        opener.on_click(self._open)
        self.note = widgets.HTML()
        texts = []
        for key, names in PLACEHOLDERS.items():
            label = f"{key}: " + " ".join(f"{{{placeholder}}}" for placeholder in names)
            texts += [widgets.Label(label), self.fields[key]]
        rest = widgets.VBox([c for key, c in self.fields.items() if key not in PLACEHOLDERS])
        top = [widgets.HBox([self.start, self.undo]), widgets.HBox([self.file, opener]), self.note]
        folded = widgets.Accordion([rest], selected_index=None)
        folded.set_title(0, "Settings")  # ipywidgets 7 has no `titles`
        super().__init__([*top, *texts, folded])
        self.add_class(f"rlwb-{name}-editor")
        self._show()
        if self.draft.restored:
            others = " Undo gives those from another lab." if self.draft.others else ""
            self.note.value = notice(f"Your edits from last time are restored.{others}")

    def template(self) -> RepromptTemplate:
        return RepromptTemplate(**{key: control.value for key, control in self.fields.items()})

    def load(self, template: RepromptTemplate) -> None:
        self._load(_settings(template))

    def _load(self, settings: Settings) -> None:
        self.draft.change(settings)
        self._show()
        self._changed()

    def _edited(self, key: str) -> None:
        if not self._loading:
            old, new = self.draft.now[key], self.fields[key].value
            # Adding, removing or joining turns is a step of Undo by itself.
            reshaped = type(old) is not type(new) or (
                isinstance(new, list) and len(old) != len(new)
            )
            self.draft.change({key: new}, typed_in="" if reshaped else key)
            self._show(fields=False)
            self._changed()

    def _chose(self, change: dict[str, Any]) -> None:
        if not self._loading:
            self._load(self._choices()[change["new"]])

    def _undo(self, _: object) -> None:
        self.draft.undo()
        self._show()
        self._changed()

    def _open(self, _: object) -> None:
        try:
            if not (name := self.file.value.strip().strip("\"'")):
                raise UserError("Type the path of a template's file, or of an exported folder.")
            self.load(find_template(name))
        except UserError as error:
            self.note.value = notice(str(error), bad=True)

    def _choices(self) -> dict[str, Settings]:
        """The presets, after the latest template that was none of them."""
        presets = {name: _settings(preset) for name, preset in PRESETS.items()}
        own = [s for s in (*self.draft.earlier, self.draft.now) if s not in presets.values()]
        return {YOURS: own[-1], **presets} if own else presets

    def _show(self, fields: bool = True) -> None:
        now, choices, self._loading = self.draft.now, self._choices(), True
        try:
            for key, control in self.fields.items() if fields else ():
                control.value = now[key]
            self.start.options = list(choices)
            self.start.value = next(name for name, settings in choices.items() if settings == now)
        finally:
            self._loading = False
        self.note.value = notice(self.draft.trouble, bad=True) if self.draft.trouble else ""


def _settings(template: RepromptTemplate) -> Settings:
    """As JSON holds them."""
    return {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(template).items()}


def _control(key: str, value: object) -> widgets.Widget:
    if key == "reprompt_template":
        return TurnsEditor(ROLES)
    if key in PLACEHOLDERS:
        return widgets.Textarea(rows=4, layout=_WIDE)
    if isinstance(value, bool):
        return widgets.Checkbox(description=key, indent=False, layout=_WIDE)
    if isinstance(value, str):
        return widgets.Dropdown(options=TRUNCATIONS, description=key, style=_LABEL)
    kind = widgets.IntText if isinstance(value, int) else widgets.FloatText
    return kind(description=key, style=_LABEL)
