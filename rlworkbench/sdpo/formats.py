"""A template's settings as TRL and verl write them, and as YAML. See docs/sdpo.md."""

import logging
import re
import string
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from typing import Any

import yaml

from rlworkbench.core.errors import UserError, unknown
from rlworkbench.core.text_files import column_key

TARGETS = ("rlworkbench", "trl", "verl")
PLACEHOLDERS = {  # the reference's. The first of each is the main one
    "reprompt_template": ("prompt", "solution", "feedback"),
    "solution_template": ("successful_previous_attempt",),
    "feedback_template": ("feedback_raw",),
}
_BLOCK = "self_distillation"
_LOSS_SETTINGS = {  # the reference's name, and the recipe's
    "alpha": "distillation_alpha",
    "is_clip": "distillation_is_clip",
    "distillation_add_tail": "distillation_add_tail",
    "distillation_topk": "distillation_topk",
    "full_logit_distillation": "distillation_mode",
    "teacher_regularization": "teacher_model_kind",
    "teacher_update_rate": "teacher_update_rate",
}
_INTERPOLATION = re.compile(r"(?<!\\)(\\*)\$\{")  # OmegaConf's, which reads verl's configs


def as_yaml(settings: Mapping[str, Any]) -> str:
    """Each text is one quoted line, which shows its line breaks where a block would hide them."""
    return yaml.dump(settings, Dumper=_QuotingDumper, sort_keys=False, width=10**6)


class _QuotingDumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> Any:
        return super().represent_scalar(tag, value, '"' if re.search("[\n{]", value) else style)


def for_trainer(settings: dict[str, Any], target: str) -> dict[str, Any]:
    """Our settings as part of a config for "trl" or "verl"."""
    settings = settings | {key: _to_format_string(key, settings[key]) for key in PLACEHOLDERS}
    if target == "trl":
        del settings["reprompt_truncation"]  # TRL has none: it keeps the end of the whole chat
        return settings
    settings |= {key: without_interpolation(settings[key]) for key in PLACEHOLDERS}
    actor = {"policy_loss": {"loss_mode": "sdpo"}, _BLOCK: settings}
    return {"actor_rollout_ref": {"actor": actor}}


def _to_format_string(key: str, text: str) -> str:
    """Both trainers fill a template by `str.format`, so its literal braces are doubled."""
    placeholder_or_brace = rf"(\{{(?:{'|'.join(PLACEHOLDERS[key])})\}})|([{{}}])"
    return re.sub(placeholder_or_brace, r"\1\2\2", text)


def from_format_string(key: str, text: Any) -> Any:
    """The reverse. Whatever `str.format` could not fill is taken as it stands."""
    if key not in PLACEHOLDERS or not isinstance(text, str):
        return text
    try:
        fields = list(string.Formatter().parse(text))
    except ValueError:
        return text
    names = [name for _, name, _, _ in fields if name is not None]
    is_formatted = any(spec or conversion for _, _, spec, conversion in fields)
    if is_formatted or set(names) - set(PLACEHOLDERS[key]):
        return text
    undoubled = text.format(**{name: f"{{{name}}}" for name in names})
    for name in PLACEHOLDERS[key]:
        if undoubled.count(f"{{{name}}}") > names.count(name):
            raise UserError(
                f"{key} has {{{{{name}}}}}, which TRL and verl would not fill in. Write "
                f"{{{name}}}, or add `version: 1` to the file to keep every other brace as it is."
            )
    return undoubled


def without_interpolation(text: str) -> str:
    """So that OmegaConf reads it as the text that it is."""
    return _INTERPOLATION.sub(r"\1\1\\${", text)


def _unescaped(key: str, value: Any) -> Any:
    """The reverse of `without_interpolation`."""

    def unescape(match: re.Match[str]) -> str:
        backslashes, is_escaped = divmod(len(match[1]), 2)
        if not is_escaped:
            raise UserError(f"{key} refers to another setting with ${{...}}. Write its value.")
        return "\\" * backslashes + "${"

    return _INTERPOLATION.sub(unescape, value) if isinstance(value, str) else value


def is_ours(config: Mapping[str, Any]) -> bool:
    """Whether a file's content is in this package's own format."""
    return "version" in config and not [*_blocks(config, set())]


def settings_in(config: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Those of `names` that a config of TRL or verl sets. Only a near miss of one is refused."""
    blocks = [*_blocks(config, set())]
    distinct = {repr(_among([*names, *_LOSS_SETTINGS], block)) for block in blocks}
    if len(distinct) > 1:
        raise UserError(f"there are {len(distinct)} different {_BLOCK} blocks. Keep one.")
    config = blocks[0] if blocks else config
    settings = _among(names, config)
    read = {*names, *_LOSS_SETTINGS} if blocks else names
    others = [str(key) for key in config if column_key(key) not in read]
    for key in others:
        if get_close_matches(column_key(key), set(names) - settings.keys(), n=1, cutoff=0.85):
            raise unknown("template setting", key, names)
    if not settings and len(others) == len(config):
        raise UserError(f"it has no template setting such as reprompt_template, nor a {_BLOCK}.")
    if others:
        listed = ", ".join(others[:8]) + (", ..." if len(others) > 8 else "")
        logging.getLogger(__name__).warning("Not part of a template, so not read: %s.", listed)
    if blocks:
        return {key: _unescaped(key, value) for key, value in settings.items()}
    return settings


def loss_settings_in(config: Mapping[str, Any]) -> dict[str, Any]:
    """What verl's block says of the loss and the teacher, under a recipe's names."""
    written = _among(_LOSS_SETTINGS, next(_blocks(config, set()), {}))
    settings = {_LOSS_SETTINGS[key]: _unescaped(key, value) for key, value in written.items()}
    is_logit_level = written.get("full_logit_distillation", True)
    if not isinstance(is_logit_level, bool):
        raise UserError(f"full_logit_distillation is true or false, not {is_logit_level!r:.40}.")
    if written.get("distillation_topk") is None:
        settings.pop("distillation_topk", None)
    if not is_logit_level:
        settings["distillation_mode"] = "sampled_token"
    elif "distillation_topk" in settings:
        settings["distillation_mode"] = "topk_logits"
    elif written.keys() & {"distillation_topk", "full_logit_distillation"}:
        settings["distillation_mode"] = "full_logits"
    return settings


def _among(names: Collection[str], config: Mapping[str, Any]) -> dict[str, Any]:
    return {column_key(key): value for key, value in config.items() if column_key(key) in names}


def _blocks(config: Mapping[str, Any], visited: set[int]) -> Iterator[dict[str, Any]]:
    """verl's `self_distillation` blocks, at any depth. An alias may make a config hold itself."""
    visited.add(id(config))
    for key, value in config.items():
        if isinstance(value, dict) and column_key(key).split(".")[-1] == _BLOCK:
            yield value
        elif isinstance(value, dict) and id(value) not in visited:
            yield from _blocks(value, visited)
