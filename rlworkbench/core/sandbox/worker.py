"""A child process that answers JSON requests, and is killed and replaced when it overruns.

The parent's deadline uses no signals, so it works from any thread and on Windows.
"""

import atexit
import contextlib
import json
import math
import os
import queue
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

START_SECONDS = 120  # imports on a slow, busy machine; never charged to a request
MEMORY_BYTES = 2 * 2**30


class WorkerError(RuntimeError):
    """The worker could not start, or died."""


class Worker:
    """Runs `python -m module`, which calls `serve`, or a `command`. It starts when first asked."""

    def __init__(
        self,
        module: str,
        command: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
        log: Path | None = None,
    ) -> None:
        self.module, self.environment, self.log = module, environment, log
        self.command = command or [sys.executable, "-P", "-m", module]
        self._forget()
        atexit.register(self.close)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None
        self._replies: queue.Queue[str] = queue.Queue()

    def ask(self, request: Any, seconds: float) -> Any:
        """The worker's reply. Raises `TimeoutError` or `WorkerError`."""
        with self._lock:
            try:
                if self._process is None or self._process.poll() is not None:
                    self._start()
                assert self._process and self._process.stdin
                self._process.stdin.write(json.dumps([request, seconds]) + "\n")
                self._process.stdin.flush()
                return self._reply(seconds)
            except BaseException as error:  # an interrupt too: its reply must not be read later
                self.close()
                if isinstance(error, OSError) and not isinstance(error, TimeoutError):
                    raise WorkerError(f"{self.module}: {error}") from error
                raise

    def close(self) -> None:
        """Kill it. The next request starts another."""
        process, self._process = self._process, None
        if process is not None:
            with contextlib.suppress(AttributeError, OSError):  # its children too, where possible
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.wait()
            with contextlib.suppress(OSError):
                assert process.stdin
                process.stdin.close()

    def _start(self) -> None:
        self.close()
        one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        with open(self.log or os.devnull, "wb") as log:
            self._process = subprocess.Popen(
                self.command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=self.environment or one_thread,
                start_new_session=True,  # Ctrl-C is for the parent
            )
        self._replies = queue.Queue()
        arguments = (self._process.stdout, self._replies)
        threading.Thread(target=_forward, args=arguments, daemon=True).start()
        try:
            self._reply(START_SECONDS)
        except TimeoutError as error:
            raise WorkerError(f"{self.module} did not start") from error

    def _reply(self, seconds: float) -> Any:
        try:
            line = self._replies.get(timeout=seconds)
        except queue.Empty:
            raise TimeoutError from None
        if not line:
            raise WorkerError(f"{self.module} exited; run `{shlex.join(self.command)}` to see why")
        return json.loads(line)


def _forward(stream: IO[str], replies: "queue.Queue[str]") -> None:
    with stream:
        for line in stream:
            replies.put(line)
    replies.put("")


def serve(handle: Callable[[Any], Any]) -> None:
    """The child's side: answer requests until the parent closes the pipe."""
    replies, sys.stdout = sys.stdout, sys.stderr
    _limit("RLIMIT_AS", MEMORY_BYTES)
    _limit("RLIMIT_CORE", 0)
    print("null", file=replies, flush=True)
    for line in sys.stdin:
        request, seconds = json.loads(line)
        # If the parent is killed meanwhile, this limit still ends an endless computation.
        _limit("RLIMIT_CPU", math.ceil(time.process_time() + seconds) + 5)
        print(json.dumps(handle(request)), file=replies, flush=True)


def _limit(name: str, value: int) -> None:
    with contextlib.suppress(ImportError, ValueError, OSError):  # not every system has each limit
        import resource

        kind = getattr(resource, name)
        resource.setrlimit(kind, (value, resource.getrlimit(kind)[1]))
