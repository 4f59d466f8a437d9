"""The commands that join `rlwb`. Each imports what it needs when it runs."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from rlworkbench.cli.options import Json, emit
from rlworkbench.core.store import default_folder, new_folder

Cohort = Annotated[int, typer.Option(min=0, help="The seed that varies a class's inputs.")]
Lessons = Annotated[
    list[str] | None, typer.Option("--lesson", help="02, 01b, a2 or diagnosis. May be repeated.")
]


def release(
    out: Annotated[Path, typer.Option(help="A new folder.")] = Path("student-copy"),
    cohort: Cohort = 0,
    lessons: Lessons = None,
    as_json: Json = False,
) -> None:
    """Write a student copy of the course, without solutions."""
    from rlworkbench_instructor.release import release

    files = [str(path) for path in release(out, cohort, lessons or ())]
    line = f"{len(files)} notebooks in {out}. Mark them with: rlwb grade FOLDER --cohort {cohort}"
    emit(as_json, {"files": files, "cohort": cohort}, line)


def grade(
    path: Annotated[Path, typer.Argument(help="A notebook, or a platform's folder or zip file.")],
    cohort: Annotated[
        int | None, typer.Option(min=0, help="As released. Default: each notebook's own.")
    ] = None,
    lessons: Lessons = None,
    out: Annotated[Path | None, typer.Option(help="Default: grades, grades-2 and so on.")] = None,
    as_json: Json = False,
) -> None:
    """Mark exercises, and write a CSV file and feedback for each student."""
    from rlworkbench_instructor.marking.marks import grade
    from rlworkbench_instructor.marking.report import write_report

    if out:
        with new_folder(out) as scratch:
            write_report(students := grade(path, lessons or (), cohort), scratch)
    else:
        students = grade(path, lessons or (), cohort)
        write_report(students, out := default_folder("grades", root=Path()))
    out = out.expanduser().resolve()
    rows = [
        {"name": s.name, "score": s.score, "max_score": len(s.marks), "notes": s.notes}
        | {"exercises": [vars(mark) for mark in s.marks]}
        for s in students
    ]
    lines = [" ".join([f"{s.score} of {len(s.marks)}  {s.name}.", *s.notes]) for s in students]
    emit(as_json, {"submissions": rows, "out": str(out)}, *lines, f"Written to {out}.")


def site(
    lessons: Annotated[list[str] | None, typer.Argument(help="Run only these lessons.")] = None,
    out: Annotated[Path, typer.Option(help="A new folder, or an earlier site.")] = Path("site"),
    executed: Annotated[Path, typer.Option(help="Lessons that passed here are reused.")] = Path(
        "executed"
    ),
    as_json: Json = False,
) -> None:
    """Run the lessons, and build them into a site that works offline."""
    from rlworkbench_instructor.site import build_site

    index = build_site(out, executed, lessons or ())
    emit(as_json, {"index": str(index)}, f"Open {index}")


def exercises(
    masters: Annotated[Path, typer.Argument(help="The folder of solution notebooks.")],
    out: Annotated[Path, typer.Argument(help="Where to write. An edited notebook there stops it.")],
) -> None:
    """Generate the student notebooks from their masters."""
    from rlworkbench_instructor.masters import write_student_notebooks

    for path in write_student_notebooks(masters, out):
        print(path, file=sys.stderr)


def store_checks() -> None:
    """Store the results that a student's check compares with, from the masters and the keys."""
    from rlworkbench_instructor.keys.results import store_checks

    store_checks()


def studies(
    names: Annotated[list[str] | None, typer.Argument(help="Default: all of them.")] = None,
) -> None:
    """Run the recorded studies again, and replace their result files."""
    from rlworkbench_instructor.studies.catalogue import STUDIES, find_study
    from rlworkbench_instructor.studies.recording import record

    for study in [find_study(name) for name in names or STUDIES]:
        print(record(study))


def build_pocket(
    out: Path,
    steps: Annotated[int | None, typer.Option(min=1, help="Default: as the shipped one.")] = None,
    seed: int = 0,
    agent: Annotated[bool, typer.Option("--agent", help="Build pocket-agent instead.")] = False,
    clues: Annotated[bool, typer.Option("--clues", help="Build pocket-clues instead.")] = False,
) -> None:
    """Pretrain the pocket model from random weights, on one CPU core."""
    import torch

    from rlworkbench_instructor.pretraining.agent import build_agent
    from rlworkbench_instructor.pretraining.build import build
    from rlworkbench_instructor.pretraining.clues import build_clues

    torch.set_num_threads(1)
    if agent:
        return build_agent(out, steps or 5000, seed)
    chances = build_clues(out, steps or 1500, seed) if clues else build(out, steps or 5000, seed)
    for name, chance in chances.items():
        print(f"{name}: {chance:.3f}")
