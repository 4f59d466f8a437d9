"""The commands that join `rlwb`. Each imports what it needs when it runs."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from rlworkbench.cli.options import Json, emit
from rlworkbench.core.errors import require_known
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
    gradescope: Annotated[
        bool, typer.Option("--gradescope", help="PATH is one student's folder. Add results.json.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Mark exercises, and write a CSV file and feedback for each student."""
    from rlworkbench_instructor.marking.gradescope import results
    from rlworkbench_instructor.marking.marks import grade
    from rlworkbench_instructor.marking.report import write_report

    if out:
        with new_folder(out) as scratch:
            write_report(students := grade(path, lessons or (), cohort, gradescope), scratch)
    else:
        students = grade(path, lessons or (), cohort, gradescope)
        write_report(students, out := default_folder("grades", root=Path()))
    out = out.expanduser().resolve()
    if gradescope:
        (out / "results.json").write_text(json.dumps(results(students[0]), indent=1), "utf-8")
    rows = [
        {"name": s.name, "score": s.score, "max_score": len(s.marks), "notes": s.notes}
        | {"exercises": [vars(mark) for mark in s.marks]}
        for s in students
    ]
    lines = [" ".join([f"{s.score} of {len(s.marks)}  {s.name}.", *s.notes]) for s in students]
    emit(as_json, {"submissions": rows, "out": str(out)}, *lines, f"Written to {out}.")


def totals(
    folder: Annotated[Path, typer.Argument(help="Of `rlwb grade`, with written.csv filled in.")],
    as_json: Json = False,
) -> None:
    """Add the points for written answers to those for code, in totals.csv."""
    from rlworkbench_instructor.marking.report import write_table
    from rlworkbench_instructor.marking.written import totals

    rows = totals(folder)
    write_table(folder / "totals.csv", [*rows[0]], (row.values() for row in rows))
    waiting = sum(row["total"] is None for row in rows)
    line = f"Written to {folder / 'totals.csv'}. {waiting} of {len(rows)} have unmarked answers."
    emit(as_json, {"students": rows, "out": str(folder / "totals.csv")}, line)


def autograder(
    lesson: Annotated[str, typer.Argument(help="Such as a2, or 02 for that lesson's exercises.")],
    cohort: Cohort = 0,
    out: Annotated[Path, typer.Option(help="A new zip file.")] = Path("autograder.zip"),
    sandbox: Annotated[
        bool, typer.Option(help="Without one, a student's code can read the solutions.")
    ] = True,
) -> None:
    """Write a bundle for Gradescope's autograder. It holds the solutions."""
    from rlworkbench_instructor.marking.gradescope import write_bundle

    write_bundle(out, lesson, cohort, sandbox)
    print(out)


def slides(
    lessons: Annotated[list[str] | None, typer.Argument(help="Default: all of them.")] = None,
    out: Annotated[Path, typer.Option(help="A new folder.")] = Path("slides"),
) -> None:
    """Make a deck from each lesson and its stored results."""
    from rlworkbench.course import launch
    from rlworkbench_instructor.slides import write_decks

    known = {launch.lesson_number(path.stem): path for path in launch.lessons()}
    numbers = [launch.lesson_number(name) for name in lessons or known]
    require_known("lesson", numbers, known)
    print(*write_decks([known[number] for number in numbers], out), sep="\n")


def store_results(
    executed: Annotated[Path, typer.Option(help="Lessons that passed here are reused.")] = Path(
        "executed"
    ),
    jobs: Annotated[int, typer.Option(min=1, help="Lessons to run at once.")] = 1,
) -> None:
    """Run the lessons, and store their results in them, with a picture of each figure."""
    from rlworkbench.course.launch import readings
    from rlworkbench_instructor.lesson_results import store_results

    store_results(readings(), executed, jobs)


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
