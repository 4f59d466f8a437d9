"""What lessons and exercises call, and the tools that run them."""

from rlworkbench.core.sandbox.programs import own_code
from rlworkbench.course.checks import check
from rlworkbench.course.claims import claim, predict
from rlworkbench.course.diagnosis import broken_run
from rlworkbench.course.lesson import start_lesson

__all__ = ["broken_run", "check", "claim", "own_code", "predict", "start_lesson"]
