"""Slow work for a widget, off the thread that answers keystrokes."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from html import escape
from typing import Any

import ipywidgets as widgets
from IPython import get_ipython

from rlworkbench.core.errors import UserError, one_line
from rlworkbench.ui.figures import ORANGE

THREAD_NAME = "rlwb-widget"  # a headless run waits for threads named rlwb-*


class Latest:
    """Runs one job at a time. Of those that arrive meanwhile, only the newest is kept."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._next: Callable[[], None] | None = None
        self._thread: threading.Thread | None = None
        self._error: Exception | None = None

    def submit(self, job: Callable[[], None]) -> None:
        """Run the job next, in place of any that is waiting."""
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


class Jobs(widgets.HBox):
    """A progress bar and a Stop button, shown while a job runs.

    `status` gets what the job reports. The widgets in `controls` are disabled meanwhile.
    """

    def __init__(self, status: widgets.HTML) -> None:
        self.status = status
        self.controls: list[widgets.Widget] = []
        self.busy = False
        self._stopping = threading.Event()
        self._worker = Latest()
        self._bar = widgets.FloatProgress(max=1, layout={"flex": "1"})
        stop = widgets.Button(description="Stop", layout={"width": "80px"})
        stop.on_click(lambda _: self.stop())
        super().__init__([self._bar, stop], layout={"display": "none"})

    def start(self, doing: str, job: Callable[[], None]) -> None:
        """Run the job on another thread, so that Stop is heard. While busy, do nothing."""
        if self.busy:
            return
        self._stopping.clear()
        self._set_busy(True)
        self.status.value = notice(doing)
        self._bar.value = 0
        self._worker.submit(lambda: self._run(job))

    def _run(self, job: Callable[[], None]) -> None:
        try:
            job()
        except KeyboardInterrupt:
            self.status.value = notice("Stopped.")
        except (UserError, OSError) as error:
            self.status.value = notice(str(error), bad=True)
        except Exception as error:
            self.status.value = notice(f"That failed ({one_line(error)}).", bad=True)
            raise
        finally:
            self._set_busy(False)

    def _set_busy(self, busy: bool) -> None:
        for control in _leaves(self.controls):
            control.disabled = busy
        self.layout.display = "flex" if busy else "none"
        self.busy = busy

    def report(self, doing: str, done: int, total: int) -> None:
        """Called by the job, which ends here if it was stopped."""
        self._end_if_stopped()
        self.status.value = notice(doing)
        self._bar.value = done / max(1, total)

    def _end_if_stopped(self) -> None:
        if self._stopping.is_set():
            raise KeyboardInterrupt

    @contextmanager
    def stopping_at_each_pass(self, model: Any) -> Iterator[None]:
        """For a job that changes no weights, and so may be dropped at any moment."""
        ours = threading.current_thread()
        hook = model.register_forward_pre_hook(
            lambda *_: self._end_if_stopped() if threading.current_thread() is ours else None
        )
        try:
            yield
        finally:
            hook.remove()

    def stop(self) -> None:
        """Ask the running job to end."""
        if self.busy:
            self.status.value = notice("Stopping...")
            self._stopping.set()

    def wait(self) -> None:
        """Until the job is done. Interrupting the kernel meanwhile stops the job."""
        try:
            self._worker.wait()
        except KeyboardInterrupt:
            self.stop()
            raise


def _leaves(boxes: Sequence[widgets.Widget]) -> Iterator[widgets.Widget]:
    for widget in boxes:
        if hasattr(widget, "disabled"):
            yield widget
        yield from _leaves(getattr(widget, "children", ()))


def notice(text: str, bad: bool = False) -> str:
    """A line of text beside a control, as HTML."""
    colour = ORANGE if bad else "#999999"
    style = f"line-height:1.5;padding:2px 8px;border-left:4px solid {colour}"
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{escape(text)}</div>'
