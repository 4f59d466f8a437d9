"""A whole run's time and peak memory, at ten times the steps and at ten times the problems.

    python benchmarks/growth.py

The learning rate is 0, so that a late step is as much work as an early one.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

import rlworkbench as rw
from rlworkbench.tasks import market

SIZES = [(30, 10_000), (300, 10_000), (30, 100_000)]  # steps, problems


def measure(steps: int, problems: int) -> dict[str, float]:
    baskets, train = market.baskets()[0], rw.train  # the imports are not timed
    with tempfile.TemporaryDirectory() as folder:
        chosen = (baskets[n % len(baskets)] for n in range(problems))
        rows = [(f"{n}. {basket.prompt}", basket.answer) for n, basket in enumerate(chosen)]
        data = Path(folder, "problems.csv")
        pd.DataFrame(rows, columns=["question", "answer"]).to_csv(data, index=False)
        how = {"data": data, "steps": steps, "prompts_per_step": 8, "learning_rate": 0.0}
        start = time.perf_counter()
        train("grpo-market", out=Path(folder, "run"), beta=0.04, progress=False, **how)
        seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"seconds": seconds, "peak_gb": peak / (2**30 if sys.platform == "darwin" else 2**20)}


def main() -> None:
    if sys.argv[1:]:
        print(json.dumps(measure(*map(int, sys.argv[1:]))))
        return
    for steps, problems in SIZES:
        command = [sys.executable, __file__, str(steps), str(problems)]
        found = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
        print(
            f"{steps} steps, {problems:,} problems:",
            "{seconds:.1f} s, {peak_gb:.2f} GB".format(**found),
        )


if __name__ == "__main__":
    main()
