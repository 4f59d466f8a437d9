"""Agreement with GSM8K's 5,276 labelled solutions, and speed, beside math-verify alone.

    python benchmarks/verifier_vs_math_verify.py FOLDER

FOLDER holds example_model_solutions.jsonl from github.com/openai/grade-school-math.
"""

import argparse
import json
import time
from pathlib import Path

from math_verify import parse, verify

from rlworkbench import check_answer
from rlworkbench.tasks.gsm8k import labelled_solutions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    rows = labelled_solutions(parser.parse_args().folder)
    checkers = {
        "rlworkbench": lambda row: check_answer(row.response, row.gold).status == "correct",
        "math_verify": lambda row: verify(parse(row.gold), parse(row.response)),
    }
    result = {}
    for name, check in checkers.items():
        start = time.perf_counter()
        agreed = sum(check(row) == row.correct for row in rows)
        seconds = time.perf_counter() - start
        result[name] = {"agreed": agreed, "agreement": agreed / len(rows), "seconds": seconds}
    speedup = result["math_verify"]["seconds"] / result["rlworkbench"]["seconds"]
    print(json.dumps({"solutions": len(rows), **result, "speedup": speedup}))


if __name__ == "__main__":
    main()
