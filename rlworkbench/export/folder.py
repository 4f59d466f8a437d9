"""`export_recipe`: the data, the reward and each trainer's files, in a new folder."""

import json
import logging
import shlex
import shutil
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from rlworkbench import pocket
from rlworkbench.core.errors import UserError, require_known
from rlworkbench.core.records import Problem
from rlworkbench.core.store import new_folder, write_json
from rlworkbench.export import check, configs, environment, job
from rlworkbench.policy.model import Policy, source_of
from rlworkbench.recipe import Recipe
from rlworkbench.rlvr.grader import FunctionReward
from rlworkbench.training.recipe_files import RecipeLike, at_full_size, with_its_method
from rlworkbench.training.setup import Setup, is_users

log = logging.getLogger(__name__)
SCRIPTS = {
    "trl": ("train_trl.py", "fsdp.yaml", "trl.sbatch"),
    "verl": ("verl_reward.py", "verl.sbatch"),
}
_KEPT = (
    "version", "method", "overlong_buffer", "max_prompt_length", "max_completion_length",
    "system_prompt", "instruction", "chat_template_kwargs", "eval_samples", "reward",
)  # fmt: skip


def export_recipe(
    recipe: RecipeLike, out: str | PathLike[str], to: str = "both", **overrides: Any
) -> list[Path]:
    """Write a recipe as a job for "trl", "verl" or "both", in a new folder. Returns the files.

    The recipe keeps its full size, whatever machine exports it.
    """
    loaded = with_its_method(at_full_size(recipe, **overrides))
    folder = Path(out).expanduser().resolve()
    with new_folder(folder) as scratch:
        _write(scratch, Setup(loaded), to.strip().lower())
    return sorted([*folder.iterdir(), *folder.glob("my_code/**/*.py")])


def _write(folder: Path, setup: Setup, to: str) -> None:
    recipe = setup.recipe
    require_known("export target", [to], ("both", *SCRIPTS))
    _refuse_what_only_we_have(setup)
    targets = _targets(recipe, [*SCRIPTS] if to == "both" else [to])
    differences = {target: configs.differences(recipe, target) for target in targets}
    _warn_of(differences, setup)
    setup.grader.try_on(setup.task.train[0], recipe.num_generations)
    setup.policy = policy = job.without_weights(recipe)
    if not policy.chat.tokenizer.chat_template:
        raise UserError(f"An export holds conversations, and {recipe.model} has no chat template.")
    setup.task = task = setup.without_long_prompts(setup.task)
    for split in job.SPLITS:
        if problems := getattr(task, split):
            _rows(problems, policy, recipe.name, split).to_parquet(folder / f"{split}.parquet")
    functions, libraries = _copy_functions(folder, setup)
    recipe_file = _write_recipe(folder, setup, functions)
    environment.copy_package(folder)
    for target in targets:
        _write_trainer(folder, setup, target, recipe_file["model"], libraries)
    (folder / "README.md").write_text(_readme(recipe, recipe_file, differences), "utf-8")
    check.check_elsewhere(folder, setup)


def _refuse_what_only_we_have(setup: Setup) -> None:
    recipe, task = setup.recipe, setup.task
    used = ["hints"] if recipe.hints != "none" else []
    if setup.has_tools:
        used.append("tools")
    if any(
        problem.tools or problem.later or any("tool_calls" in turn for turn in problem.history)
        for problem in [*task.train, *task.validation, *task.test]
    ):
        used.append("tool schemas, tool turns or started replies in its rows")
    used += [name for name in ("curriculum", "sft_steps", "rollouts_from") if getattr(recipe, name)]
    if used:
        listed = ", ".join(used)
        raise UserError(f"Only this trainer has {listed}. Leave that out, or scale with torchrun.")


def _targets(recipe: Recipe, wanted: Sequence[str]) -> list[str]:
    """Those that can run the recipe."""
    objections = {name: configs.objection(recipe, name) for name in wanted}
    refusal = " ".join(f"No export to {name}: {why}." for name, why in objections.items() if why)
    if all(objections.values()):
        raise UserError(refusal)
    if refusal:
        log.warning("%s", refusal)
    return [name for name, why in objections.items() if not why]


def _warn_of(differences: Mapping[str, Sequence[str]], setup: Setup) -> None:
    recipe = setup.recipe
    for target, lost in differences.items():
        if lost:
            log.warning("The export to %s leaves out: %s.", target, "; ".join(lost))
    if configs.uses_vllm(recipe) and not (recipe.preset or recipe.vllm_gpu_memory_utilization):
        log.warning("vLLM's share of the card is a guess. Set `preset` to have it worked out.")
    if isinstance(rule := setup.grader.rule, FunctionReward) and rule.call.batched:
        log.warning("In the export, %s() gets one completion at a time.", rule.call.name)


def _rows(problems: Sequence[Problem], policy: Policy, source: str, split: str) -> pd.DataFrame:
    """verl's columns, which TRL reads too. The problem is JSON, as it may hold any type."""
    return pd.DataFrame(
        {
            "data_source": source,
            "prompt": [
                {"role": m["role"], "content": m["content"]} for m in policy.chat.messages(problem)
            ],
            "ability": problem.kind,
            "reward_model": {"style": "rule", "ground_truth": problem.answer},
            "extra_info": {
                "index": index,
                "split": split,
                "problem": json.dumps(vars(problem), default=str),
            },
        }
        for index, problem in enumerate(problems)
    )


