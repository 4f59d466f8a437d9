"""Slow work for a widget, off the thread that answers keystrokes."""

import threading
from collections.abc import Callable

from IPython import get_ipython

THREAD_NAME = "rlwb-widget"  # a headless run waits for threads named rlwb-*


class Latest:
    """Runs one job at a time. Of those that arrive meanwhile, only the newest is kept."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._next: Callable[[], None] | None = None
        self._thread: threading.Thread | None = None
        self._error: Exception | None = None

    def submit(self, job: Callable[[], None]) -> None:
        with self._lock:
            self._next = job
            if self._thread is None:
                self._thread = threading.Thread(target=self._work, name=THREAD_NAME)
                self._thread.start()

    @property
    def superseded(self) -> bool:
        """Whether a newer job is waiting, so that the running one may give up."""
        return self._next is not None

    def wait(self) -> None:
        """Until every job is done. An exception from one is raised here."""
        while thread := self._thread:
            thread.join()
        error, self._error = self._error, None
        if error:
            raise error

    def _work(self) -> None:
        while True:
            with self._lock:
                job, self._next = self._next, None
                if job is None:
                    self._thread = None
                    return
            try:
                job()
            except Exception as error:
                self._error = error
                if shell := get_ipython():  # where a callback's exception goes too
                    shell.showtraceback()
