"""The sandbox's side of gym.py. It is copied there, so it imports nothing of ours."""

import ast
import dataclasses
import importlib
import importlib.util
import json
import math
import os
import random
import re
import sys
from enum import Enum
from fractions import Fraction
from typing import Any

# The gym seeds problem i with seed + i, so its neighbouring seeds share nearly every problem.
SEED_STRIDE = 1_000_003
PATIENCE = 200  # repeats in a row that show a task has no new questions
# These hand the answer to SymPy's `parse_expr`, which runs it as Python.
ARITHMETIC = {"countdown", "puzzle24"}
ALGEBRA = {"intermediate_integration", "polynomial_multiplication", "simple_integration"}
FUNCTIONS = set("Abs acos asin atan cos cosh cot csc exp ln log sec sin sinh sqrt tan tanh".split())
# These have one right answer, and their scorers give full marks to some others too.
ONE_TEXT = {"figlet_font", "game_of_life", "game_of_life_halting"}
ONE_TEXT |= {"letter_jumble", "spell_backward", "word_sorting"}
ONE_LIST_OF_NUMBERS = {"fraction_simplification", "number_sorting", "time_intervals"}
ONE_NUMBER = {"gsm_symbolic", "number_format"}


def serve() -> str:
    with open("request.json", encoding="utf-8") as file:
        request = json.load(file)
    sys.path += request["libraries"]
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", HOME=os.getcwd())
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    job: Any = {"generate": generate, "score": score}[request["job"]]
    return json.dumps(job(**request["task"], **request["arguments"]))


def load(name: str, module: str) -> tuple[Any, Any]:
    """A task's class and its config's, without the __init__ files that import every task."""
    parts = module.split(".")
    for depth in (1, 2):
        package = ".".join(parts[:depth])
        spec = importlib.util.find_spec(package)
        assert spec is not None
        sys.modules[package] = importlib.util.module_from_spec(spec)
    importlib.import_module("reasoning_gym.coaching")  # first, or a circular import fails
    importlib.import_module(module)
    return sys.modules["reasoning_gym.factory"].DATASETS[name]


def generate(name: str, module: str, options: dict[str, Any], size: int, seed: int) -> Any:
    task, config = load(name, module)
    known = [field.name for field in dataclasses.fields(config)]
    if strange := [key for key in options if key not in known]:
        return {"error": f"It has no option {strange[0]!r}. Choose from: {', '.join(known)}."}
    start, draws = seed * SEED_STRIDE % 2**31, 5 * size + PATIENCE
    random.seed(start)  # some tasks use the global generators
    importlib.import_module("numpy").random.seed(start)
    dataset = task(config(**options, seed=start, size=draws))
    made: dict[str, tuple[str, str, str]] = {}
    repeats = 0
    for index in range(draws):
        entry = literal(dataset[index])
        key = " ".join(entry["question"].casefold().split())
        repeats = repeats + 1 if key in made else 0
        made.setdefault(key, (entry.pop("question"), reference(name, entry), repr(entry)))
        if len(made) == size or repeats == PATIENCE:
            break
    return {"made": list(made.values())}


def literal(value: Any) -> Any:
    """What `literal_eval` can read back. JSON would lose the tuples and keys that scorers need."""
    if isinstance(value, Enum):
        return literal(value.value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {literal(key): literal(item) for key, item in value.items()}
    for kind in (list, tuple, set):
        if isinstance(value, kind):
            return kind(map(literal, value))
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if value is None or is_number else str(value)


def reference(name: str, entry: dict[str, Any]) -> str:
    if name == "graph_color":
        return json.dumps(entry["metadata"]["possible_answer"])
    if name == "rubiks_cube":
        return entry["metadata"]["example_correct_answer"].strip()
    return "" if entry["answer"] is None else str(entry["answer"]).strip()


def score(name: str, module: str, options: dict[str, Any], entry: str, answer: str) -> Any:
    if name in ARITHMETIC | ALGEBRA and not is_formula(answer, name in ALGEBRA):
        return {"score": 0.0}
    task, config = load(name, module)
    dataset, problem = task(config(**options, seed=0)), ast.literal_eval(entry)
    if name != "bitwise_arithmetic":  # which evaluates its own question, never the answer
        vars(sys.modules[module])["eval"] = ast.literal_eval
    if isinstance(problem["answer"], str) and answer == problem["answer"].strip():
        answer = problem["answer"]  # with the outer spaces that some scorers insist on
    try:
        marks = float(dataset.score_answer(answer, problem))
        if marks >= 1 and not deserves_full_marks(name, answer, problem):
            marks = 0.0
    except Exception:  # many scorers raise on text that they cannot read
        marks = 0.0
    return {"score": min(marks, 1.0) if marks > 0 else 0.0}


def is_formula(text: str, algebra: bool) -> bool:
    """Numbers and + - * /. Algebra may also have powers, letters and the usual functions."""
    allowed: tuple[type, ...] = (ast.Expression, ast.BinOp, ast.UnaryOp, ast.Constant, ast.UAdd)
    allowed += (ast.USub, ast.Add, ast.Sub, ast.Mult, ast.Div)
    if algebra:
        allowed += (ast.Pow, ast.Name, ast.Load, ast.Call)
    if not re.fullmatch(r"[A-Za-z0-9\s.+*/()-]+" if algebra else r"[0-9\s+*/()-]+", text):
        return False
    try:
        nodes = list(ast.walk(ast.parse(text, mode="eval")))
    except (SyntaxError, RecursionError, MemoryError):
        return False
    words = {node.id for node in nodes if isinstance(node, ast.Name) and len(node.id) > 1}
    return words <= FUNCTIONS | {"pi"} and all(isinstance(node, allowed) for node in nodes)


def deserves_full_marks(name: str, answer: str, problem: dict[str, Any]) -> bool:
    """A second look, for the tasks whose scorers pay for wrong answers."""
    gold = problem["answer"]
    if name in ONE_TEXT:
        return "".join(answer.lower().split()) == "".join(gold.lower().split())
    if name in ONE_NUMBER:
        return numbers(answer.replace(",", "")) == numbers(gold.replace(",", ""))
    if name in ONE_LIST_OF_NUMBERS:
        return numbers(answer) == numbers(gold)
    if name == "advanced_geometry":  # else whatever follows a point is skipped
        return len(numbers(answer)) == len(numbers(gold))
    if name == "coin_flip":  # else "0" passes, as the start of 0.25
        return math.isclose(Fraction(answer), Fraction(gold), rel_tol=1e-3)
    if name == "puzzle24":  # else any four numbers pass, and so does 24.5
        value = importlib.import_module("sympy").parse_expr(answer)
        used = sorted(int(number) for number in re.findall(r"\d+", answer))
        return bool(value == 24) and used == sorted(problem["metadata"]["numbers"])
    if name == "sokoban":  # else whatever follows the solution is skipped
        return bool(re.fullmatch("[UDLR ]+", answer))
    return True


def numbers(text: str) -> list[float]:
    return [float(number) for number in re.findall(r"-?\d+\.?\d*(?:[eE][+-]?\d+)?", text)]
