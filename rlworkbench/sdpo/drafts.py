"""The lab's drafts: settings that are saved as they are typed, with the steps of Undo."""

import time
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from rlworkbench.core import store
from rlworkbench.core.errors import UserError

VERSION = 1
UNDO_STEPS = 100
PAUSE = 2.0  # seconds. Typing in one control with no such pause is one step of Undo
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
