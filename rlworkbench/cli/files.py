"""Commands that read files and runs, and need no model."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from rlworkbench.cli.options import Columns, Encoding, Json, emit, pairs
from rlworkbench.core.errors import UserError
from rlworkbench.core.sandbox.programs import NoSandbox


def data(
    file: str,
    column: Columns = None,
    encoding: Encoding = None,
    split: Annotated[
        str, typer.Option(help="Of a folder, hub data set or built-in task.")
    ] = "train",
    verifier: Annotated[str | None, typer.Option(help="A name, or file.py:function.")] = None,
    check: Annotated[bool, typer.Option(help="Grade each reference, and a wrong answer.")] = True,
    as_json: Json = False,
) -> None:
    """Show how a problem file, folder, hub data set or built-in task is read and graded."""
    from rlworkbench.tasks.problems import load_problems, unused_columns
    from rlworkbench.tasks.task import Task, fault_under, is_built_in, load_task, suited
    from rlworkbench.tasks.verifiers import (
        CODE_VERIFIERS,
        VERIFIERS,
        describe_choice,
        find_verifier,
        try_verifier,
    )

    if is_built_in(file) and split in ("train", "validation", "test"):
        task = load_task(file)
        problems = getattr(task, split)
        check = False
    else:
        problems = load_problems(file, columns=pairs(column), split=split, encoding=encoding)
        task = suited(Task(problems, (), ()))
    name, why = (verifier, "--verifier names it") if verifier else (task.verifier, task.why)
    grader = find_verifier(name)
    read = [parameter.name for parameter in grader.call.parameters]
    unused = unused_columns(problems, pairs(column), name in CODE_VERIFIERS, read)
    notes = [describe_choice(name, why, unused)]
    fault = fault_under(task, verifier)
    if check and not fault:
        try:
            graded = try_verifier(problems, grader, name if name in VERIFIERS else "", seconds=600)
            notes += [graded.summary, *graded.warnings]
            fault = graded.fault(name in VERIFIERS)
        except NoSandbox as refusal:
            fault = str(refusal)
    lines = [f"{len(problems):,} problems.", *notes]
    for problem in problems[:5]:
        lines += ["", *(f"{turn['role']}: {turn['content'][:300]}" for turn in problem.history)]
        lines += [f"tool: {tool['function']['name']}" for tool in problem.tools]
        lines.append(f"prompt: {problem.prompt[:300]}")
        lines += [f"{turn['role']}: {turn['content'][:300]}" for turn in problem.later]
        lines.append(f"answer: {problem.answer[:300]}")
    rows = [{"prompt": problem.prompt, "answer": problem.answer} for problem in problems]
    emit(as_json, {"problems": rows, "verifier": name, "unused": unused, "notes": notes}, *lines)
    if check and fault:
        raise UserError(f"{fault} To only read the file, add --no-check.")


def verify(
    file: Path,
    strict: Annotated[bool, typer.Option("--strict", help="Refuse unmarked answers.")] = False,
    tolerance: Annotated[float, typer.Option(min=0, max=1, help="Relative.")] = 0.0,
    column: Columns = None,
    encoding: Encoding = None,
    ordered: Annotated[bool, typer.Option("--ordered", help="A list's order counts.")] = False,
    as_json: Json = False,
) -> None:
    """Check each row's `response` against its `gold`."""
    from rlworkbench.rlvr.verifiers.answer import check_answer
    from rlworkbench.tasks.problems import load_responses

    verdicts = [
        check_answer(
            response, gold, prompt=prompt, strict=strict, tolerance=tolerance, ordered=ordered
        )
        for response, gold, prompt in load_responses(file, pairs(column), encoding)
    ]
    statuses = [verdict.status.value for verdict in verdicts]
    lines = [f"{n:>5} {v.status:<11} {v.evidence}" for n, v in enumerate(verdicts, 1)]
    totals = ", ".join(f"{count} {status}" for status, count in Counter(statuses).items())
    emit(as_json, {"statuses": statuses}, *lines, totals)


def report(run: Path, as_json: Json = False) -> None:
    """Show what a run kept, against the eight things that a run must keep."""
    from rlworkbench.training.run import load_run

    items = load_run(run).report().to_dict("records")
    lines = []
    for number, item in enumerate(items, 1):
        mark = "" if item["kept"] else " (NOT MET)"
        lines += [f"{number}. {item['item']}{mark}", f"   {item['finding']}"]
    emit(as_json, {"items": items}, *lines)


def replay(
    run: Path,
    reward: Annotated[str, typer.Option(help="A mapping's name, or file.py:function.")] = "binary",
    verifier: Annotated[str | None, typer.Option(help="Verify the stored text again.")] = None,
    as_json: Json = False,
) -> None:
    """Rescore a run's stored samples under another reward, without sampling."""
    from rlworkbench.training.run import load_run

    table = load_run(run).replay(reward, verifier)
    if table["new_reward"].isna().all():
        raise UserError(f"No sample of {run} got a reward from {reward}.")
    result = {}
    lines = []
    for name, prefix in (("stored", ""), ("replayed", "new_")):
        rewards = table[f"{prefix}reward"]
        label = table[f"{prefix}mapping"][0]
        mixed = (rewards.groupby([table["step"], table["group"]]).nunique() > 1).mean()
        result[name] = {"mapping": label, "reward": rewards.mean(), "mixed_groups": mixed}
        lines.append(
            f"{name:<9}{label}: mean reward {rewards.mean():.3f}, {mixed:.0%} of groups mixed"
        )
    emit(as_json, result, *lines)
