"""The README.md of a run's weights, in the form that the Hugging Face Hub reads.

A card is made to be published, so it names a file or a folder without its path.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from rlworkbench.core.store import write_text
from rlworkbench.training import layout

_SETTINGS = (
    "seed", "learning_rate", "prompts_per_step", "num_generations", "max_completion_length",
    "temperature", "lora_rank", "sft_steps", "system_prompt", "instruction",
)  # fmt: skip


def write_model_cards(run: Path, info: Mapping[str, Any], steps: int, best_step: int) -> None:
    """`info` is run.json's. Only the last weights were scored on the test split."""
    kept = {run: (steps, info["heldout_after"]), run / layout.BEST: (best_step, None)}
    for folder, (step, accuracy) in kept.items():
        for name, library in (("model", "transformers"), ("adapter", "peft")):
            if (folder / name).is_dir():
                write_text(folder / name / "README.md", _card(info, library, step, accuracy))


def _card(info: Mapping[str, Any], library: str, steps: int, accuracy: float | None) -> str:
    recipe = info["recipe"]
    model, method = recipe["model"], Path(recipe["method"]).name
    is_hub_id = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model) and not Path(model).exists()
    metadata = {"base_model": model} if is_hub_id else {}
    metadata |= {"library_name": library, "pipeline_tag": "text-generation"}
    metadata |= {"tags": ["rlworkbench", method]}
    training = {
        "started_from": model if is_hub_id else Path(model).name,
        "method": method,
        "advantage": info["advantage"],
        "data": Path(recipe["data"]).name,
        "training_problems": info["splits"]["train"]["problems"],
        "verifier": Path(info["verifier"]).name,
        "steps": steps,
        **{name: recipe[name] for name in _SETTINGS},
        "software": info["software"],
    }
    result = "These weights were not scored on the test split."
    if accuracy is not None:
        result = (
            f"Accuracy went from {info['heldout_before']:.2f} to {accuracy:.2f} on "
            f"{info['splits']['test']['problems']} held-out problems, sampled at temperature 1 "
            "with no help in the prompt. That is one seed."
        )
    loader = "AutoPeftModelForCausalLM" if library == "peft" else "AutoModelForCausalLM"
    indented = re.sub(r"(?m)^", "    ", _as_yaml(training).rstrip())  # so it stays text
    return f"""---
{_as_yaml(metadata)}---

# A model trained with rlworkbench

{result}

## Use

```python
from {library} import {loader}

model = {loader}.from_pretrained("this folder, or its name on the Hub")
```

Prompt it with the system prompt and the instruction below, as it was trained.

## Training

{indented}

## Limits

It was trained and tested on one task, and may have become worse at others. The licence of the
model that it started from still applies.
"""


def _as_yaml(content: Mapping[str, Any]) -> str:
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True, width=1000)
