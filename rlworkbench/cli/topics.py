"""The topics' own commands: AdaKP's gate, SDPO's templates, and R2PO's search and probe."""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rlworkbench.cli.options import (
    Columns,
    Data,
    Encoding,
    Json,
    Model,
    Out,
    RecipeName,
    Resume,
    Settings,
    emit,
    literal,
    overrides,
    pairs,
    printable,
)
from rlworkbench.core.errors import UserError

if TYPE_CHECKING:
    from rlworkbench.sdpo.ranking import Ranking

_Llm = Annotated[
    str, typer.Option(help="'simulation', a server as MODEL@URL, or a local model's id or folder.")
]


def gate(
    recipe: RecipeName,
    model: Model = None,
    data: Data = None,
    seed: int | None = None,
    settings: Settings = None,
    column: Columns = None,
    encoding: Encoding = None,
    shuffle: Annotated[
        bool, typer.Option("--shuffle", help="Shuffle the scores: a control that should fail.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Check AdaKP's entropy proxy against leave-one-out accuracy. Exit 1 unless it passes."""
    from rlworkbench.training.recipe_files import load_recipe

    flags = {"model": model, "data": data, "seed": seed, "encoding": encoding}
    chosen = load_recipe(recipe, **overrides(settings, column, **flags))
    from rlworkbench.adakp.method import gate

    outcome = gate(chosen, progress=True)
    if shuffle:
        outcome = outcome.shuffled(chosen.seed)
    result = outcome.summary()
    emit(
        as_json,
        result,
        repr(outcome),
        "{hints} hints of {problems} problems; generated {proxy_tokens:,} tokens for the proxy and "
        "{leave_one_out_tokens:,} for leave-one-out".format(**result),
    )
    if not outcome.passed:
        raise typer.Exit(1)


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
        str | None, typer.Option(help="Or MODEL@URL. Default: pocket for the market, else SmolLM2.")
    ] = None,
    data: Data = None,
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
        bool, typer.Option("--search", help="Look for a better one than the first named.")
    ] = False,
    budget: Annotated[int, typer.Option(min=1, help="Templates that a search may try.")] = 12,
    out: Annotated[Path | None, typer.Option(help="Where a search saves its template.")] = None,
    source: Annotated[
        list[str] | None,
        typer.Option(help="Other feedback for a search to try. Default: evidence and examples."),
    ] = None,
    proposer: Annotated[
        str | None, typer.Option(help="A model, or MODEL@URL, that writes wordings for a search.")
    ] = None,
    folder: Annotated[Path | None, typer.Option(help="Where a search stores its work.")] = None,
    resume: Resume = False,
    export: Annotated[
        str | None, typer.Option(help="Print one as YAML instead, for trl, verl or rlworkbench.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Rank reprompt templates against controls, search for a better one, or export one."""
    from rlworkbench.sdpo.presets import find_template, to_yaml

    named = {name: find_template(name) for name in names or ()}
    if export is not None:
        if len(named) != 1:
            raise UserError("Name the one template to export.")
        (template,) = named.values()
        target = export.lower()
        return emit(as_json, template.export(target), *to_yaml(template, target).splitlines())
    if beats is not None and (search or not named.keys() - {beats}):
        raise UserError("--beats compares named templates: rlwb templates A --beats B")
    if not search and (out or source or proposer or folder or resume):
        raise UserError("--out, --source, --proposer, --folder and --resume go with --search.")
    if out and out.exists():
        raise UserError(f"{out} exists already. Choose another --out.")
    from rlworkbench.sdpo.ranking import rank_templates

    chosen = overrides(settings, column, seed=seed, encoding=encoding, model=model, data=data)
    chosen |= {"recipe": recipe, "count": problems, "samples": samples}
    if search:
        chosen |= {"budget": budget, "proposer": proposer, "folder": folder, "resume": resume}
        chosen |= {"sources": source} if source else {}
        return _search_templates(named, out, check, as_json, chosen)
    rival = {} if beats is None else {beats: find_template(beats)}
    ranking = rank_templates(named | rival, **chosen)
    ranked = ranking.templates
    checked = [name for name in named or ranked if name != beats]
    if beats is not None:
        contests = [(name, beats) for name in checked]
    elif named:
        contests = [(checked[0], other) for other in checked[1:]]
    else:
        contests = [(next(name for name in ranked if name != "default"), "default")]
    lines = [*repr(ranking).splitlines(), *(ranking.verdict(*pair) for pair in contests)]
    weak = [name for name in checked if not ranking.beats_controls(name)]
    if weak:
        lines.append(f"Not clearly better than the controls: {', '.join(weak)}.")
    emit(as_json, _summary(ranking, contests), *lines)
    lost = beats is not None and not all(ranking.beats(*pair) for pair in contests)
    broken = ranking.feedback_fault and (check or beats is not None)
    if broken:
        typer.echo(f"The check fails: {printable(ranking.feedback_fault)}", err=True)
    if lost or broken or (check and weak):
        raise typer.Exit(1)


def _search_templates(
    named: dict[str, Any], out: Path | None, check: bool, as_json: bool, options: dict[str, Any]
) -> None:
    """The first template that is named is the start, and the others are candidates."""
    from rlworkbench.sdpo.search import FOUND, START, search_templates

    start = named.pop(next(iter(named))) if named else None
    searched = search_templates(start, candidates=named, **options)
    ranking, saved = searched.ranking, "No template was saved."
    out = (out or searched.folder / "rlworkbench.yaml") if searched.found else None
    if out:
        searched.template.save(out)
        saved = f"Saved as {out}"
    result = _summary(ranking, [(FOUND, START)] if FOUND in ranking.names else [])
    result |= {name: getattr(searched, name) for name in ("found", "feedback", "verdict")}
    result["tried"] = json.loads(searched.tried.to_json(orient="records"))
    result |= {"out": out and str(out), "folder": str(searched.folder)}
    emit(as_json, result, *repr(searched).splitlines(), saved)
    if check and (ranking.feedback_fault or not ranking.beats_controls(ranking.templates[0])):
        raise typer.Exit(1)


def _summary(ranking: "Ranking", contests: list[tuple[str, str]]) -> dict[str, Any]:
    from rlworkbench.sdpo.ranking import CONTROLS, STUDENT
    from rlworkbench.sdpo.trial import MEASURES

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
        for name, other in contests
    ]
    return {
        "model": ranking.model,
        "problems": int(ranking.scores["problem"].nunique()),
        "templates": rows,
        "differences": differences,
        "warnings": list(ranking.warnings),
        "replies": ranking.replies.to_dict("records"),
    }


def _plain(interval: dict[str, float]) -> dict[str, float | None]:
    """JSON has no NaN."""
    return {name: None if math.isnan(value) else value for name, value in interval.items()}


def _search_settings(
    kind: Any, environment: str, items: list[str] | None, **flags: Any
) -> dict[str, Any]:
    chosen = {key.replace("-", "_"): literal(text) for key, text in pairs(items).items()}
    if positional := sorted(chosen.keys() & {"environment", "variant"}):
        raise UserError(f"The {positional[0]} is not given with --set. See --help.")
    chosen |= {name: value for name, value in flags.items() if value is not None}
    kind.checked(environment=environment, **chosen)
    return chosen


def r2po(
    environment: Annotated[str, typer.Argument(help="Such as CartPole-v1. With --replay, a run.")],
    variant: Annotated[str, typer.Option(help="One of the paper's nine, or a baseline.")] = "R2PO",
    llm: _Llm = "simulation",
    iterations: int | None = None,
    seed: int | None = None,
    settings: Settings = None,
    out: Out = None,
    resume: Resume = False,
    replay: Annotated[
        bool, typer.Option("--replay", help="Play a stored run again, with no model.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Search for a control policy, with a searcher and a critic."""
    from rlworkbench.r2po.baselines import stable_baseline
    from rlworkbench.r2po.folder import load_search
    from rlworkbench.r2po.search import replay_search, search_policy
    from rlworkbench.r2po.settings import SearchSettings

    if replay:
        search = load_search(environment)
        differences = replay_search(search)
        result = search.summary() | {"differences": differences}
        same = "All {episodes:,} episodes came out as stored.".format(**result)
        emit(as_json, result, repr(search), *differences or [same])
        raise typer.Exit(bool(differences))
    chosen = _search_settings(
        SearchSettings, environment, settings, iterations=iterations, seed=seed
    )
    if variant.lower().startswith("sb3"):
        if llm != "simulation" or out or resume:
            raise UserError(f"{variant} takes no --llm, and stores no run.")
        result = stable_baseline(environment, variant, **chosen)
        line = "{answered_by}: return {best_return:.4g} on fresh episodes, after {episodes:,}"
        return emit(as_json, result, line.format(**result))
    search = search_policy(environment, variant, llm, out=out, resume=resume, **chosen)
    result = search.summary()
    lines = ["{iterations} iterations, {episodes:,} episodes and {skipped} skipped calls, in {out}"]
    if result["simulated_episodes"]:
        lines.append("the critic simulated {simulated_episodes:,} more")
    if "exact_return" in result:
        lines.append("exact return {exact_return:.3f}, of a possible {optimal_return:.3f}")
    emit(as_json, result, repr(search), *(line.format(**result) for line in lines))


def salience(
    environment: Annotated[str, typer.Argument()] = "CartPole-v1",
    llm: _Llm = "simulation",
    choice: Annotated[
        bool,
        typer.Option("--choice", help="Ask a local model only whether to change each policy."),
    ] = False,
    cases: Annotated[
        int | None, typer.Option(help="Good policies. Default: 30, or 20 with --choice.")
    ] = None,
    seed: int | None = None,
    settings: Settings = None,
    out: Out = None,
    resume: Resume = False,
    as_json: Json = False,
) -> None:
    """Show a critic the same policies with different evidence, and measure what it does."""
    from rlworkbench.r2po.probe import probe_choice, probe_salience
    from rlworkbench.r2po.settings import ProbeSettings

    chosen = _search_settings(ProbeSettings, environment, settings, cases=cases, seed=seed)
    probe = probe_choice if choice else probe_salience
    probed = probe(environment, llm, out=out, resume=resume, **chosen)
    result = probed.summary()
    last = "{skipped} skipped calls, {simulated_episodes:,} simulated episodes; stored in {out}"
    if choice:
        last = "{on_letters:.0%} of the probability was on the two letters; stored in {out}"
    emit(as_json, result, *repr(probed).splitlines(), last.format(**result))
