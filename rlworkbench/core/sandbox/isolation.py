"""The sandboxes of Linux and macOS, each as the words that go before a command."""

import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

_SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache")
_MAC_SYSTEM = ("/usr", "/bin", "/System", "/opt/homebrew/Cellar", "/opt/homebrew/lib")
_SCRATCH_BYTES = 2**24
_PACKAGE = Path(__file__).resolve().parents[2]  # holds the built-in problems' hidden tests

# From a program's folder, and more paths that it may read, to the words before its command.
Sandbox = Callable[[Path, Sequence[str]], list[str]]


def bubblewrap(folder: Path, readable: Sequence[str]) -> list[str]:
    """No network, no other process, and no file but the system's programs and Python's own."""
    command = [str(shutil.which("bwrap")), "--unshare-all", "--die-with-parent"]
    command += ["--cap-drop", "ALL", "--dev", "/dev", "--remount-ro", "/dev"]
    command += ["--size", str(_SCRATCH_BYTES), "--tmpfs", "/tmp"]
    python = Path(sys.base_prefix).resolve()
    shown = [*_SYSTEM, str(python / "lib"), str(python / "lib64"), *readable]
    for path in dict.fromkeys(shown):
        command += ["--ro-bind-try", path, path]
    if any(_PACKAGE.is_relative_to(path) for path in shown):
        command += ["--tmpfs", str(_PACKAGE), "--remount-ro", str(_PACKAGE)]
    for file in folder.iterdir():
        command += ["--ro-bind", str(file), f"/tmp/{file.name}"]
    return [*command, "--remount-ro", "/", "--chdir", "/tmp", "--"]


def seatbelt(folder: Path, readable: Sequence[str]) -> list[str]:
    """The same on macOS. Paths go in as parameters, so that none is read as part of a rule."""
    shown = [*_MAC_SYSTEM, sys.base_prefix, *readable]
    paths = {f"READ{number}": Path(path) for number, path in enumerate(shown)}
    rules = [
        '(version 1) (deny default) (import "system.sb")',
        "(allow process-exec process-fork sysctl-read file-read-metadata)",
        "(allow signal (target same-sandbox))",
        *(f'(allow file-read* file-map-executable (subpath (param "{name}")))' for name in paths),
        '(allow file-read* file-write* (subpath (param "SCRATCH")))',
        '(deny file-read-data (subpath (param "PACKAGE")))',
        "(deny network*)",
    ]
    command = [str(shutil.which("sandbox-exec")), "-p", "\n".join(rules)]
    for name, path in (paths | {"SCRATCH": folder, "PACKAGE": _PACKAGE}).items():
        command += ["-D", f"{name}={path.resolve()}"]
    return command


SANDBOXES: dict[str, Sandbox] = {"bwrap": bubblewrap, "sandbox-exec": seatbelt}  # by program
