"""Child processes with limits: a long-lived worker of ours, and other people's programs."""

from rlworkbench.core.sandbox.worker import Worker, WorkerError, serve

__all__ = ["Worker", "WorkerError", "serve"]
