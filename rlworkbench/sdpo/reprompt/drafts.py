"""Work in progress in the lab, on disk. A draft may be half typed, so it is no template yet."""

import time
from pathlib import Path
from typing import Any

from rlworkbench.core import store
from rlworkbench.core.errors import UserError

VERSION = 1
UNDO_STEPS = 100
PAUSE = 2.0  # seconds. Typing in one control with no such pause is one step of Undo
Settings = dict[str, Any]


class Draft:
    """Some settings, and those before each change. Every change is written at once."""

    def __init__(self, path: Path, start: Settings) -> None:
        self.path, self.now, self.earlier = path, start, list[Settings]()
        self.restored, self.trouble = False, ""
        self._last = ("", 0.0)  # what was changed last, and when
        if path.exists():
            self._restore()

    def _restore(self) -> None:
        try:
            stored = store.read_json(self.path, VERSION)
            states = [*stored["earlier"], stored["now"]]
            *self.earlier, self.now = [self.now | state for state in states]
            self.restored = True
        except (UserError, KeyError, TypeError):
            kept = self.path.with_suffix(f".{time.time_ns()}.unread")
            self.path.replace(kept)
            self.trouble = f"Saved edits could not be read. Their file is now {kept}."

    def change(self, settings: Settings, typed_in: str = "") -> None:
        if self.now | settings == self.now:
            return
        control, when = self._last
        if not typed_in or typed_in != control or time.monotonic() - when > PAUSE:
            self.earlier = [*self.earlier, self.now][-UNDO_STEPS:]
        self.now, self._last = self.now | settings, (typed_in, time.monotonic())
        self._write()

    def undo(self) -> None:
        if self.earlier:
            self.now, self._last = self.earlier.pop(), ("", 0.0)
            self._write()

    def _write(self) -> None:
        try:
            store.write_json(self.path, VERSION, {"now": self.now, "earlier": self.earlier})
            self.trouble = ""
        except OSError as error:
            self.trouble = f"Edits are not being saved in {self.path}: {error.strerror}."
