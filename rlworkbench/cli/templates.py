"""`rlwb templates`: rank reprompt templates, or export one."""

import math
from typing import Annotated

import typer

from rlworkbench.cli.options import Columns, Encoding, Json, Settings, emit, overrides
from rlworkbench.errors import UserError


def templates(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[TEMPLATE...]", help="YAML files or presets. Default: all presets."
        ),
    ] = None,
    recipe: Annotated[str | None, typer.Option(help="A built-in name, or a YAML file.")] = None,
    model: Annotated[
        str | None, typer.Option(help="Default: pocket for the market, else SmolLM2.")
    ] = None,
    data: Annotated[str | None, typer.Option(help="A problem file or a built-in task.")] = None,
    problems: Annotated[int, typer.Option(min=2, help="How many to use.")] = 32,
    samples: Annotated[int, typer.Option(min=1, help="A teacher's answers to each.")] = 4,
    seed: int | None = None,
    settings: Settings = None,
    column: Columns = None,
    encoding: Encoding = None,
    check: Annotated[
        bool, typer.Option("--check", help="Exit with 1 unless each beats the controls.")
    ] = False,
    export: Annotated[
        str | None, typer.Option(help="Print one as YAML instead, for trl, verl or rlworkbench.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Rank reprompt templates against controls, or export one."""
    from rlworkbench.reprompt import PRESETS, find_template
    from rlworkbench.reprompt.files import to_yaml

    found = {name: find_template(name) for name in names or PRESETS}
    if export is not None:
        if len(found) != 1:
            raise UserError("Name the one template to export.")
        (template,), target = found.values(), export.lower()
        emit(as_json, template.export(target), *to_yaml(template, target).splitlines())
        return
    from rlworkbench.experiments.ranking import MEASURES, rank_templates

    chosen = overrides(settings, column, seed=seed, encoding=encoding, model=model, data=data)
    ranking = rank_templates(found, recipe=recipe, count=problems, samples=samples, **chosen)
    weak = [name for name in found if not ranking.beats_controls(name)]
    rows = [
        {
            "name": name,
            "control": name not in found,
            "beats_controls": name in found and name not in weak,
            **{measure: _plain(vars(ranking.interval(name, measure))) for measure in MEASURES},
        }
        for name in ranking.names
    ]
    lines = repr(ranking).splitlines()
    lines += [f"Not clearly better than the controls: {', '.join(weak)}."] * bool(weak)
    lines += [f"{name}: {warning}" for name in found for warning in found[name].warnings]
    scored = int(ranking.scores["problem"].nunique())
    emit(as_json, {"model": ranking.model, "problems": scored, "templates": rows}, *lines)
    if check and weak:
        raise typer.Exit(1)


def _plain(interval: dict[str, float]) -> dict[str, float | None]:
    """JSON has no NaN."""
    return {name: None if math.isnan(value) else value for name, value in interval.items()}
