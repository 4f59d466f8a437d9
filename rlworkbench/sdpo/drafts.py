"""Work in progress in the lab, on disk. A draft may be half typed, so it is no template yet."""

import time
from pathlib import Path
from typing import Any

from filelock import FileLock

from rlworkbench.core import store
from rlworkbench.core.errors import UserError

VERSION = 1
UNDO_STEPS = 100
PAUSE = 2.0  # seconds. Typing in one control with no such pause is one step of Undo
Settings = dict[str, Any]


class Draft:
    """Some settings, and those before each change. Every change is written at once.

    If another lab has written `A.json` meanwhile, this one goes on in a file beside it, such as
    `A-2.json`. The next lab opens the latest of them, with the others a step of Undo away.
    """

    def __init__(self, path: Path, start: Settings) -> None:
        self._first, self.path, self.now, self.earlier = path, path, start, list[Settings]()
        self.restored, self.others, self.trouble = False, 0, ""
        self._last = ("", 0.0)  # what was changed last, and when
        self._on_disk: bytes | None = None  # as this lab last read or wrote it
        files = [*path.parent.glob(path.name), *path.parent.glob(f"{path.stem}-*.json")]
        latest_of_each = []
        for file in sorted(files, key=lambda file: file.stat().st_mtime_ns):
            if self._restore(file, start):
                latest_of_each.append(self.now)
        unseen = [state for state in latest_of_each if state not in (*self.earlier, self.now)]
        self.earlier, self.others = self.earlier + unseen, len(unseen)

    def _restore(self, file: Path, start: Settings) -> bool:
        try:
            content, stored = file.read_bytes(), store.read_json(file, VERSION)
            *self.earlier, self.now = [
                start | state for state in [*stored["earlier"], stored["now"]]
            ]
        except (UserError, KeyError, TypeError):
            kept = file.with_suffix(f".{time.time_ns()}.unread")
            file.replace(kept)
            self.trouble = f"Saved edits could not be read. Their file is now {kept}."
            return False
        self.path, self._on_disk, self.restored = file, content, True
        return True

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
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self.path.with_name(".lock")):
                number = 1
                while self.path.exists() and self.path.read_bytes() != self._on_disk:
                    number, self._on_disk = number + 1, None
                    self.path = self._first.with_stem(f"{self._first.stem}-{number}")
                store.write_json(self.path, VERSION, {"now": self.now, "earlier": self.earlier})
                self._on_disk = self.path.read_bytes()
            self.trouble = ""
        except OSError as error:
            self.trouble = f"Edits are not being saved in {self.path}: {error.strerror}."
