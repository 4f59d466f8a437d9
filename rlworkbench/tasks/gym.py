"""Reasoning Gym's generated tasks, by name. Its code only ever runs in the sandbox."""

import importlib.util
import json
import re
import site
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from rlworkbench.core import syntax
from rlworkbench.core.errors import UserError, unknown
from rlworkbench.core.records import Problem, Status, Verdict
from rlworkbench.core.sandbox.programs import Limits, run_harness
from rlworkbench.core.thinking import without_thinking

PREFIX = "reasoning-gym:"
INSTRUCTION = "Give your final answer, and nothing else, between <answer> and </answer> tags."
NO_REFERENCE = "any answer that the task's scorer accepts"
SIZE, MAX_SIZE = 500, 100_000
MAX_ANSWER, MAX_BARE_ANSWER = 20_000, 80  # characters
GENERATING = Limits(seconds=600, memory_bytes=2**33, output_bytes=2**29)
SCORING = Limits(seconds=15, memory_bytes=2**32)
REFUSED = {
    "composite": "it only mixes other tasks",
    "propositional_logic": "its scorer gives full marks for repeating a premise",
}
_CHILD = Path(__file__).with_name("gym_child.py")


def problems(source: str) -> list[Problem]:
    """The problems of `reasoning-gym:NAME[:key=value,...]`, with no question twice."""
    name, _, written = source.removeprefix(PREFIX).partition(":")
    if name in REFUSED:
        raise UserError(f"{PREFIX}{name} is not offered: {REFUSED[name]}. Choose another task.")
    if name not in _modules():
        raise unknown("Reasoning Gym task", name, names())
    options = _options(written, source)
    size, seed = options.pop("size", SIZE), options.pop("seed", 0)
    if type(size) is not int or not 1 <= size <= MAX_SIZE:
        raise UserError(f"In {source}, set size to a whole number from 1 to {MAX_SIZE:,}.")
    if type(seed) is not int or seed < 0:
        raise UserError(f"In {source}, set seed to a whole number, 0 or more.")
    reply = _ask("generate", name, json.dumps(options), GENERATING, size=size, seed=seed)
    if reply is None:
        raise UserError(f"{source} took over {GENERATING.seconds} seconds. Lower its size.")
    if "error" in reply:
        raise UserError(f"{source} made no problems. Change its options. {reply['error']}")
    return [_problem(name, options, *made) for made in reply["made"]]


def names() -> list[str]:
    """The tasks that are offered."""
    return sorted(set(_modules()) - set(REFUSED))


def _options(written: str, source: str) -> dict[str, Any]:
    """Values are JSON, or else text. A comma inside [brackets] belongs to its value."""
    options: dict[str, Any] = {}
    for pair in re.split(r",(?![^\[]*\])", written) if written else ():
        key, _, value = (part.strip() for part in pair.partition("="))
        if not key or not value or key in options:
            raise UserError(f"Cannot use {pair!r} in {source}. Write each key=value once.")
        try:
            options[key] = json.loads(value.lower() if value in ("True", "False") else value)
        except ValueError:
            is_list = value.startswith("[") and value.endswith("]")
            options[key] = [word.strip() for word in value[1:-1].split(",")] if is_list else value
    return options


def _problem(
    name: str, options: dict[str, Any], question: str, reference: str, entry: str
) -> Problem:
    return Problem(
        prompt=f"{question.rstrip()}\n\n{INSTRUCTION}",
        answer=reference or NO_REFERENCE,
        solution=f"<answer>{reference}</answer>" if reference else "",
        kind=name,
        extra={"gym_task": name, "gym_options": json.dumps(options), "gym_entry": entry},
    )


def check(response: str, problem: Problem) -> Verdict:
    """Correct only for full marks. `score` keeps the partial marks."""
    answer = _final_answer(without_thinking(response) or "")
    if not answer or len(answer) > MAX_ANSWER:
        return Verdict(Status.invalid, evidence="no final answer between <answer> and </answer>")
    columns = [problem.extra.get(key) for key in ("gym_task", "gym_options", "gym_entry")]
    if not all(columns) or columns[0] not in _modules():
        return Verdict(Status.infra_error, 0.0, "this is no Reasoning Gym problem", answer)
    try:
        score = _score(*columns, answer)
    except TimeoutError:
        return Verdict(Status.timeout, 0.0, f"scoring took over {SCORING.seconds} seconds", answer)
    except ChildProcessError as error:
        return Verdict(Status.infra_error, 0.0, str(error), answer)
    status = Status.correct if score == 1 else Status.wrong
    return Verdict(status, score, f"the task's scorer gave {score:.3g} of 1", answer)


def _final_answer(text: str) -> str:
    """The last tags, else the last box, else a short reply. Empty if it is cut off."""
    if len(pieces := re.split("(?i)<answer>", text)) > 1:
        inside, *after = re.split("(?i)</answer>", pieces[-1])
        return inside.strip() if after else ""
    if "\\boxed{" in text:
        inside, depth = text.rpartition("\\boxed{")[2], 1
        for brace in re.finditer("[{}]", inside):
            depth += 1 if brace[0] == "{" else -1
            if depth == 0:
                return inside[: brace.start()].strip()
        return ""
    text = text.strip()
    return text if len(text) <= MAX_BARE_ANSWER and "</answer>" not in text.lower() else ""


@lru_cache(maxsize=4096)  # failures are raised, so that they are not remembered
def _score(name: str, options: str, entry: str, answer: str) -> float:
    reply = _ask("score", name, options, SCORING, entry=entry, answer=answer)
    if reply is None:
        raise TimeoutError
    if "error" in reply:
        raise ChildProcessError(reply["error"])
    return float(reply["score"])


def _ask(
    job: str, name: str, options: str, limits: Limits, **arguments: Any
) -> dict[str, Any] | None:
    """The reply of one of gym_child.py's jobs. None if time ran out."""
    user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    libraries = [str(_package().parent), *site.getsitepackages(), *user]
    task = {"name": name, "module": _modules()[name], "options": json.loads(options)}
    request = {"job": job, "libraries": libraries, "task": task, "arguments": arguments}
    files = {
        "solution.py": _CHILD.read_text("utf-8"),
        "request.json": json.dumps(request),
        "calls.json": json.dumps(["serve()"]),
    }
    done = run_harness(files, limits, libraries=libraries)
    if done.timed_out:
        return None
    try:
        reply = json.loads(done.stdout)
    except ValueError:
        return {"error": f"Its process ended early, with status {done.status}."}
    if "error" in reply:
        return {"error": reply["error"].splitlines()[0]}
    return json.loads(syntax.literal_eval(reply["value"]))


def _package() -> Path:
    spec = importlib.util.find_spec("reasoning_gym")
    if spec is None or spec.origin is None:
        raise UserError("Reasoning Gym is not installed. Run: pip install reasoning-gym==0.1.25")
    return Path(spec.origin).parent


@cache
def _modules() -> dict[str, str]:
    """Each task's module, read from the source because importing them all takes seconds."""
    package = _package()
    modules = {}
    for file in package.rglob("*.py"):
        if name := re.search(r'^DATASET_NAME = "(\w+)"', file.read_text("utf-8"), re.MULTILINE):
            modules[name[1]] = ".".join(file.relative_to(package.parent).with_suffix("").parts)
    return modules
