"""`rlwb`. Commands import what they need when they run, so that `--help` is quick."""

import logging
import sys

import typer

from rlworkbench.cli import course, files, models, searches, teaching, templates
from rlworkbench.core.errors import UserError
from rlworkbench.core.garbage import collect_seldom

app = typer.Typer(
    help="Learn reinforcement learning for language models by running it.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(course.lab)
app.command(
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
    options_metavar="[LESSON...] [-p KEY VALUE]... [OPTIONS]",
)(course.run)
app.command()(course.doctor)
app.command()(teaching.release)
app.command()(teaching.grade)
app.command()(teaching.site)
app.command()(models.train)
app.command()(models.compare)
app.command("eval")(models.evaluate)
app.command()(models.generalisation)
app.command()(models.memory)
app.command()(models.export)
app.command()(models.gate)
app.command()(templates.templates)
app.command()(searches.r2po)
app.command()(searches.salience)
app.command()(files.report)
app.command()(files.replay)
app.command()(files.verify)
app.command()(files.data)
app.command()(course.exercises)
app.command()(models.studies)
app.command()(models.build_pocket)


def main() -> None:
    """A user's mistake gets one line and exit status 2."""
    collect_seldom()
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    notices = logging.getLogger("rlworkbench")
    notices.handlers, notices.propagate = [logging.StreamHandler()], False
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
