"""The child's side of `run_harness`. It is copied, so it imports nothing of ours.

With a calls.json it evaluates each call and reports one JSON line for it. Without one it runs
solution.py as a script. It is never told what the results should be.
"""

import contextlib
import json
import os
import sys
from typing import Any

STARTED = "harness started\n"  # on standard error, before any of the solution runs
SOLUTION = "solution.py"


def set_limits(seconds: float, memory: int, in_bubblewrap: bool) -> None:
    """The alarm and the CPU limit end the program even if its parent has been killed."""
    with contextlib.suppress(ImportError):  # Windows has none of these
        import resource
        import signal

        signal.alarm(int(seconds) + 2)
        limits = {"AS": memory, "CPU": int(seconds) + 2, "FSIZE": 2**23, "CORE": 0, "NOFILE": 64}
        if in_bubblewrap:  # outside a user namespace this would count all of the user's processes
            limits["NPROC"] = 32
        for name, value in limits.items():
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (value, value))


def plain(value: Any) -> Any:
    """A subclass as its built-in base: a Counter is a dict."""
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, frozenset):
        return set(value)
    for kind in (list, tuple, set):
        if isinstance(value, kind):
            return kind(map(plain, value))
    return value


def describe(error: BaseException, source: str) -> str:
    """A traceback with the solution's frames only."""
    import traceback

    lines = source.split("\n")
    frames = []
    for frame, number in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_filename == SOLUTION:
            text = lines[number - 1].strip()[:160] if 0 < (number or 0) <= len(lines) else ""
            frames.append(f"line {number}, in {frame.f_code.co_name}: {text}")
    if isinstance(error, SyntaxError) and error.filename == SOLUTION:
        frames.append(f"line {error.lineno}: {(error.text or '').strip()[:160]}")
    message = error.msg if isinstance(error, SyntaxError) else str(error)
    return "\n".join([f"{type(error).__name__}: {message[:300]}", *[*dict.fromkeys(frames)][-4:]])


def run_calls(source: str, calls: list[str], namespace: dict[str, Any]) -> None:
    results = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever the solution prints is no result
    sources = {SOLUTION: source}
    for name in filter(os.path.exists, ("before.py", "after.py")):
        with open(name, encoding="utf-8") as file:
            sources[name] = file.read()
    try:
        for name in ("before.py", SOLUTION, "after.py"):
            if name in sources:
                exec(compile(sources[name], name, "exec"), namespace)
        for call in calls:
            print(json.dumps({"value": repr(plain(eval(call, namespace)))}), file=results)
    except BaseException as error:
        print(json.dumps({"error": describe(error, source)}), file=results)
    os._exit(0)  # without waiting for threads that it started


def main() -> None:
    set_limits(float(sys.argv[1]), int(sys.argv[2]), sys.argv[3] == "1")
    os.environ.clear()
    sys.argv = [SOLUTION]
    with open(SOLUTION, encoding="utf-8") as file:
        source = file.read()
    os.write(2, STARTED.encode())
    name = "solution" if os.path.exists("calls.json") else "__main__"
    module = sys.modules[name] = type(sys)(name)  # dataclasses and pickle look their module up
    vars(module).update(exit=sys.exit, quit=sys.exit)  # which `python -S` lacks
    if name == "solution":
        with open("calls.json", encoding="utf-8") as file:
            run_calls(source, json.load(file), vars(module))
    try:
        exec(compile(source, SOLUTION, "exec"), vars(module))
    except Exception as error:
        sys.exit("\n" + json.dumps({"error": describe(error, source)}))


if __name__ == "__main__":
    main()
