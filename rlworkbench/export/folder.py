"""`export_recipe`: the data, the reward and each trainer's files, in a new folder."""

import json
import logging
import shutil
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from rlworkbench import pocket
from rlworkbench.core.errors import UserError, unknown
from rlworkbench.core.folders import require_empty
from rlworkbench.core.records import Problem
from rlworkbench.core.store import atomic, write_json
from rlworkbench.export import configs, reward
from rlworkbench.policy.model import Policy, source_of
from rlworkbench.rlvr.functions import FunctionReward
from rlworkbench.training.parts import Parts, is_users
from rlworkbench.training.recipe import RecipeLike, at_full_size

log = logging.getLogger(__name__)
SCRIPTS = {"trl": "train_trl.py", "verl": "verl_reward.py"}


def export_recipe(
    recipe: RecipeLike, out: str | PathLike[str], to: str = "both", **overrides: Any
) -> list[Path]:
    """Returns the files. The recipe keeps its full size, whatever machine exports it."""
    settings, folder = at_full_size(recipe, **overrides), require_empty(Path(out))
    parts = Parts(settings)
    targets = _targets(parts, to.strip().lower())
    parts.grader.try_on(parts.task.train[0], settings.num_generations)
    parts.policy = policy = reward.without_weights(settings)
    if not policy.chat.tokenizer.chat_template:
        raise UserError(
            f"An export holds conversations, and {settings.model} has no chat template."
        )
    task = parts.without_long_prompts(parts.task)
    with atomic(folder) as scratch:
        scratch.mkdir()
        for name in ("train", "validation", "test"):
            if problems := getattr(task, name):
                _rows(problems, policy, settings.name).to_parquet(scratch / f"{name}.parquet")
        model = _write_reward(scratch, parts)
        longest = max(len(policy.chat.encode(p)) for p in [*task.train, *task.validation])
        for target in targets:
            shutil.copy(Path(__file__).with_name("scripts") / SCRIPTS[target], scratch)
            config = (
                configs.trl_settings(settings, model)
                if target == "trl"
                else configs.verl_settings(
                    settings, model, longest, len(task.train), bool(task.validation)
                )
            )
            _write_yaml(scratch / f"{target}.yaml", config)
    return sorted(folder.iterdir())


def _targets(parts: Parts, to: str) -> list[str]:
    recipe, task = parts.recipe, parts.task
    if to not in ("both", *SCRIPTS):
        raise unknown("export target", to, ("both", *SCRIPTS))
    ours = {
        "hints": recipe.hints != "none",
        "tools": parts.has_tools,
        "curriculum": recipe.curriculum,
        "sft_steps": recipe.sft_steps,
        "rollouts_from": recipe.rollouts_from,
    }
    if used := ", ".join(name for name, value in ours.items() if value):
        raise UserError(f"Only this trainer has {used}. Leave that out, or scale with torchrun.")
    wanted = [name for name in SCRIPTS if to in ("both", name)]
    objections = {name: configs.objection(recipe, name, task.columns) for name in wanted}
    refusal = " ".join(f"No export to {name}: {why}." for name, why in objections.items() if why)
    if all(objections.values()):
        raise UserError(refusal)
    if refusal:
        log.warning("%s", refusal)
    targets = [name for name, why in objections.items() if not why]
    for name in targets:
        if dropped := configs.differences(recipe, name):
            log.warning("The export to %s leaves out: %s.", name, "; ".join(dropped))
    if isinstance(rule := parts.grader.rule, FunctionReward) and rule.call.batched:
        log.warning("In the export, %s() gets one completion at a time.", rule.call.name)
    return targets


def _rows(problems: Sequence[Problem], policy: Policy, source: str) -> pd.DataFrame:
    """verl's columns, which TRL reads too. The problem is JSON, as it may hold any type."""
    return pd.DataFrame(
        {
            "data_source": source,
            "prompt": [
                {"role": m["role"], "content": m["content"]} for m in policy.chat.messages(problem)
            ],
            "ability": problem.kind,
            "reward_model": {"style": "rule", "ground_truth": problem.answer},
            "extra_info": {"index": index, "problem": json.dumps(vars(problem), default=str)},
        }
        for index, problem in enumerate(problems)
    )


def _write_reward(folder: Path, parts: Parts) -> str:
    """What `load_reward` reads, with the user's own files. Returns the model's name or path."""
    recipe, task = parts.recipe, parts.task
    source = source_of(recipe.model)
    model = str(Path(source).resolve()) if Path(source).exists() else source
    kept = (
        "method",
        "overlong_buffer",
        "max_completion_length",
        "system_prompt",
        "instruction",
        "chat_template_kwargs",
    )
    stored = recipe.to_file()
    settings = {name: stored[name] for name in ("version", *kept, "reward")}
    settings["model"] = recipe.model if recipe.model in pocket.FOLDERS else model
    for name, function in [
        ("verifier", recipe.verifier or parts.checks[0]),
        ("reward", recipe.reward),
    ]:
        if is_users(function):
            raise UserError(
                f"To export your {name}, put it in a file and name it as file.py:function."
            )
        if isinstance(function, str):
            file, colon, called = function.rpartition(".py:")
            settings[name] = f"my_{name}.py:{called}" if colon else function
            if colon:
                shutil.copy(Path(f"{file}.py").expanduser(), folder / f"my_{name}.py")
    _write_yaml(folder / reward.RECIPE, settings)
    process = next(name for name, function in reward.PROCESSES.items() if function is task.process)
    write_json(folder / reward.INFO, reward.VERSION, {"process": process})
    return model


def _write_yaml(path: Path, content: dict[str, Any]) -> None:
    """Through JSON, so that no part is written as a reference to another."""
    plain = json.loads(json.dumps(content))
    path.write_text(yaml.safe_dump(plain, sort_keys=False, allow_unicode=True), "utf-8")
