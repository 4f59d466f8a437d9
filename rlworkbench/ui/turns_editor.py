"""A control for one text, or for a conversation, turn by turn."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import ipywidgets as widgets
import traitlets

from rlworkbench.sdpo.reprompt.conversation import MAX_TURNS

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
