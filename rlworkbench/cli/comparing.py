"""`rlwb compare`: train several seeds, or set stored runs side by side."""

import json
from pathlib import Path
from typing import Annotated

import typer

from rlworkbench.cli.options import Json, Settings, emit, overrides
from rlworkbench.core.errors import UserError


def compare(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="RECIPE | RUN...", help="A recipe to train, or stored runs."),
    ],
    seeds: Annotated[int | None, typer.Option(min=2, help="How many, from 0. Default: 3.")] = None,
    settings: Settings = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Runs at once.")] = None,
    out: Annotated[Path | None, typer.Option(help="A folder for the runs.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with those in it.")] = False,
    plot: Annotated[Path | None, typer.Option(help="A new HTML file for the curves.")] = None,
    as_json: Json = False,
) -> None:
    """Train one recipe over several seeds, or compare run folders."""
    from rlworkbench.experiments.seeds import compare
    from rlworkbench.experiments.stored import compare_runs
    from rlworkbench.training.recipe import load_recipe
    from rlworkbench.training.recipe_files import built_in_recipes

    if plot and plot.exists():
        raise UserError(f"{plot} exists already. Choose another --plot.")
    if len(sources) == 1 and (sources[0] in built_in_recipes() or not Path(sources[0]).is_dir()):
        chosen = load_recipe(sources[0], **overrides(settings, None))
        found = compare(chosen, seeds=range(seeds or 3), out=out, resume=resume, workers=workers)
    elif seeds or settings or workers or out or resume:
        raise UserError("Stored runs are only read. To train, name one recipe.")
    else:
        found = compare_runs(*sources)
    if plot:
        from rlworkbench.ui.figures import curves

        curves(found, "accuracy", "Training accuracy of each arm").write_html(plot)
    steps = found.curves.reindex(columns=["arm", "step", "accuracy"])
    means = steps.pivot_table("accuracy", "step", "arm", sort=False).sort_index()
    tables = {
        "differences": found.differences,
        "settings": found.settings,
        "curves": means.iloc[:: -max(1, len(means) // 8)][::-1].round(3).reset_index(),
        "replies": found.replies.sort_values("prompt", kind="stable").head(3 * len(found.arms)),
    }
    lines = repr(found).splitlines()
    for name, table in tables.items():
        if len(table):
            lines += ["", f"{name}:", *table.to_string(index=False, max_colwidth=60).splitlines()]
    tables |= {"runs": found.results, "curves": steps, "replies": found.replies}
    result = {name: json.loads(table.to_json(orient="records")) for name, table in tables.items()}
    emit(as_json, result | {"warnings": found.warnings}, *lines)
