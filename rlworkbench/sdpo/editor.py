"""The lab's controls for a template and for a conversation."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import traitlets

from rlworkbench.core.errors import UserError
from rlworkbench.sdpo.drafts import Draft, Settings
from rlworkbench.sdpo.formats import PLACEHOLDERS
from rlworkbench.sdpo.presets import PRESETS, find_template
from rlworkbench.sdpo.template import RepromptTemplate
from rlworkbench.tasks.chats import MAX_TURNS, ROLES
from rlworkbench.ui.jobs import notice

WHOLE_LABEL = {"description_width": "initial"}
WIDE = {"width": "auto"}
_SMALL = {"width": "28px", "padding": "0", "flex": "0 0 auto"}
LABELS = {
    "reprompt_template": "the template",
    "solution_template": "How {solution} is worded",
    "feedback_template": "How {feedback} is worded",
    "success_reward_threshold": "Reward that makes a solution (1000: never)",
    "dont_reprompt_on_self_success": "Never show an attempt to itself as the solution",
    "remove_thinking_from_demonstration": "Leave the thinking out of a solution",
    "include_environment_feedback": "Show feedback",
    "environment_feedback_only_without_solution": "Show feedback only if there is no solution",
    "max_reprompt_len": "Most tokens that the teacher reads",
    "reprompt_truncation": "If the help is too long",
    "fill_response_and_columns": "Fill in {response} and the data's columns",
}
_TRUNCATIONS = {"cut its end": "right", "cut its start": "left", "stop with an error": "error"}


def button(label: str, action: Callable[[], None], tooltip: str = "", **layout: str) -> Any:
    """A button that is as wide as its label, unless `layout` says otherwise."""
    made = widgets.Button(description=label, tooltip=tooltip, layout={"width": "auto"} | layout)
    made.on_click(lambda _: action())
    return made


def folded(title: str, children: Sequence[widgets.Widget]) -> widgets.VBox:
    """Controls behind a button. An Accordion's header cannot be reached by keyboard."""
    inside = widgets.VBox(children, layout={"display": "none"})

    def toggle() -> None:
        is_open = inside.layout.display != "none"
        inside.layout.display = "none" if is_open else "flex"
        opener.description = f"{'▸' if is_open else '▾'} {title}"

    opener = button(f"▸ {title}", toggle).add_class("rlwb-fold")
    return widgets.VBox([opener, inside])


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
        self._scrolled = widgets.VBox().add_class("rlwb-turns")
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
            self._shape.description = "Make it a conversation"
            self._buttons.children = [self._shape]
        else:
            self._turns += map(self._turn_row, range(len(self._turns), len(self.value)))
            shown = self._turns[: len(self.value)]
            for row, turn in zip(shown, self.value, strict=True):
                role, content, *_ = row.children
                role.value, content.value = turn["role"], turn["content"]
                content.rows = min(4, turn["content"].count("\n") + 1 + len(turn["content"]) // 40)
            self._shape.description = "Make it one message"
            self._buttons.children = [self._add, self._shape]
        self._scrolled.children = shown
        self.children = [self._scrolled, self._buttons]
        self._typing = False

    def _turn_row(self, number: int) -> widgets.HBox:
        role = widgets.Dropdown(options=self._roles, layout={"width": "90px", "flex": "0 0 auto"})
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
    """`fields` has a control for each of the template's settings. All but one are in `more`."""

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
        self.start = widgets.Dropdown(
            description=f"Template {name}", style=WHOLE_LABEL, layout={"flex": "1"}
        ).add_class("rlwb-heading")
        self.start.observe(self._chose, "value")
        undo = button("Undo", self._undo, width="70px")
        self.note = widgets.HTML()
        main, *folded_away = self.fields  # the template itself, and its other settings
        super().__init__([widgets.HBox([self.start, undo]), self.fields[main], self.note])

        self.file = widgets.Text(
            placeholder="a saved template's file or folder",
            continuous_update=False,  # so that Enter opens it
            layout={"flex": "1"},
        )
        self.file.observe(lambda change: self._open() if change["new"] else None, "value")
        self.file_note = widgets.HTML()
        rest = []
        for key in folded_away:
            rest += [widgets.Label(LABELS[key])] if key in PLACEHOLDERS else []
            rest.append(self.fields[key])
        rest += [
            widgets.HBox([self.file, button("Open", self._open, width="70px")]),
            self.file_note,
        ]
        self.more = folded(f"More of {name}: wording of the help, rules, open a file", rest)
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
            self.file_note.value = notice(f"Opened {name}.")
        except UserError as error:
            self.file_note.value = notice(str(error), bad=True)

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
    labelled = {"description": LABELS[key], "style": WHOLE_LABEL, "layout": WIDE}
    if isinstance(value, bool):
        return widgets.Checkbox(indent=False, **labelled)
    if isinstance(value, str):
        return widgets.Dropdown(options=_TRUNCATIONS, **labelled)
    kind = widgets.IntText if isinstance(value, int) else widgets.FloatText
    return kind(**labelled)
