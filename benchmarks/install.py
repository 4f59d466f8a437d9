"""Time and disk from a clean clone to JupyterLab: `make lab` at two commits, on Linux.

Each starts with empty caches. Disk is counted once JupyterLab answers. pip compiles every module
as it installs and uv leaves that to the first import, so the first training step is timed too.
"""

import argparse
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Cost:
    seconds: float
    venv_mb: int
    total_mb: int  # with the clone and the installers' caches
    first_step_seconds: float


def megabytes(folder: Path) -> int:
    """A file with several hard links counts once."""
    return int(subprocess.check_output(["du", "-sm", folder]).split()[0])


def answers(port: int) -> bool:
    try:
        urllib.request.urlopen(f"http://127.0.0.1:{port}/api", timeout=5).close()
    except OSError:
        return False
    return True


def measure(commit: str, folder: Path, local_wheels: bool) -> Cost:
    clone, log = folder / "clone", folder / "log"
    subprocess.run(["git", "clone", "-q", "--no-checkout", ROOT, clone], check=True)
    subprocess.run(["git", "checkout", "-q", commit], cwd=clone, check=True)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    (folder / "jupyter_server_config.py").write_text("c.ServerApp.ip = '127.0.0.1'")
    environment = os.environ | {
        "PIP_CACHE_DIR": str(folder / "pip"),
        "UV_CACHE_DIR": str(folder / "uv"),
        "JUPYTER_CONFIG_DIR": str(folder),
        "JUPYTER_PORT": str(port),
        "BROWSER": "true",
        "PYTHONDONTWRITEBYTECODE": "",
    }
    if not local_wheels:
        environment["PIP_FIND_LINKS"] = str(folder)  # which holds none
    start = time.monotonic()
    with log.open("w") as said:
        make = subprocess.Popen(
            ["make", "lab"], cwd=clone, env=environment, stdout=said, stderr=said, process_group=0
        )
    try:
        while not answers(port):
            if make.poll() is not None:
                sys.exit(f"`make lab` failed at {commit}:\n{log.read_text()[-3000:]}")
            time.sleep(0.2)
        seconds = time.monotonic() - start
    finally:
        if make.poll() is None:
            os.killpg(make.pid, signal.SIGKILL)
            make.wait()
    sizes = megabytes(clone / ".venv"), megabytes(folder)
    start = time.monotonic()
    step = [clone / ".venv/bin/rlwb", "train", "grpo-market", "--set", "steps=1"]
    subprocess.run(step, cwd=clone, env=environment, check=True, capture_output=True)
    return Cost(seconds, *sizes, time.monotonic() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commits", nargs="*", default=["96b92bf", "HEAD"])
    parser.add_argument(
        "--public-torch",
        action="store_true",
        help="hide pip's local wheels from the first commit, so that it gets the default torch",
    )
    options = parser.parse_args()
    print("| Commit | To JupyterLab, s | .venv, MB | With caches, MB | Then one step, s |")
    print("|---|---|---|---|---|")
    for place, commit in enumerate(options.commits):
        with tempfile.TemporaryDirectory() as folder:
            cost = measure(commit, Path(folder), local_wheels=place > 0 or not options.public_torch)
        print(
            f"| {commit} | {cost.seconds:.0f} | {cost.venv_mb} | {cost.total_mb} "
            f"| {cost.first_step_seconds:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
