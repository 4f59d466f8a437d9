"""Commands that load a model."""

import json
from pathlib import Path
from typing import Annotated

import typer

from rlworkbench.cli.options import Columns, Encoding, Json, Settings, emit, overrides
from rlworkbench.core.errors import UserError

_MODEL = typer.Option(help="A hub id, a folder, a run or 'pocket'.")
_DATA = typer.Option(help="A problem file, a folder, a hub id or a built-in task.")


def train(
    recipe: Annotated[str, typer.Argument(help="A built-in name, or a YAML file.")],
    model: Annotated[str | None, _MODEL] = None,
    data: Annotated[str | None, _DATA] = None,
    eval_data: Annotated[str | None, typer.Option(help="Test problems.")] = None,
    seed: int | None = None,
    steps: int | None = None,
    settings: Settings = None,
    column: Columns = None,
    encoding: Encoding = None,
    out: Annotated[Path | None, typer.Option(help="The run folder. Default: under runs/.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from its checkpoint.")] = False,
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
    result = run.summary()
    lines = ["{status}: {steps} steps in {seconds:.0f} s, in {out}".format(**result)]
    if result["status"] == "finished":
        lines.append(
            "held-out accuracy {heldout_before:.3f} -> {heldout_after:.3f} on {test_problems:,} "
            "problems (format {gain_from_format:+.3f}, correctness "
            "{gain_from_correctness:+.3f})".format(**result)
        )
    if "best_step" in result:
        lines.append(
            "validation: best {validation_best:.3f} at step {best_step}, "
            "last {validation_last:.3f}".format(**result)
        )
    if "heldout_prompt_only" in result:
        lines.append(f"untrained, with a format instruction: {result['heldout_prompt_only']:.3f}")
    if result.get("heldout_tools_off") is not None:
        lines.append(
            "with the tools off: {heldout_tools_off:.3f}; invalid calls: "
            "{heldout_invalid_calls_before:.1%} -> {heldout_invalid_calls:.1%}".format(**result)
        )
    if result.get("heldout_needless_calls") is not None:
        lines.append(
            "used a tool where none was needed: {heldout_needless_calls_before:.0%} -> "
            "{heldout_needless_calls:.0%}".format(**result)
        )
    emit(as_json, result, *lines)
    if result["status"] != "finished":
        raise typer.Exit(130)


def evaluate(
    model: Annotated[str, typer.Argument(help="A hub id, a folder, a run or 'pocket'.")],
    data: Annotated[str, _DATA],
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
    model: Annotated[str, typer.Argument(help="A hub id, a folder, a run or 'pocket'.")],
    data: Annotated[str, _DATA],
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
    found = generalisation(samples=samples, progress=True, **chosen)
    rows = json.loads(found.results.to_json(orient="records"))
    emit(as_json, {"results": rows}, *repr(found).splitlines())


def memory(
    recipe: Annotated[str, typer.Argument(help="A built-in name, or a YAML file.")],
    model: Annotated[str | None, _MODEL] = None,
    preset: Annotated[str | None, typer.Option(help="16gb, 24gb or 80gb.")] = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Estimate a recipe's memory, on a preset's card or this machine. Exit 1 if it may not fit."""
    from rlworkbench.training.memory_planner import explain_memory

    found, said = explain_memory(recipe, **overrides(settings, None, model=model, preset=preset))
    emit(as_json, {"total": found.total, "fits": found.fits, **vars(found)}, said)
    if not found.fits:
        raise typer.Exit(1)


def export(
    recipe: Annotated[str, typer.Argument(help="A built-in name, or a YAML file.")],
    out: Annotated[Path, typer.Option(help="A new folder.")],
    to: Annotated[str, typer.Option(help="trl, verl or both.")] = "both",
    model: Annotated[str | None, _MODEL] = None,
    data: Annotated[str | None, _DATA] = None,
    settings: Settings = None,
    column: Columns = None,
    as_json: Json = False,
) -> None:
    """Write a recipe as a TRL script, and as verl's data, reward function and config."""
    from rlworkbench.export.folder import export_recipe

    chosen = overrides(settings, column, model=model, data=data)
    files = [str(path) for path in export_recipe(recipe, out, to, **chosen)]
    emit(as_json, {"files": files}, *files)


def gate(
    recipe: Annotated[str, typer.Argument(help="A built-in name, or a YAML file.")],
    model: Annotated[str | None, _MODEL] = None,
    data: Annotated[str | None, _DATA] = None,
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

    found = gate(chosen, progress=True)
    found = found.shuffled(chosen.seed) if shuffle else found
    result = found.summary()
    emit(
        as_json,
        result,
        repr(found),
        "{hints} hints of {problems} problems; generated {proxy_tokens:,} tokens for the proxy and "
        "{leave_one_out_tokens:,} for leave-one-out".format(**result),
    )
    if not found.passed:
        raise typer.Exit(1)


def studies(
    names: Annotated[list[str] | None, typer.Argument(help="Default: all of them.")] = None,
) -> None:
    """Run the recorded studies again, and replace their result files."""
    from rlworkbench.course.studies.catalogue import STUDIES, find_study
    from rlworkbench.course.studies.recording import record

    for study in [find_study(name) for name in names or STUDIES]:
        print(record(study))


def build_pocket(
    out: Path,
    steps: Annotated[int, typer.Option(min=1)] = 5000,
    seed: int = 0,
    agent: Annotated[bool, typer.Option("--agent", help="Build pocket-agent instead.")] = False,
) -> None:
    """Pretrain the pocket model from random weights, on one CPU core."""
    import torch

    from rlworkbench.agents import pretraining
    from rlworkbench.pocket.build import build

    torch.set_num_threads(1)
    if agent:
        return pretraining.build(out, steps, seed)
    for name, chance in build(out, steps, seed).items():
        print(f"{name}: {chance:.3f}")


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
    from rlworkbench.experiments.comparison import compare_runs
    from rlworkbench.experiments.seeds import compare
    from rlworkbench.training.recipe_files import built_in_recipes, load_recipe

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
