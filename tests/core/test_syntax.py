import gc
import time
from concurrent.futures import ThreadPoolExecutor

from rlworkbench.core import syntax


def test_threads_parse_at_once_while_garbage_is_collected():
    """A finaliser may let another thread run in the middle of a parse, as this callback does."""

    def read(depth):
        text = repr(value := [[[number]] * depth for number in range(30)])
        return syntax.literal_eval(text) == value and len(syntax.parse(text).body[0].value.elts)

    thresholds = gc.get_threshold()
    gc.callbacks.append(lambda *_: time.sleep(0))
    gc.set_threshold(20, 10**6)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(read, range(1, 13))) == [30] * 12
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.pop()
