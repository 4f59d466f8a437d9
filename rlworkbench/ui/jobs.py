"""Slow work for a widget, off the thread that answers keystrokes."""

import threading
from collections.abc import Callable
from html import escape

import ipywidgets as widgets
from IPython import get_ipython

from rlworkbench.core.errors import UserError, one_line
from rlworkbench.ui.figures import PINK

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


class Jobs:
    """One job at a time, for several `Status`es. `controls` are disabled while it runs."""

    def __init__(self) -> None:
        self.controls: list[widgets.Widget] = []
        self.status: Status | None = None  # that of the running job
        self._stopping = threading.Event()
        self._worker = Latest()

    def start(self, status: "Status", doing: str, job: Callable[[], None]) -> None:
        """Run the job on another thread, so that Stop is heard. While one runs, do nothing."""
        if self.status:
            return
        self._stopping.clear()
        self._set_busy(status, True)
        status.say(doing)
        self._worker.submit(lambda: self._run(status, job))

    def _run(self, status: "Status", job: Callable[[], None]) -> None:
        try:
            job()
        except KeyboardInterrupt:
            status.say("Stopped.")
        except (UserError, OSError) as error:
            status.say(str(error), bad=True)
        except Exception as error:
            status.say(f"That failed ({one_line(error)}).", bad=True)
            raise
        finally:
            self._set_busy(status, False)

    def _set_busy(self, status: "Status", busy: bool) -> None:
        for control in self.controls:
            control.disabled = busy
        status.bar.value = 0
        status.running.layout.display = "flex" if busy else "none"
        self.status = status if busy else None

    def report(self, doing: str, done: int, total: int) -> None:
        """Called by the job, which ends here if it was stopped."""
        self.end_if_stopped()
        assert self.status
        self.status.say(doing)
        self.status.bar.value = done / max(1, total)

    def end_if_stopped(self) -> None:
        if self._stopping.is_set():
            raise KeyboardInterrupt

    def stop(self) -> None:
        """Ask the running job to end."""
        if status := self.status:
            status.say("Stopping...")
            self._stopping.set()

    def wait(self) -> None:
        """Until the job is done. Interrupting the kernel meanwhile stops the job."""
        try:
            self._worker.wait()
        except KeyboardInterrupt:
            self.stop()
            raise


class Status(widgets.VBox):
    """A job's progress, its Stop button and its errors, to be put beside what starts it."""

    def __init__(self, jobs: Jobs) -> None:
        self.text = widgets.HTML()
        self.bar = widgets.FloatProgress(max=1, style={"bar_color": "#888"}, layout={"flex": "1"})
        stop = widgets.Button(description="Stop", layout={"width": "80px"})
        stop.on_click(lambda _: jobs.stop())
        self.running = widgets.HBox([self.bar, stop], layout={"display": "none"})
        super().__init__([self.running, self.text])

    def say(self, text: str, bad: bool = False) -> None:
        self.text.value = notice(text, bad) if text else ""


def notice(text: str, bad: bool = False) -> str:
    """A line of text beside a control, as HTML."""
    colour = PINK if bad else "#999999"
    style = f"line-height:1.5;padding:2px 8px;border-left:4px solid {colour}"
    role = "alert" if bad else "status"
    attributes = f'class="tex2jax_ignore mathjax_ignore" role="{role}" style="{style}"'
    return f"<div {attributes}>{escape(text)}</div>"
