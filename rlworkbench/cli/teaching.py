"""Commands for instructors."""

from pathlib import Path
from typing import Annotated

import typer

from rlworkbench.cli.options import Json, emit
from rlworkbench.core.folders import default_folder, new_folder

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
    from rlworkbench.course.release import release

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
    from rlworkbench.course.grading.marks import grade
    from rlworkbench.course.grading.report import write_report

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
    from rlworkbench.course.site import build_site

    index = build_site(out, executed, lessons or ())
    emit(as_json, {"index": str(index)}, f"Open {index}")
