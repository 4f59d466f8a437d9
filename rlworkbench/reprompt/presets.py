"""Templates to start from, each differing from the default in one idea."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from rlworkbench.errors import UserError, unknown
from rlworkbench.reprompt.files import from_settings
from rlworkbench.reprompt.template import RepromptTemplate

TemplateLike = RepromptTemplate | str | PathLike[str] | Mapping[str, Any]

PRESETS = {
    "default": RepromptTemplate(),
    "bare": RepromptTemplate(
        "{prompt}{solution}{feedback}", "\n\n{successful_previous_attempt}", "\n\n{feedback_raw}"
    ),
    "question-last": RepromptTemplate(
        "{solution}{feedback}{prompt}",
        "Here is a correct solution:\n{successful_previous_attempt}\n\n",
        "Feedback on an earlier failed attempt:\n{feedback_raw}\n\n",
    ),
    "brief-reply": RepromptTemplate(
        "{prompt}{solution}{feedback}\n\nUse this to answer the question in one short line."
    ),
    "both-parts": RepromptTemplate(environment_feedback_only_without_solution=False),
    "solution-only": RepromptTemplate(include_environment_feedback=False),
    "feedback-only": RepromptTemplate(success_reward_threshold=1000.0),  # which no sample reaches
}


def find_template(spec: TemplateLike) -> RepromptTemplate:
    """From a name, a YAML file, or settings over the template that their `extends` names."""
    if isinstance(spec, RepromptTemplate):
        return spec
    if isinstance(spec, Mapping):
        base = find_template(spec.get("extends", "default"))
        return from_settings({**vars(base), **{k: v for k, v in spec.items() if k != "extends"}})
    if not isinstance(spec, str | PathLike):
        raise UserError(f"A template is a preset's name, a file or settings, not {spec!r}.")
    if spec in PRESETS:
        return PRESETS[str(spec)]
    if "{" in str(spec):
        raise UserError("Give a template's text as its reprompt_template setting.")
    path = Path(spec).expanduser()
    if not path.suffix and not path.is_file():
        raise unknown("template", str(spec), PRESETS)
    return RepromptTemplate.load(path)
