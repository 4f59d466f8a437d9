"""Templates as YAML: our own format, TRL's and verl's. docs/reprompts.md describes all three."""

import logging
import re
from collections.abc import Collection, Mapping
from dataclasses import asdict, fields, replace
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Any

import yaml

from rlworkbench.core.decoding import column_key
from rlworkbench.core.errors import UserError, unknown
from rlworkbench.core.records import Message
from rlworkbench.core.store import atomic, check_version
from rlworkbench.core.yaml_files import read_settings
from rlworkbench.sdpo.template import (
    NO_SIBLINGS,
    PLACEHOLDERS,
    RepromptTemplate,
    from_format_string,
    to_format_string,
)

VERSION = 2
TARGETS = ("rlworkbench", "trl", "verl")
KINDS = {field.name: type(field.default).__name__ for field in fields(RepromptTemplate)}
FILLS = "fill_response_and_columns"  # format 1, TRL and verl have all the other settings
_BLOCK = "self_distillation"
_INTERPOLATION = re.compile(r"(?<!\\)(\\*)\$\{")  # OmegaConf's, which reads verl's configs


def objection(template: RepromptTemplate, columns: Collection[str] = ()) -> str:
    """Why TRL and verl cannot express a template, for problems with these columns."""
    if template.is_conversation:
        return "its template is one user message, and this one is a list of turns"
    if filled := template.values("", dict.fromkeys(columns)):
        return f"its template cannot fill in {{{next(iter(filled))}}}"
    return ""


def settings_for(template: RepromptTemplate, target: str) -> dict[str, Any]:
    if target not in TARGETS:
        raise unknown("export target", target, TARGETS)
    settings = asdict(template)
    if target == "rlworkbench":
        return {"version": VERSION, **settings}
    if why := objection(template):
        raise UserError(f"No export to {target}: {why}. Save it for rlworkbench instead.")
    if settings.pop(FILLS) and (names := _may_be_filled(template)):
        message = "%s reads {%s} with its braces, even if the data has such a column."
        logging.getLogger(__name__).warning(message, target, names[0])
    settings |= {key: to_format_string(key, settings[key]) for key in PLACEHOLDERS}
    if target == "trl":
        del settings["reprompt_truncation"]  # TRL has none: it keeps the end of the whole chat
        return settings
    settings |= {key: without_interpolation(settings[key]) for key in PLACEHOLDERS}
    actor = {"policy_loss": {"loss_mode": "sdpo"}, _BLOCK: settings}
    return {"actor_rollout_ref": {"actor": actor}}


def without_interpolation(text: str) -> str:
    """So that OmegaConf reads it as the text that it is."""
    return _INTERPOLATION.sub(r"\1\1\\${", text)


def to_yaml(template: RepromptTemplate, target: str = "rlworkbench") -> str:
    return yaml.dump(settings_for(template, target), Dumper=_Dumper, sort_keys=False, width=10**6)


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> Any:
        """One quoted line shows a template's line breaks exactly, where a block would hide them."""
        return super().represent_scalar(tag, value, '"' if re.search("[\n{]", value) else style)


def write_template(template: RepromptTemplate, path: Path, target: str) -> None:
    text = to_yaml(template, target)
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def read_template(path: Path) -> RepromptTemplate:
    """`path` may be the folder that the lab exports."""
    if path.is_dir():
        path = path / f"{TARGETS[0]}.yaml"
    content = read_settings(path, 'reprompt_template: "{prompt}{solution}{feedback}"')
    blocks = _blocks(content, set())
    try:
        if len(blocks) > 1:
            raise UserError(f"there are {len(blocks)} different {_BLOCK} blocks. Keep one.")
        if not blocks and "version" in content:
            check_version(version := content.pop("version"), VERSION, "the file")
            template = from_settings(content)
            return as_format_1(template) if version == 1 and FILLS not in content else template
        settings, written = _ours_among(blocks[0] if blocks else content), ""
        for key, value in settings.items():
            if isinstance(value, str):
                value = _without_escapes(key, value) if blocks else value
                settings[key] = from_format_string(key, value) if key in PLACEHOLDERS else value
                written += value
        template = from_settings(settings)
        doubled = any(f"{{{{{name}}}}}" in written for name in template.other_names)
        return as_format_1(template) if doubled else template
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def as_format_1(template: RepromptTemplate) -> RepromptTemplate:
    """There every other name in braces is text, and it stays so."""
    if template.is_conversation or not _may_be_filled(template):
        return template
    return replace(template, fill_response_and_columns=False)


def _may_be_filled(template: RepromptTemplate) -> list[str]:
    return [*template.values("", dict.fromkeys(template.other_names))]


def from_settings(settings: Mapping[str, Any]) -> RepromptTemplate:
    """Numbers and flags may come as text, as they do from a quoted YAML value."""
    found = {}
    for key, value in settings.items():
        if (name := column_key(key)) not in KINDS:
            raise unknown("template setting", str(key), KINDS)
        if name in PLACEHOLDERS and isinstance(value, dict):
            raise UserError(f"{name} starts with a brace, so it needs quotes around it.")
        if name not in PLACEHOLDERS and isinstance(value, str):
            value = _typed(value.strip().lower(), KINDS[name])
        found[name] = value
    return RepromptTemplate(**found)


def _typed(text: str, kind: str) -> Any:
    try:
        if kind == "bool":
            return {"true": True, "false": False}[text]
        return {"int": int, "float": float, "str": str}[kind](text)
    except (KeyError, ValueError):
        return text  # the template's own check names what is wrong


def _blocks(node: Any, visited: set[int]) -> list[dict[str, Any]]:
    """Every distinct `self_distillation` block, at any depth."""
    if not isinstance(node, dict) or id(node) in visited:
        return []
    visited.add(id(node))
    found: list[dict[str, Any]] = []
    for key, value in node.items():
        is_block = column_key(key).split(".")[-1] == _BLOCK and isinstance(value, dict)
        for block in [value] if is_block else _blocks(value, visited):
            if all(repr(_known(block)) != repr(_known(other)) for other in found):
                found.append(block)
    return found


def _known(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {column_key(key): value for key, value in settings.items() if column_key(key) in KINDS}


def _ours_among(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Another trainer's config holds much else. Only a near miss of one of our keys is refused."""
    ours = _known(settings)
    others = [str(key) for key in settings if column_key(key) not in KINDS]
    for key in others:
        if get_close_matches(column_key(key), KINDS.keys() - ours.keys(), n=1, cutoff=0.85):
            raise unknown("template setting", key, KINDS)
    if not ours:
        raise UserError(f"it has no template setting such as reprompt_template, nor a {_BLOCK}.")
    if others:
        listed = ", ".join(others[:8]) + (", ..." if len(others) > 8 else "")
        logging.getLogger(__name__).warning("Not part of a template, so not read: %s.", listed)
    return ours


def _without_escapes(key: str, text: str) -> str:
    def unescape(match: re.Match[str]) -> str:
        if len(match[1]) % 2 == 0:
            raise UserError(f"{key} refers to another setting with ${{...}}. Write its value.")
        return match[1][: len(match[1]) // 2] + "${"

    return _INTERPOLATION.sub(unescape, text)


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
        given = {key: value for key, value in spec.items() if key != "extends"}
        template = from_settings(vars(base) | given)
        from_an_old_run = spec.keys() == KINDS.keys() - {FILLS}
        return as_format_1(template) if from_an_old_run else template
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
