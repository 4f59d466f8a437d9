"""Commands that train or score a model, or prepare to."""

from pathlib import Path
from typing import Annotated, Any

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
    overrides,
    records,
)
from rlworkbench.core.errors import UserError

_Scored = Annotated[str, typer.Argument(help="A hub id, a folder, a run or 'pocket'.")]


def train(
    recipe: RecipeName,
    model: Model = None,
    data: Data = None,
    eval_data: Annotated[str | None, typer.Option(help="Test problems.")] = None,
    seed: int | None = None,
    steps: int | None = None,
    settings: Settings = None,
    column: Columns = None,
    encoding: Encoding = None,
    out: Out = None,
    resume: Resume = False,
    accept_changed_code: Annotated[
        bool, typer.Option("--accept-changed-code", help="Resume although your functions changed.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Train one run."""
    from rlworkbench.training.recipe_files import load_recipe

    flags = {"model": model, "data": data, "eval_data": eval_data, "encoding": encoding}
    chosen = load_recipe(recipe, **overrides(settings, column, seed=seed, steps=steps, **flags))
    from rlworkbench.training.process_group import join
    from rlworkbench.training.session import train

    run = train(chosen, out=out, resume=resume, accept_changed_code=accept_changed_code)
    if join()[0]:  # only the first process reports
        return
    summary = run.summary()
    emit(as_json, summary, *_describe_run(summary))
    if summary["status"] != "finished":
        raise typer.Exit(130)


def _describe_run(summary: dict[str, Any]) -> list[str]:
    lines = ["{status}: {steps} steps in {seconds:.0f} s, in {out}"]
    if summary["status"] == "finished":
        lines.append(
            "held-out accuracy {heldout_before:.3f} -> {heldout_after:.3f} on {test_problems:,} "
            "problems (format {gain_from_format:+.3f}, correctness {gain_from_correctness:+.3f})"
        )
    if "best_step" in summary:
        lines.append(
            "validation: best {validation_best:.3f} at step {best_step}, last {validation_last:.3f}"
        )
    if "heldout_prompt_only" in summary:
        lines.append("untrained, with a format instruction: {heldout_prompt_only:.3f}")
    if summary.get("heldout_tools_off") is not None:
        lines.append(
            "with the tools off: {heldout_tools_off:.3f}; invalid calls: "
            "{heldout_invalid_calls_before:.1%} -> {heldout_invalid_calls:.1%}"
        )
    if summary.get("heldout_needless_calls") is not None:
        lines.append(
            "used a tool where none was needed: {heldout_needless_calls_before:.0%} -> "
            "{heldout_needless_calls:.0%}"
        )
    return [line.format(**summary) for line in lines]


def evaluate(
    model: _Scored,
    data: Data,
    seed: int | None = None,
    settings: Settings = None,
    column: Columns = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Score a model or a run, at temperature 1."""
    chosen = overrides(settings, column, seed=seed, encoding=encoding, data=data, model=model)
    from rlworkbench.training.scoring import score_model

    score = score_model(progress=True, **chosen)
    result = {"accuracy": score.accuracy, "problems": len(score.groups), "too_long": score.too_long}
    emit(
        as_json,
        result | {"statuses": score.statuses},
        f"accuracy {score.interval} on {len(score.groups):,} problems",
        ", ".join(f"{count} {status}" for status, count in score.statuses.items())
        + f"; {score.too_long} prompts too long",
    )


def generalisation(
    model: _Scored,
    data: Data,
    baseline: Annotated[str | None, typer.Option(help="A model to show beside it.")] = None,
    trained_on: Annotated[str | None, typer.Option(help="Problems that it has seen.")] = None,
    other_task: Annotated[list[str] | None, typer.Option(help="To check for regression.")] = None,
    samples: Annotated[int, typer.Option(help="For each problem.")] = 8,
    seed: int | None = None,
    settings: Settings = None,
    column: Columns = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Score a model on varied problems, and report its steps, calibration, length and format."""
    chosen = overrides(settings, column, seed=seed, encoding=encoding, data=data, model=model)
    from rlworkbench.experiments.generalisation import generalisation

    chosen |= {"baseline": baseline, "trained_on": trained_on, "other_tasks": other_task or ()}
    report = generalisation(samples=samples, progress=True, **chosen)
    emit(as_json, {"results": records(report.results)}, *repr(report).splitlines())


def memory(
    recipe: RecipeName,
    model: Model = None,
    preset: Annotated[str | None, typer.Option(help="16gb, 24gb or 80gb.")] = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Estimate a recipe's memory, on a preset's card or this machine. Exit 1 if it may not fit."""
    from rlworkbench.training.memory_planner import explain_memory

    chosen = overrides(settings, None, model=model, preset=preset)
    estimate, explanation = explain_memory(recipe, **chosen)
    emit(as_json, {"total": estimate.total, "fits": estimate.fits, **vars(estimate)}, explanation)
    if not estimate.fits:
        raise typer.Exit(1)


def export(
    recipe: RecipeName,
    out: Annotated[Path, typer.Option(help="A new folder.")],
    to: Annotated[str, typer.Option(help="trl, verl or both.")] = "both",
    model: Model = None,
    data: Data = None,
    settings: Settings = None,
    column: Columns = None,
    as_json: Json = False,
) -> None:
    """Write a recipe as a TRL script, and as verl's data, reward function and config."""
    from rlworkbench.export.folder import export_recipe

    chosen = overrides(settings, column, model=model, data=data)
    files = [str(path) for path in export_recipe(recipe, out, to, **chosen)]
    emit(as_json, {"files": files}, *files)


def compare(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="RECIPE | RUN...", help="A recipe to train, or stored runs."),
    ],
    seeds: Annotated[int | None, typer.Option(min=2, help="How many, from 0. Default: 3.")] = None,
    settings: Settings = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Runs at once.")] = None,
    out: Out = None,
    resume: Resume = False,
    plot: Annotated[Path | None, typer.Option(help="A new HTML file for the curves.")] = None,
    as_json: Json = False,
) -> None:
    """Train one recipe over several seeds, or compare run folders."""
    from rlworkbench.experiments.comparison import compare, compare_runs
    from rlworkbench.training.recipe_files import built_in_recipes, load_recipe

    if plot and plot.exists():
        raise UserError(f"{plot} exists already. Choose another --plot.")
    if len(sources) == 1 and (sources[0] in built_in_recipes() or not Path(sources[0]).is_dir()):
        chosen = load_recipe(sources[0], **overrides(settings, None))
        comparison = compare(
            chosen, seeds=range(seeds or 3), out=out, resume=resume, workers=workers
        )
    elif seeds or settings or workers or out or resume:
        raise UserError("Stored runs are only read. To train, name one recipe.")
    else:
        comparison = compare_runs(*sources)
    if plot:
        from rlworkbench.ui.figures import curves

        curves(comparison, "accuracy", "Training accuracy of each arm").write_html(plot)
    steps = comparison.curves.reindex(columns=["arm", "step", "accuracy"])
    means = steps.pivot_table("accuracy", "step", "arm", sort=False).sort_index()
    stride = max(1, len(means) // 8)  # about eight steps, ending with the last
    tables = {
        "differences": comparison.differences,
        "settings": comparison.settings,
        "curves": means.iloc[::-stride].sort_index().round(3).reset_index(),
        "replies": comparison.replies.sort_values("prompt", kind="stable").head(
            3 * len(comparison.arms)
        ),
    }
    lines = repr(comparison).splitlines()
    for name, table in tables.items():
        if len(table):
            lines += ["", f"{name}:", *table.to_string(index=False, max_colwidth=60).splitlines()]
    tables |= {"runs": comparison.results, "curves": steps, "replies": comparison.replies}
    result = {name: records(table) for name, table in tables.items()}
    emit(as_json, result | {"warnings": comparison.warnings}, *lines)
