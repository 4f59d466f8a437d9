"""The preset templates, and `find_template`: a template from whatever a user names."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from rlworkbench.core.errors import UserError, unknown
from rlworkbench.core.records import Message
from rlworkbench.core.text_files import read_settings
from rlworkbench.sdpo.formats import as_yaml, loss_settings_in
from rlworkbench.sdpo.template import (
    NO_SIBLINGS,
    SETTINGS,
    SINCE_FORMAT_2,
    RepromptTemplate,
    from_settings,
    upgraded,
)
from rlworkbench.tasks import api

TemplateLike = RepromptTemplate | str | PathLike[str] | Mapping[str, Any]

_QUESTION = Message("user", "{prompt}")
_BARE = ("{successful_previous_attempt}", "{feedback_raw}")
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
    "feedback-only": RepromptTemplate(success_reward_threshold=NO_SIBLINGS),
    "examples-as-turns": RepromptTemplate(
        (Message("user", "{feedback}"), _QUESTION), *_BARE, success_reward_threshold=NO_SIBLINGS
    ),
    "retry-dialogue": RepromptTemplate(
        (
            _QUESTION,
            Message("assistant", "{response}"),
            Message("user", "{solution}{feedback}{prompt}"),
        ),
        "Here is a correct solution:\n{successful_previous_attempt}\n\n",
        "That is wrong.\n{feedback_raw}\n\n",
    ),
    "worked-errors": RepromptTemplate(
        (*api.worked_errors(), Message("user", "{prompt}\n{feedback}")),
        *_BARE,
        success_reward_threshold=NO_SIBLINGS,
    ),
    "sibling-as-turn": RepromptTemplate(
        (_QUESTION, Message("assistant", "{solution}"), _QUESTION),
        *_BARE,
        include_environment_feedback=False,
    ),
    "system-help": RepromptTemplate(
        (Message("system", "{system}{solution}{feedback}"), _QUESTION),
        feedback_template="\n\n{feedback_raw}",
    ),
}


def find_template(spec: TemplateLike) -> RepromptTemplate:
    """From a name, a file or folder, turns, or settings over the one that `extends` names."""
    if isinstance(spec, RepromptTemplate):
        return spec
    if isinstance(spec, Mapping):
        base = find_template(spec.get("extends", "default"))
        changes = {key: value for key, value in spec.items() if key != "extends"}
        template = from_settings(vars(base) | changes)
        is_from_a_run_of_format_1 = spec.keys() == SETTINGS.keys() - {SINCE_FORMAT_2}
        return upgraded(template) if is_from_a_run_of_format_1 else template
    if isinstance(spec, list | tuple):
        return RepromptTemplate(tuple(spec), *_BARE)
    if not isinstance(spec, str | PathLike):
        raise UserError(f"A template is a preset's name, a file, turns or settings, not {spec!r}.")
    if spec in PRESETS:
        return PRESETS[str(spec)]
    if "{" in str(spec):
        raise UserError("Give a template's text as its reprompt_template setting.")
    path = Path(spec).expanduser()
    if not path.suffix and not path.exists():
        raise unknown("template", str(spec), PRESETS)
    return RepromptTemplate.load(path)


def settings_beside(spec: object) -> dict[str, Any]:
    """The recipe's settings that a template's file brings: those of verl's `actor.yaml`."""
    if isinstance(spec, Mapping):
        return settings_beside(spec.get("extends"))
    if not isinstance(spec, str | PathLike) or spec in PRESETS or "{" in str(spec):
        return {}
    path = Path(spec).expanduser()
    return loss_settings_in(read_settings(path, "alpha: 0.5")) if path.is_file() else {}


def to_yaml(template: RepromptTemplate, target: str) -> str:
    """The text that `template.save` writes."""
    return as_yaml(template.export(target))
