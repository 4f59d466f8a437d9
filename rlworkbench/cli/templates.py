"""`rlwb templates`: rank reprompt templates, search for a better one, or export one."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rlworkbench.cli.options import Columns, Encoding, Json, Settings, emit, overrides, printable
from rlworkbench.core.errors import UserError

if TYPE_CHECKING:
    from rlworkbench.sdpo.ranking import Ranking


def templates(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[TEMPLATE...]",
            help="YAML files or presets. Default: the recipe's, and all presets.",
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
    beats: Annotated[
        str | None,
        typer.Option(metavar="TEMPLATE", help="Exit with 1 unless each clearly beats this one."),
    ] = None,
    search: Annotated[
        bool, typer.Option("--search", help="Look for a better one, from the one named.")
    ] = False,
    budget: Annotated[int, typer.Option(min=1, help="Templates that a search may try.")] = 12,
    out: Annotated[Path | None, typer.Option(help="Where a search saves its template.")] = None,
    export: Annotated[
        str | None, typer.Option(help="Print one as YAML instead, for trl, verl or rlworkbench.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Rank reprompt templates against controls, search for a better one, or export one."""
    from rlworkbench.sdpo.template_files import find_template, to_yaml

    found = {name: find_template(name) for name in names or ()}
    if export is not None:
        if len(found) != 1:
            raise UserError("Name the one template to export.")
        (template,), target = found.values(), export.lower()
        return emit(as_json, template.export(target), *to_yaml(template, target).splitlines())
    if beats is not None and (search or not found.keys() - {beats}):
        raise UserError("--beats compares named templates: rlwb templates A --beats B")
    if (search and len(found) > 1) or (out and not search):
        raise UserError("--search starts from one template at most, and --out is for its result.")
    if out and out.exists():
        raise UserError(f"{out} exists already. Choose another --out.")
    from rlworkbench.core.folders import default_folder
    from rlworkbench.sdpo.ranking import CONTROLS, STUDENT, rank_templates
    from rlworkbench.sdpo.search import FOUND, START, search_templates

    chosen = overrides(settings, column, seed=seed, encoding=encoding, model=model, data=data)
    chosen |= {"recipe": recipe, "count": problems, "samples": samples}
    if search:
        searched = search_templates(next(iter(found.values()), None), budget=budget, **chosen)
        out = out or default_folder("template") / "rlworkbench.yaml"
        searched.template.save(out)
        ranking, checked, pairs = searched.ranking, [FOUND], [(FOUND, START)]
        result = {"tried": searched.tried.to_dict("records"), "out": str(out)}
        lines = [*repr(searched).splitlines(), f"Saved as {out}"]
    else:
        rival = {} if beats is None else {beats: find_template(beats)}
        ranking = rank_templates(found | rival, **chosen)
        ranked = [name for name in ranking.names if name not in (STUDENT, *CONTROLS)]
        checked = [name for name in found or ranked if name != beats]
        if beats is not None:
            pairs = [(name, beats) for name in checked]
        elif found:
            pairs = [(checked[0], other) for other in checked[1:]]
        else:
            pairs = [(next(name for name in ranked if name != "default"), "default")]
        result = {}
        lines = [*repr(ranking).splitlines(), *(ranking.verdict(*pair) for pair in pairs)]
    weak = [name for name in checked if not ranking.beats_controls(name)]
    if weak:
        lines.append(f"Not clearly better than the controls: {', '.join(weak)}.")
    emit(as_json, _summary(ranking, pairs) | result, *lines)
    lost = beats is not None and not all(ranking.beats(*pair) for pair in pairs)
    broken = ranking.feedback_fault and (check or beats is not None)
    if broken:
        typer.echo(f"The check fails: {printable(ranking.feedback_fault)}", err=True)
    if lost or broken or (check and weak):
        raise typer.Exit(1)


def _summary(ranking: "Ranking", pairs: list[tuple[str, str]]) -> dict[str, Any]:
    from rlworkbench.sdpo.ranking import CONTROLS, MEASURES, STUDENT

    controls = (STUDENT, *CONTROLS)
    rows = [
        {
            "name": name,
            "control": name in controls,
            "beats_controls": name not in controls and ranking.beats_controls(name),
            **{measure: _plain(vars(ranking.interval(name, measure))) for measure in MEASURES},
        }
        for name in ranking.names
    ]
    differences = [
        {"name": name, "other": other, **_plain(vars(ranking.difference(name, other)))}
        | {"beats": ranking.beats(name, other), "verdict": ranking.verdict(name, other)}
        for name, other in pairs
    ]
    return {
        "model": ranking.model,
        "problems": int(ranking.scores["problem"].nunique()),
        "templates": rows,
        "differences": differences,
        "warnings": list(ranking.warnings),
    }


def _plain(interval: dict[str, float]) -> dict[str, float | None]:
    """JSON has no NaN."""
    return {name: None if math.isnan(value) else value for name, value in interval.items()}
