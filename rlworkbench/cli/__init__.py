"""`rlwb`. Commands import what they need when they run, so that `--help` is quick."""

import logging
import sys
from functools import cache

import typer

from rlworkbench.cli import course, doctor, files, topics, training
from rlworkbench.core.errors import UserError
from rlworkbench.core.startup import collect_seldom
from rlworkbench.course.launch import has_instructor_package, instructor_module

_ANY_ARGUMENTS = {"allow_extra_args": True, "ignore_unknown_options": True}
_FOR_INSTRUCTORS = (
    "release grade totals autograder slides site exercises store-checks store-results studies "
    "build-pocket"
).split()

app = typer.Typer(
    help="Learn reinforcement learning for language models by running it.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(course.lab)
app.command(
    context_settings=_ANY_ARGUMENTS, options_metavar="[LESSON...] [-p KEY VALUE]... [OPTIONS]"
)(course.run)
app.command()(doctor.doctor)
app.command()(training.train)
app.command()(training.compare)
app.command("eval")(training.evaluate)
app.command()(training.generalisation)
app.command()(training.memory)
app.command()(training.export)
app.command()(topics.gate)
app.command()(topics.templates)
app.command()(topics.r2po)
app.command()(topics.salience)
app.command()(files.report)
app.command()(files.replay)
app.command()(files.verify)
app.command()(files.data)


@cache
def _add_instructor_commands() -> None:
    """Not on import, since the instructor's package imports this one."""
    for name in _FOR_INSTRUCTORS:
        if has_instructor_package():
            commands = instructor_module("cli", name)
            app.command(name)(getattr(commands, name.replace("-", "_")))
        else:
            app.command(name, context_settings=_ANY_ARGUMENTS)(_say_how_to_install)


def _say_how_to_install(context: typer.Context) -> None:
    """Needs the instructor's package: pip install ./instructor"""
    instructor_module("cli", f"`rlwb {context.info_name}`")


def main() -> None:
    """A user's mistake gets one line and exit status 2."""
    collect_seldom()
    _add_instructor_commands()
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    notices = logging.getLogger("rlworkbench")
    notices.handlers = [logging.StreamHandler()]
    notices.propagate = False
    try:
        status = app(sys.argv[1:] or ["--help"], prog_name="rlwb", standalone_mode=False)
    except Exception as error:
        # Usage errors are known by their method: typer's base class for them varies by version.
        usage = getattr(error, "format_message", None)
        if not (usage or isinstance(error, UserError | OSError)):
            raise
        print("rlwb:", *(usage() if usage else str(error)).split("\n"), file=sys.stderr)
        status = 2
    sys.exit(status)
