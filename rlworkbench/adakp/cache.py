"""Finished batches of a scoring pass, kept so that an interrupted pass goes on."""

import json
import logging
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from rlworkbench.core.errors import one_line

FILE_NAME = ".hint-scores-v1.sqlite"


class Cache:
    """JSON values by key. Runs may share the file. One that cannot be used costs only time."""

    def __init__(self, path: Path | None) -> None:
        self.path = path

    def get(self, key: str, compute: Callable[[], Any]) -> Any:
        if rows := self._execute("SELECT value FROM batches WHERE key = ?", key):
            return json.loads(rows[0][0])
        value = compute()
        self._execute("INSERT OR REPLACE INTO batches VALUES (?, ?)", key, json.dumps(value))
        return value

    def _execute(self, statement: str, *values: str) -> list[tuple[str]]:
        if self.path is None:
            return []
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=30)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS batches (key TEXT PRIMARY KEY, value)")
                return database.execute(statement, values).fetchall()
        except (sqlite3.Error, OSError) as error:
            message = "Scores are not cached: %s cannot be used (%s). It is safe to delete."
            logging.getLogger(__name__).warning(message, self.path, one_line(error))
            self.path = None
            return []
