"""Commands for the notebooks."""

import subprocess
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from rlworkbench.cli.options import Json, emit, literal
from rlworkbench.core.errors import UserError
from rlworkbench.course import launch


def lab(
    folder: Annotated[
        Path | None, typer.Option(help="For your copy. Default: rlworkbench-course.")
    ] = None,
    jupyter: Annotated[list[str] | None, typer.Argument(help="After --, for JupyterLab.")] = None,
) -> None:
    """Open your own copy of the course in JupyterLab. Your edits are always kept."""
    command, environment = launch.lab_command(launch.working_copy(folder), jupyter or [])
    with subprocess.Popen(command, env=environment) as server:
        while server.poll() is None:
            try:
                server.wait()
            except KeyboardInterrupt:  # JupyterLab gets it too, and asks before it stops
                continue
    raise typer.Exit(server.returncode)


def run(
    context: typer.Context,
    tier: Annotated[str | None, typer.Option(help="pocket, laptop or gpu.")] = None,
    solutions: Annotated[bool, typer.Option("--solutions", help="Their solutions too.")] = False,
    out: Annotated[Path, typer.Option(help="For the executed notebooks.")] = Path("executed"),
    timeout: Annotated[int | None, typer.Option(min=1, help="Seconds for each cell.")] = None,
    jobs: Annotated[int, typer.Option("--jobs", "-j", min=1, help="Notebooks at once.")] = 1,
    junit: Annotated[Path | None, typer.Option(help="Write JUnit XML here.")] = None,
    without_learning: Annotated[
        bool,
        typer.Option(
            "--without-learning", help="At learning rate 0, every claim about learning must fail."
        ),
    ] = False,
    as_json: Json = False,
    leave_widgets: Annotated[
        bool,
        typer.Option("--leave-widgets", help="Do not press buttons or move controls at the end."),
    ] = False,
) -> None:
    """Execute lessons, by number or path (default: all). -p KEY VALUE sets a parameter."""
    from rlworkbench.course.runner import require_junit_replaceable, run_notebooks, write_junit

    lessons, parameters = _lessons_and_parameters(context.args)
    if junit:
        require_junit_replaceable(junit)
    if tier:
        parameters["tier"] = tier
    if without_learning and not lessons:
        paths = launch.lessons()
    else:
        paths = launch.find_notebooks(lessons, solutions)
    results = run_notebooks(paths, out, parameters, timeout, jobs, without_learning, leave_widgets)
    if junit:
        write_junit(results, junit)
    lines = []
    for result in results:
        held = sum(claim["holds"] for claim in result.claims)
        lines.append(
            f"{'ok    ' if result.ok else 'FAILED'} {result.name}: {result.seconds:.0f} s, "
            f"{held} of {len(result.claims)} claims hold"
        )
        claims = zip(result.claim_cells, result.claims, strict=True)
        lines += [f"       cell {n}: false: {c['text']}" for n, c in claims if not c["holds"]]
        lines += [f"       {error}" for error in result.errors]
        lines += [f"       skipped: {reason}" for reason in result.skipped]
    emit(as_json, {"notebooks": [asdict(result) for result in results]}, *lines)
    raise typer.Exit(0 if all(result.ok for result in results) else 1)


def _lessons_and_parameters(words: list[str]) -> tuple[list[str], dict[str, Any]]:
    """typer has no repeatable option with two values, so -p is read here."""
    lessons = []
    parameters = {}
    rest = iter(words)
    for word in rest:
        if word in ("-p", "--parameter"):
            key, value = next(rest, None), next(rest, None)
            if key is None or value is None:
                raise UserError("-p needs a name and a value, as in: -p seed 1")
            parameters[key] = literal(value)
        elif word.startswith("-"):
            raise UserError(f"No such option: {word}")
        else:
            lessons.append(word)
    return lessons, parameters
