"""Run Python source that nobody has read: in the system's sandbox, within limits, or not at all.

docs/rewards.md says what is and is not isolated.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import IO

from rlworkbench.core.errors import UserError, unknown

# No program may read these: they hold the built-in problems' hidden tests, and the solutions.
_HIDDEN = [
    Path(spec.origin).resolve().parent
    for spec in map(find_spec, ("rlworkbench", "rlworkbench_instructor"))
    if spec and spec.origin
]

# From a program's folder, and more paths that it may read, to the words before its command.
Sandbox = Callable[[Path, Sequence[str]], list[str]]

_HARNESS = Path(__file__).with_name("harness.py")
_MODES = ("auto", "bubblewrap", "plain")
_IS_OWN = ContextVar("the code is the user's own, or the course's", default=False)

_SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache")
_MAC_SYSTEM = ("/usr", "/bin", "/System", "/opt/homebrew/Cellar", "/opt/homebrew/lib")
_SCRATCH_BYTES = 2**24


class NoSandbox(UserError):
    """Someone else's code would have run with the user's files."""


@dataclass(frozen=True)
class Limits:
    """What one program may use."""

    seconds: float = 3.0
    memory_bytes: int = 2**29
    output_bytes: int = 2**16  # standard output and standard error together


@dataclass(frozen=True)
class Finished:
    """What a program wrote, and how it ended."""

    stdout: str
    stderr: str
    status: int
    timed_out: bool
    overflowed: bool


def run_harness(
    files: Mapping[str, str], limits: Limits, libraries: Sequence[str] = ()
) -> Finished:
    """Run harness.py in a new folder that holds `files`. "stdin.txt" is its standard input.

    `libraries` are more folders that it may read.
    """
    return _run(files, limits, require_sandbox(), libraries)


@contextlib.contextmanager
def own_code() -> Iterator[None]:
    """Inside this, programs are ones that you wrote or have read. They need no sandbox to run."""
    token = _IS_OWN.set(True)
    try:
        yield
    finally:
        _IS_OWN.reset(token)


def require_sandbox() -> Sandbox | None:
    """The sandbox to use. None only if the user chose that, or for their own code."""
    mode = os.environ.get("RLWB_SANDBOX", "").strip().lower() or "auto"
    if mode not in _MODES:
        raise unknown("RLWB_SANDBOX", mode, _MODES)
    if mode == "plain":
        return None
    program = "sandbox-exec" if sys.platform == "darwin" and mode == "auto" else "bwrap"
    reason = _why_it_fails(program) if shutil.which(program) else "is not installed"
    if not reason:
        return _SANDBOXES[program]
    if _IS_OWN.get() and mode == "auto":
        return None
    raise NoSandbox(
        f"This would run someone else's code, and there is no sandbox: {program} {reason}. "
        "Install bubblewrap on Linux (on Windows, inside WSL). On a machine with nothing to "
        "lose, such as Colab's, set RLWB_SANDBOX=plain to run it with your files and network."
    )


def bubblewrap(folder: Path, readable: Sequence[str]) -> list[str]:
    """No network, no other process, and no file but the system's programs and Python's own."""
    command = [str(shutil.which("bwrap")), "--unshare-all", "--die-with-parent"]
    command += ["--cap-drop", "ALL", "--dev", "/dev", "--remount-ro", "/dev"]
    command += ["--size", str(_SCRATCH_BYTES), "--tmpfs", "/tmp"]
    python = Path(sys.base_prefix).resolve()
    shown = [*_SYSTEM, str(python / "lib"), str(python / "lib64"), *readable]
    for path in dict.fromkeys(shown):
        command += ["--ro-bind-try", path, path]
    for package in _HIDDEN:
        if any(package.is_relative_to(path) for path in shown):
            command += ["--tmpfs", str(package), "--remount-ro", str(package)]
    for file in folder.iterdir():
        command += ["--ro-bind", str(file), f"/tmp/{file.name}"]
    return [*command, "--remount-ro", "/", "--chdir", "/tmp", "--"]


def seatbelt(folder: Path, readable: Sequence[str]) -> list[str]:
    """The same on macOS. Paths go in as parameters, so that none is read as part of a rule."""
    shown = [*_MAC_SYSTEM, sys.base_prefix, *readable]
    paths = {f"READ{number}": Path(path) for number, path in enumerate(shown)}
    hidden = {f"HIDDEN{number}": path for number, path in enumerate(_HIDDEN)}
    rules = [
        '(version 1) (deny default) (import "system.sb")',
        "(allow process-exec process-fork sysctl-read file-read-metadata)",
        "(allow signal (target same-sandbox))",
        *(f'(allow file-read* file-map-executable (subpath (param "{name}")))' for name in paths),
        '(allow file-read* file-write* (subpath (param "SCRATCH")))',
        *(f'(deny file-read-data (subpath (param "{name}")))' for name in hidden),
        "(deny network*)",
    ]
    command = [str(shutil.which("sandbox-exec")), "-p", "\n".join(rules)]
    for name, path in (paths | hidden | {"SCRATCH": folder}).items():
        command += ["-D", f"{name}={path.resolve()}"]
    return command


_SANDBOXES: dict[str, Sandbox] = {"bwrap": bubblewrap, "sandbox-exec": seatbelt}  # by program


@cache
def _why_it_fails(program: str) -> str:
    """Inside it, Python must start, and must not be able to open a file of the user's."""
    with tempfile.NamedTemporaryFile() as outside:
        source = f"try: open({outside.name!r})\nexcept OSError: print('hidden')"
        trial = _run({"solution.py": source}, Limits(seconds=30), _SANDBOXES[program], ())
    if trial.stdout.split() == ["hidden"]:
        return ""
    if trial.status == 0:
        return "does not hide your files"
    return f"does not work here ({' '.join(trial.stderr.split())[:200]})"


def _run(
    files: Mapping[str, str], limits: Limits, sandbox: Sandbox | None, libraries: Sequence[str]
) -> Finished:
    with tempfile.TemporaryDirectory(prefix="rlwb-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        contents = {"stdin.txt": "", **files, _HARNESS.name: _HARNESS.read_text("utf-8")}
        for file, text in contents.items():
            (folder / file).write_bytes(text.encode(errors="replace"))
        command = [_interpreter(), "-S", "-s", "-P", "-B", "-X", "utf8", _HARNESS.name]
        command += [str(limits.seconds), str(limits.memory_bytes), str(int(sandbox is bubblewrap))]
        if sandbox:
            command = sandbox(folder, [_interpreter(), *libraries]) + command
        # The harness clears these too. A fixed hash seed gives sets the same order every time.
        needed = {k: os.environ[k] for k in ("SYSTEMROOT", "LD_LIBRARY_PATH") if k in os.environ}
        with (folder / "stdin.txt").open("rb") as stdin:
            process = subprocess.Popen(
                command,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=folder,
                env=needed | {"PYTHONHASHSEED": "0"},
                start_new_session=True,
            )
        return _watch(process, limits)


def _watch(process: "subprocess.Popen[bytes]", limits: Limits) -> Finished:
    """Wait for it, keeping no more of its output than the limit."""
    kept = (bytearray(), bytearray())
    lock = threading.Lock()
    overflowed = threading.Event()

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
