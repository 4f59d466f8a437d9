"""Run Python source that nobody has read. docs/code.md says what is and is not isolated."""

import contextlib
import logging
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO

from rlworkbench.core.errors import UserError, unknown

HARNESS = Path(__file__).with_name("harness.py")
MODES = ("auto", "bubblewrap", "plain")
_SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache")
_SCRATCH_BYTES = 2**24


@dataclass(frozen=True)
class Limits:
    seconds: float = 3.0
    memory_bytes: int = 2**29
    output_bytes: int = 2**16  # standard output and standard error together


@dataclass(frozen=True)
class Finished:
    stdout: str
    stderr: str
    status: int
    timed_out: bool
    overflowed: bool


def run_harness(
    files: Mapping[str, str],
    limits: Limits,
    boxed: bool | None = None,
    libraries: Sequence[str] = (),
) -> Finished:
    """Run harness.py in a new folder that holds `files`. "stdin.txt" is its standard input.

    `libraries` are more folders that it may read.
    """
    boxed = uses_bubblewrap() if boxed is None else boxed
    with tempfile.TemporaryDirectory(prefix="rlwb-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        given = {"stdin.txt": "", **files, HARNESS.name: HARNESS.read_text("utf-8")}
        for file, text in given.items():
            (folder / file).write_bytes(text.encode(errors="replace"))
        command = [_interpreter(), "-S", "-s", "-P", "-B", "-X", "utf8", HARNESS.name]
        command += [str(limits.seconds), str(limits.memory_bytes), str(int(boxed))]
        # The harness clears these too. A fixed hash seed gives sets the same order every time.
        needed = {k: os.environ[k] for k in ("SYSTEMROOT", "LD_LIBRARY_PATH") if k in os.environ}
        with (folder / "stdin.txt").open("rb") as stdin:
            process = subprocess.Popen(
                [*_bubblewrap(folder, libraries), *command] if boxed else command,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=folder,
                env=needed | {"PYTHONHASHSEED": "0"},
                start_new_session=True,
            )
        return _watch(process, limits)


def _watch(process: "subprocess.Popen[bytes]", limits: Limits) -> Finished:
    kept, lock, overflowed = (bytearray(), bytearray()), threading.Lock(), threading.Event()

    def read(stream: IO[bytes], into: bytearray) -> None:
        with stream:
            while not overflowed.is_set() and (chunk := os.read(stream.fileno(), 4096)):
                with lock:
                    room = limits.output_bytes - sum(map(len, kept))
                    into += chunk[:room]
                if len(chunk) > room:
                    overflowed.set()
                    _kill(process)

    streams = zip((process.stdout, process.stderr), kept, strict=True)
    readers = [threading.Thread(target=read, args=pair, daemon=True) for pair in streams]
    timed_out = False
    try:
        for reader in readers:
            reader.start()
        process.wait(limits.seconds)
    except subprocess.TimeoutExpired:
        timed_out = True
    finally:  # on every path, an interrupt and a clean exit too: children may remain
        _kill(process)
        process.wait()
    for reader in readers:
        reader.join(1)  # a child that left the process group may hold the pipe open
    stdout, stderr = (data.decode(errors="replace") for data in kept)
    return Finished(stdout, stderr, process.returncode, timed_out, overflowed.is_set())


def _kill(process: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)


def _interpreter() -> str:
    return os.path.realpath(getattr(sys, "_base_executable", sys.executable))


def _bubblewrap(folder: Path, libraries: Sequence[str]) -> list[str]:
    """No network, no other process, and no file but the system's programs and Python's own."""
    command = [str(shutil.which("bwrap")), "--unshare-all", "--die-with-parent"]
    command += ["--cap-drop", "ALL", "--dev", "/dev", "--remount-ro", "/dev"]
    command += ["--size", str(_SCRATCH_BYTES), "--tmpfs", "/tmp"]
    python = Path(sys.base_prefix).resolve()
    shown = [*_SYSTEM, str(python / "lib"), str(python / "lib64"), _interpreter(), *libraries]
    for path in dict.fromkeys(shown):
        command += ["--ro-bind-try", path, path]
    package = Path(__file__).resolve().parents[2]  # holds the built-in problems' hidden tests
    if any(package.is_relative_to(path) for path in shown):
        command += ["--tmpfs", str(package), "--remount-ro", str(package)]
    for file in folder.iterdir():
        command += ["--ro-bind", str(file), f"/tmp/{file.name}"]
    return [*command, "--remount-ro", "/", "--chdir", "/tmp", "--"]


def uses_bubblewrap() -> bool:
    return _decide(os.environ.get("RLWB_SANDBOX", "").strip().lower() or "auto")


@cache
def _decide(mode: str) -> bool:
    """Try it: containers and some distributions forbid the namespaces that it needs."""
    if mode not in MODES:
        raise unknown("RLWB_SANDBOX", mode, MODES)
    if mode == "plain":
        return False
    reason = "it is not installed"
    if shutil.which("bwrap"):
        trial = run_harness({"solution.py": "print(1)"}, Limits(seconds=30), boxed=True)
        if trial.stdout.split() == ["1"]:
            return True
        reason = " ".join(trial.stderr.split())[:200]
    if mode == "bubblewrap":
        raise UserError(f"RLWB_SANDBOX asks for bubblewrap, which does not work here: {reason}.")
    logging.getLogger(__name__).warning(
        "Model-written code runs without bubblewrap (%s), so it can reach your files and the "
        "network. RLWB_SANDBOX=bubblewrap refuses that; RLWB_SANDBOX=plain hides this notice.",
        reason,
    )
    return False
