"""The page in an export that says how to run it, and how it differs from the recipe."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

_COMMANDS = {
    "trl": "python train_trl.py",
    "verl": 'python -m verl.trainer.main_ppo --config-path "$PWD" --config-name verl',
}
_SCORING = ("evaluator", "max_completion_length", "eval_samples")


def readme(settings: Mapping[str, Any], differences: Mapping[str, Sequence[str]]) -> str:
    """`settings` are those of the export's recipe.yaml. Each target has its `differences`."""
    lines = ["# An exported recipe", "", "Run every command in this folder.", ""]
    for target, lost in differences.items():
        lines += [f"## {target}", "", f"    pip install -r requirements-{target}.txt"]
        lines += [f"    {_COMMANDS[target]}", "", f"For Slurm, see {target}.sbatch.", ""]
        if lost:
            lines += ["It leaves out:", "", *(f"- {each}" for each in lost), ""]
    command = ["rlwb", "eval", "MODEL", "--data", "test.parquet"]
    for name in _SCORING:
        command += ["--set", f"{name}={settings[name]}"]
    for name, value in settings["chat_template_kwargs"].items():
        command += ["--set", f"chat_template_kwargs.{name}={value}"]
    return "\n".join([*lines, "## Scoring a model", "", f"    {shlex.join(command)}", ""])
