"""Commands for policy search, and for probing its critic."""

from pathlib import Path
from typing import Annotated, Any

import typer

from rlworkbench.cli.options import Json, Settings, emit, literal, pairs
from rlworkbench.core.errors import UserError

Llm = Annotated[
    str, typer.Option(help="'simulation', a server as MODEL@URL, or a local model's id or folder.")
]
Out = Annotated[Path | None, typer.Option(help="The folder to write. Default: under runs/.")]
Resume = Annotated[bool, typer.Option("--resume", help="Go on from what is stored.")]


def _settings(kind: Any, environment: str, items: list[str] | None, **flags: Any) -> dict[str, Any]:
    found = {key.replace("-", "_"): literal(text) for key, text in pairs(items).items()}
    if positional := sorted(found.keys() & {"environment", "variant"}):
        raise UserError(f"The {positional[0]} is not given with --set. See --help.")
    found |= {name: value for name, value in flags.items() if value is not None}
    kind.checked(environment=environment, **found)
    return found


def r2po(
    environment: Annotated[str, typer.Argument(help="Such as CartPole-v1. With --replay, a run.")],
    variant: Annotated[str, typer.Option(help="One of the paper's nine, or a baseline.")] = "R2PO",
    llm: Llm = "simulation",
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
    given = _settings(SearchSettings, environment, settings, iterations=iterations, seed=seed)
    if variant.lower().startswith("sb3"):
        if llm != "simulation" or out or resume:
            raise UserError(f"{variant} takes no --llm, and stores no run.")
        result = stable_baseline(environment, variant, **given)
        line = "{answered_by}: return {best_return:.4g} on fresh episodes, after {episodes:,}"
        return emit(as_json, result, line.format(**result))
    search = search_policy(environment, variant, llm, out=out, resume=resume, **given)
    result = search.summary()
    lines = ["{iterations} iterations, {episodes:,} episodes and {skipped} skipped calls, in {out}"]
    if result["simulated_episodes"]:
        lines.append("the critic simulated {simulated_episodes:,} more")
    if "exact_return" in result:
        lines.append("exact return {exact_return:.3f}, of a possible {optimal_return:.3f}")
    emit(as_json, result, repr(search), *(line.format(**result) for line in lines))


def salience(
    environment: Annotated[str, typer.Argument()] = "CartPole-v1",
    llm: Llm = "simulation",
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

    given = _settings(ProbeSettings, environment, settings, cases=cases, seed=seed)
    probe = probe_choice if choice else probe_salience
    found = probe(environment, llm, out=out, resume=resume, **given)
    result = found.summary()
    last = "{skipped} skipped calls, {simulated_episodes:,} simulated episodes; stored in {out}"
    if choice:
        last = "{on_letters:.0%} of the probability was on the two letters; stored in {out}"
    emit(as_json, result, *repr(found).splitlines(), last.format(**result))
