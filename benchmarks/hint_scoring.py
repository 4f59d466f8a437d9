"""The entropy proxy's time and peak memory by number of problems, beside leave-one-out's cost.

python benchmarks/hint_scoring.py [PROBLEMS ...]
"""

import multiprocessing
import random
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

from rlworkbench.adakp.baselines import by_leave_one_out
from rlworkbench.adakp.bench import HintBench
from rlworkbench.adakp.proxy import Cache
from rlworkbench.core.records import Problem
from rlworkbench.policy.hardware import threads_for
from rlworkbench.tasks import market

HINTS, MEASURED = 6, 100


def problems(count: int) -> Iterator[Problem]:
    """Three-good baskets, made as they are read."""
    rng = random.Random(0)
    for _ in range(count):
        goods = rng.sample([*market.PRICES], HINTS)
        hints = tuple(market.price_tag(good, market.PRICES[good]) for good in goods)
        yield replace(market.basket(*goods[:3]), knowledge_points=hints)


def measure(method: str, count: int) -> str:
    bench = HintBench()
    with tempfile.TemporaryDirectory() as folder, threads_for(bench.policy.model):
        start = time.perf_counter()
        if method == "proxy":
            proxy = replace(bench.proxy, cache=Cache(Path(folder, "scores")))
            tokens = sum(scored.tokens for scored in proxy.score(problems(count), 0))
        else:
            by_leave_one_out(bench.trials, list(problems(count)), 0)
            tokens = bench.trials.tokens
        seconds = time.perf_counter() - start
    unit = 2**20 if sys.platform == "darwin" else 2**10
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
    cost = f"{tokens / count:6,.0f} tokens and {1000 * seconds / count:5.1f} ms a problem"
    return f"{method:<14}{count:>7,} problems {seconds:6.0f} s {peak:6.0f} MiB {cost}"


def main(*counts: str) -> None:
    jobs = [("leave-one-out", MEASURED), *(("proxy", int(n)) for n in counts or (8_800, 88_000))]
    for job in jobs:  # a process each, so that each has its own peak
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print(pool.submit(measure, *job).result(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