def _copy_functions(folder: Path, setup: Setup) -> tuple[dict[str, str], set[str]]:
    """Returns what the job calls each function, and the libraries that they need."""
    recipe = setup.recipe
    verifier, evaluator = setup.checks
    named: dict[str, Any] = {"verifier": recipe.verifier or verifier, "reward": recipe.reward}
    for role, function in named.items():
        if is_users(function):
            raise UserError(
                f"To export your {role}, put it in a file and name it as file.py:function."
            )
    named["evaluator"] = recipe.evaluator or evaluator
    if is_users(recipe.evaluator):
        named["evaluator"] = named["verifier"]
    if recipe.method == "sdpo":
        named["feedback"] = "none" if is_users(recipe.feedback) else recipe.feedback
    functions = {role: name for role, name in named.items() if isinstance(name, str)}
    libraries = {"reasoning_gym"} & {*functions.values()}
    for role, name in functions.items():
        stem, is_in_a_file, called = name.rpartition(".py:")
        if is_in_a_file:
            file = Path(f"{stem}.py").expanduser().resolve()
            libraries |= environment.copy_with_imports(file, folder / "my_code" / role)
            functions[role] = f"my_code/{role}/{file.name}:{called}"
    return functions, libraries


def _write_recipe(folder: Path, setup: Setup, functions: dict[str, str]) -> dict[str, Any]:
    """What `Job` reads."""
    recipe, stored = setup.recipe, setup.recipe.to_file()
    kept = (*_KEPT, "template") if recipe.method == "sdpo" else _KEPT
    settings = {name: stored[name] for name in kept} | functions | {"model": recipe.model}
    if recipe.model not in pocket.FOLDERS and (path := Path(source_of(recipe.model))).exists():
        settings["model"] = str(path.resolve())
        log.warning("The model is not copied: the job reads it from %s.", settings["model"])
    _write_yaml(folder / job.RECIPE, settings)
    process = next(name for name, f in job.PROCESSES.items() if f is setup.task.process)
    write_json(folder / job.INFO, job.VERSION, {"process": process})
    return settings


def _write_trainer(
    folder: Path, setup: Setup, target: str, model: str, libraries: set[str]
) -> None:
    task = setup.task
    prompts = min(setup.recipe.prompts_per_step, len(task.train))  # neither repeats one in a step
    recipe = setup.recipe.changed(prompts_per_step=prompts)
    longest = max(len(setup.policy.chat.encode(problem)) for problem in task.problems)
    if target == "trl":
        settings = configs.trl_settings(recipe, model, with_template=False)
        settings["config"]["vllm_max_model_length"] = longest + recipe.max_completion_length
        if recipe.eval_every and task.validation:
            every = recipe.eval_every * recipe.num_iterations
            settings["config"] |= {"eval_strategy": "steps", "eval_steps": every}
    else:
        settings = configs.verl_settings(recipe, model, task, longest)
    _write_yaml(folder / f"{target}.yaml", settings)
    for name in SCRIPTS[target]:
        shutil.copy(Path(__file__).with_name("scripts") / name, folder)
    pins = environment.requirements(target, configs.uses_vllm(recipe), libraries)
    (folder / f"requirements-{target}.txt").write_text(pins, "utf-8")


def _write_yaml(path: Path, content: dict[str, Any]) -> None:
    """Through JSON, so that no part is written as a reference to another."""
    plain = json.loads(json.dumps(content))
    path.write_text(yaml.safe_dump(plain, sort_keys=False, allow_unicode=True), "utf-8")


_COMMANDS = {
    "trl": "python train_trl.py",
    "verl": 'python -m verl.trainer.main_ppo --config-path "$PWD" --config-name verl',
}
_NEEDS = {
    "trl": "Use a new environment. With vLLM, it needs Linux and NVIDIA's driver 580 or later.",
    "verl": (
        "Use a new environment of Python 3.11 or 3.12. It needs Linux, a GPU with bfloat16, and "
        "NVIDIA's driver 580 or later."
    ),
}
_FLASH_ATTENTION = (
    "pip install wheel ninja && pip install --no-build-isolation flash-attn==2.8.3"
    "  # for the critic. It is compiled, with the CUDA 13 toolkit"
)
_SCORING = ("evaluator", "max_completion_length", "eval_samples")


def _readme(
    recipe: Recipe, settings: Mapping[str, Any], differences: Mapping[str, Sequence[str]]
) -> str:
    """`settings` are those of the export's recipe.yaml. Each target has its `differences`."""
    lines = ["# An exported recipe", "", "Run every command in this folder.", ""]
    for target, lost in differences.items():
        lines += [f"## {target}", "", _NEEDS[target], ""]
        lines.append(f"    pip install -r requirements-{target}.txt")
        if target == "verl" and configs.needs_flash_attention(recipe):
            lines.append(f"    {_FLASH_ATTENTION}")
        lines += [f"    {_COMMANDS[target]}", "", f"For Slurm, see {target}.sbatch.", ""]
        if lost:
            lines += ["It leaves out:", "", *(f"- {each}" for each in lost), ""]
    command = ["rlwb", "eval", "MODEL", "--data", "test.parquet"]
    for name in _SCORING:
        command += ["--set", f"{name}={settings[name]}"]
    for name, value in settings["chat_template_kwargs"].items():
        command += ["--set", f"chat_template_kwargs.{name}={value}"]
    return "\n".join([*lines, "## Scoring a model", "", f"    {shlex.join(command)}", ""])
