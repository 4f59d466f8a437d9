"""The lab's controls for a template and for a conversation, and the drafts that they save."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, get_args

import ipywidgets as widgets
import traitlets
from filelock import FileLock
from pydantic import BaseModel, ValidationError

from rlworkbench.core import store
from rlworkbench.core.errors import UserError
from rlworkbench.sdpo.formats import PLACEHOLDERS
from rlworkbench.sdpo.presets import PRESETS, find_template
from rlworkbench.sdpo.template import RepromptTemplate, Truncation
from rlworkbench.tasks.chats import MAX_TURNS, ROLES
from rlworkbench.ui.jobs import notice

VERSION = 1  # of a draft
UNDO_STEPS = 100
PAUSE = 2.0  # seconds. Typing in one control with no such pause is one step of Undo
WHOLE_LABEL = {"description_width": "initial"}
WIDE = {"width": "98%"}
_SMALL = {"width": "32px", "padding": "0", "flex": "0 0 auto"}
Settings = dict[str, Any]


class _StoredDraft(BaseModel):
    now: Settings
    earlier: list[Settings]

    def upgraded(self, start: Settings) -> list[Settings]:
        """Every state, oldest first. A setting that is newer than the draft is as in `start`."""
        return [start | state for state in (*self.earlier, self.now)]


class Draft:
    """Some settings, perhaps half typed, and those before each change. Each is written at once.

    If another lab has written `A.json` meanwhile, this one goes on in a file beside it, such as
    `A-2.json`. The next lab opens the latest of them, with the others a step of Undo away.
    """

    def __init__(self, path: Path, start: Settings) -> None:
        self.path = self._first_path = path
        self.now = start
        self.earlier: list[Settings] = []
        self.trouble = ""
        self._typed_in, self._typed_at = "", 0.0  # the control that was changed last, and when
        self._on_disk: bytes | None = None  # as this lab last read or wrote it
        files = [*path.parent.glob(path.name), *path.parent.glob(f"{path.stem}-*.json")]
        latest_of_each = []
        for file in sorted(files, key=lambda file: file.stat().st_mtime_ns):
            try:
                content = file.read_bytes()
                stored = _StoredDraft.model_validate(store.read_json(file, VERSION))
            except (UserError, ValidationError):
                kept = file.replace(file.with_suffix(f".{time.time_ns()}.unread"))
                self.trouble = f"Saved edits could not be read. Their file is now {kept}."
                continue
            *self.earlier, self.now = stored.upgraded(start)
            self.path, self._on_disk = file, content
            latest_of_each.append(self.now)
        self.is_restored = bool(latest_of_each)
        self.from_other_labs = [s for s in latest_of_each if s not in (*self.earlier, self.now)]
        self.earlier += self.from_other_labs

    def change(self, settings: Settings, typed_in: str = "") -> None:
        """`typed_in` names the control, if the change is a keystroke."""
        if self.now | settings == self.now:
            return
        if not typed_in or typed_in != self._typed_in or time.monotonic() > self._typed_at + PAUSE:
            self.earlier = [*self.earlier, self.now][-UNDO_STEPS:]
        self.now = self.now | settings
        self._typed_in, self._typed_at = typed_in, time.monotonic()
        self._write()

    def undo(self) -> None:
        if self.earlier:
            self.now = self.earlier.pop()
            self._typed_in = ""
            self._write()

    def _write(self) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self.path.with_name(".lock")):
                number = 1
                while self.path.exists() and self.path.read_bytes() != self._on_disk:
                    number += 1
                    self.path = self._first_path.with_stem(f"{self._first_path.stem}-{number}")
                    self._on_disk = None
                store.write_json(self.path, VERSION, {"now": self.now, "earlier": self.earlier})
                self._on_disk = self.path.read_bytes()
            self.trouble = ""
        except OSError as error:
            self.trouble = f"Edits are not being saved in {self.path}: {error.strerror}."


def button(label: str, action: Callable[[], None], tooltip: str = "", **layout: str) -> Any:
    """A button that is as wide as its label, unless `layout` says otherwise."""
    made = widgets.Button(description=label, tooltip=tooltip, layout={"width": "auto"} | layout)
    made.on_click(lambda _: action())
    return made


class TurnsEditor(widgets.VBox):
    """A control for one text, or a conversation: `value` may be a list of {"role", "content"}."""

    value = traitlets.Any("")

    def __init__(self, roles: Sequence[str], rows: int = 4) -> None:
        self._roles = roles
        self._typing = False
        self._text = widgets.Textarea(rows=rows, layout=WIDE)
        self._text.observe(lambda change: self._typed(change["new"]), "value")
        self._turns: list[widgets.HBox] = []  # made when first needed, and then reused
        self._shape = button("", self._reshape)
        self._add = button("Add a turn", self._add_turn)
        self._buttons = widgets.HBox()
        super().__init__()
        self._show()

    @traitlets.observe("value")
    def _show(self, _: Any = None) -> None:
        if self._typing:  # the controls show it already, and the typist may be further on
            return
        self._typing = True
        if isinstance(self.value, str):
            self._text.value = self.value
            shown = [self._text]
            self._shape.description = "Edit as turns"
            self._buttons.children = [self._shape]
        else:
            self._turns += map(self._turn_row, range(len(self._turns), len(self.value)))
            shown = self._turns[: len(self.value)]
            for row, turn in zip(shown, self.value, strict=True):
                role, content, *_ = row.children
                role.value, content.value = turn["role"], turn["content"]
                content.rows = min(6, turn["content"].count("\n") + 1)
            self._shape.description = "Join into one message"
            self._buttons.children = [self._add, self._shape]
        self.children = [*shown, self._buttons]
        self._typing = False

    def _turn_row(self, number: int) -> widgets.HBox:
        role = widgets.Dropdown(options=self._roles, layout={"width": "100px", "flex": "0 0 auto"})
        content = widgets.Textarea(layout={"flex": "1", "min_width": "0"})
        up = button("↑", partial(self._move_up, number), "Move this turn up", **_SMALL)
        remove = button("✕", partial(self._remove, number), "Remove this turn", **_SMALL)
        role.observe(partial(self._typed_in_turn, number, "role"), "value")
        content.observe(partial(self._typed_in_turn, number, "content"), "value")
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


class TemplateEditor(widgets.VBox):
    """`fields` holds one control for each of the template's settings, under its name."""

    def __init__(
        self, name: str, template: RepromptTemplate, changed: Callable[[], None], path: Path
    ) -> None:
        self._changed = changed
        self._loading = False
        start = _settings(template)
        self.draft = Draft(path, start)
        self.fields = {key: _control(key, value) for key, value in start.items()}
        for key, control in self.fields.items():
            control.add_class(f"rlwb-{name}-{key}")
            control.observe(lambda _, key=key: self._edited(key), "value")
        self.start = widgets.Dropdown(description=f"Template {name}", style=WHOLE_LABEL)
        self.start.observe(self._chose, "value")
        undo = button("Undo", self._undo, width="70px")
        self.file = widgets.Text(placeholder="a saved template's file or folder", layout=WIDE)
        opener = button("Open", self._open, width="70px", flex="0 0 auto")
        self.note = widgets.HTML()
        texts = []
        for key, names in PLACEHOLDERS.items():
            label = f"{key}: " + " ".join(f"{{{placeholder}}}" for placeholder in names)
            texts += [widgets.Label(label), self.fields[key]]
        rest = widgets.VBox([c for key, c in self.fields.items() if key not in PLACEHOLDERS])
        top = [widgets.HBox([self.start, undo]), widgets.HBox([self.file, opener]), self.note]
        folded = widgets.Accordion([rest], selected_index=None)
        folded.set_title(0, "Settings")  # ipywidgets 7 has no `titles`
        super().__init__([*top, *texts, folded])
        self.add_class(f"rlwb-{name}-editor")
        self._show()
        if self.draft.is_restored:
            others = " Undo gives those from another lab." if self.draft.from_other_labs else ""
            self.note.value = notice(f"Your edits from last time are restored.{others}")

    def template(self) -> RepromptTemplate:
        """What the controls hold. It is a `UserError` while that is no valid template."""
        return RepromptTemplate(**{key: control.value for key, control in self.fields.items()})

    def load(self, template: RepromptTemplate) -> None:
        """Show another template, as one step of Undo."""
        self._load(_settings(template))

    def _load(self, settings: Settings) -> None:
        self.draft.change(settings)
        self._show()
        self._changed()

    def _edited(self, key: str) -> None:
        if self._loading:
            return
        old, new = self.draft.now[key], self.fields[key].value
        # Adding, removing or joining turns is a step of Undo by itself.
        reshaped = type(old) is not type(new) or (isinstance(new, list) and len(old) != len(new))
        self.draft.change({key: new}, typed_in="" if reshaped else key)
        self._show(fields=False)
        self._changed()

    def _chose(self, change: dict[str, Any]) -> None:
        if not self._loading:
            self._load(self._choices()[change["new"]])

    def _undo(self) -> None:
        self.draft.undo()
        self._show()
        self._changed()

    def _open(self) -> None:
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
        return {"yours": own[-1], **presets} if own else presets

    def _show(self, fields: bool = True) -> None:
        now, choices = self.draft.now, self._choices()
        self._loading = True
        try:
            if fields:
                for key, control in self.fields.items():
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
        return widgets.Textarea(rows=4, layout=WIDE)
    if isinstance(value, bool):
        return widgets.Checkbox(description=key, indent=False, layout=WIDE)
    if isinstance(value, str):
        return widgets.Dropdown(options=get_args(Truncation), description=key, style=WHOLE_LABEL)
    kind = widgets.IntText if isinstance(value, int) else widgets.FloatText
    return kind(description=key, style=WHOLE_LABEL)
