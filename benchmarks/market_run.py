"""`rlwb train grpo-market` from start to exit, at two commits, taking turns on the same seeds.

Both run in this environment, so only the package differs.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

ROOT = Path(__file__).resolve().parents[1]


def train(source: Path, *flags: str) -> tuple[float, float]:
    """Seconds, and held-out accuracy."""
    command = [sys.executable, "-m", "rlworkbench", "train", "grpo-market", *flags]
    with tempfile.TemporaryDirectory() as out:
        start = time.monotonic()
        subprocess.run(
            [*command, "--out", out],
            cwd=source,
            env=os.environ | {"PYTHONPATH": str(source), "PYTHONDONTWRITEBYTECODE": ""},
            check=True,
            capture_output=True,
        )
        seconds = time.monotonic() - start
        return seconds, json.loads(Path(out, "run.json").read_text("utf-8"))["heldout_after"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commits", nargs="*", default=["13ff381", "HEAD"])
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    runs: dict[str, list[tuple[float, float]]] = {commit: [] for commit in options.commits}
    with tempfile.TemporaryDirectory() as folder:
        sources = {commit: Path(folder, str(place)) for place, commit in enumerate(runs)}
        for commit, source in sources.items():
            subprocess.run(["git", "clone", "-q", "--no-checkout", ROOT, source], check=True)
            subprocess.run(["git", "checkout", "-q", commit], cwd=source, check=True)
            train(source, "--set", "steps=1")  # Python compiles what it imports, once
        for seed in range(options.seeds):
            for commit, source in sources.items():
                runs[commit].append(train(source, "--seed", str(seed)))
    print("| Commit | Median seconds | Held-out after | Median |\n|---|---|---|---|")
    for commit, results in runs.items():
        seconds, scores = zip(*results, strict=True)
        each = ", ".join(f"{score:.2f}" for score in scores)
        print(f"| {commit} | {median(seconds):.1f} | {each} | {median(scores):.2f} |")


if __name__ == "__main__":
    main()
