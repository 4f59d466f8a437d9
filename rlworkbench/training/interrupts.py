"""Signals as a request to stop, so that none lands in the middle of an update."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

SIGNALS = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)]


def _may_catch(number: int) -> bool:
    """`nohup` is respected. A script's background job ignores SIGINT, and must still stop on it."""
    handler = signal.getsignal(number)
    return handler is not None and (number == signal.SIGINT or handler != signal.SIG_IGN)


class Interrupts:
    def __init__(self) -> None:
        self.received: list[int] = []
        self._waiting = False

    @contextmanager
    def caught(self) -> Iterator[None]:
        """A signal that asks the process to end is passed on afterwards."""
        in_main = threading.current_thread() is threading.main_thread()
        ours = [number for number in SIGNALS if in_main and _may_catch(number)]
        previous = {number: signal.signal(number, self._handle) for number in ours}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
            for number in set(self.received) - {signal.SIGINT}:
                signal.raise_signal(number)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Inside this, only a second Ctrl-C interrupts."""
        self._waiting = True
        try:
            yield
        finally:
            self._waiting = False

    def _handle(self, number: int, _: Any) -> None:
        self.received.append(number)
        if not self._waiting or self.received.count(signal.SIGINT) > 1:
            raise KeyboardInterrupt
