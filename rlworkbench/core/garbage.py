"""Python's garbage collector, in the processes that we start ourselves."""

import atexit
import gc
from functools import cache


@cache
def collect_seldom() -> None:
    """torch and transformers make a million lasting objects. By default Python searches them for
    garbage again and again while it imports them, and once more as it exits.
    """
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
