"""`RepromptTemplate`: how a question and some help become the turns that a teacher reads."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from difflib import get_close_matches
from functools import lru_cache
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_type_hints

from pydantic import FiniteFloat, PositiveInt, TypeAdapter, ValidationError

from rlworkbench.core.errors import UserError, require_known, unknown
from rlworkbench.core.records import Message, Messages, transcript
from rlworkbench.core.store import check_version, write_text
from rlworkbench.core.text_files import column_key, read_settings
from rlworkbench.sdpo import formats
from rlworkbench.sdpo.formats import PLACEHOLDERS
from rlworkbench.tasks.chats import read_turns

VERSION = 2
SINCE_FORMAT_2 = "fill_response_and_columns"  # format 1, TRL and verl have every other setting
NO_SIBLINGS = 1000.0  # a success_reward_threshold that no sample reaches
MAX_CHARACTERS = 100_000  # of one template
COLUMN = "column."  # {column.NAME} is a column wherever it stands, and whatever it is called
Truncation = Literal["right", "left", "error"]


class Part(NamedTuple):
    """A stretch of a reprompt."""

    kind: str  # what was inserted, such as "feedback", or the template whose wording it is
    text: str


class FilledTurn(NamedTuple):
    """One message of a reprompt."""

    role: str
    parts: tuple[Part, ...]

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts)


@dataclass(frozen=True)
class RepromptTemplate:
    """How a teacher's prompt is made (Hübotter et al. 2026), under the reference's names.

    `reprompt_template` is the last user message, or a list of turns that take its place.
    A name in braces that has no value is text.
    """

    reprompt_template: str | Messages = (
        "{prompt}{solution}{feedback}\n\nNow solve the original question correctly."
    )
    solution_template: str = "\n\nHere is a correct solution:\n{successful_previous_attempt}"
    feedback_template: str = "\n\nFeedback on an earlier failed attempt:\n{feedback_raw}"
    success_reward_threshold: FiniteFloat = 1.0
    dont_reprompt_on_self_success: bool = True
    remove_thinking_from_demonstration: bool = True
    include_environment_feedback: bool = True
    environment_feedback_only_without_solution: bool = True
    max_reprompt_len: PositiveInt = 10240
    reprompt_truncation: Truncation = "right"
    fill_response_and_columns: bool = True  # ours: the reference has no such placeholders

    def __post_init__(self) -> None:
        if isinstance(self.reprompt_template, list | tuple):
            object.__setattr__(self, "reprompt_template", _read_turns(self.reprompt_template))
        for name in SETTINGS:
            object.__setattr__(self, name, _validated(name, getattr(self, name), strict=True))
        for key in PLACEHOLDERS:
            if len(self.text_of(key)) > MAX_CHARACTERS:
                raise UserError(f"{key} is longer than {MAX_CHARACTERS:,} characters.")
            _refuse_misspellings(key, self.text_of(key))

    @property
    def is_conversation(self) -> bool:
        """Whether it is a list of turns, and not one message."""
        return isinstance(self.reprompt_template, tuple)

    def text_of(self, key: str) -> str:
        """One of the three templates, with any turns written out."""
        return transcript(getattr(self, key))

    def render(
        self,
        prompt: str,
        solution: str | None = None,
        feedback: Any = None,
        response: str | None = None,
        columns: Mapping[str, Any] | None = None,
    ) -> str:
        """The teacher's prompt. A blank part is absent, and with no help it is `prompt` itself.

        Turns are written out after their roles' names, to be read. A model takes `messages`.
        """
        turns = self.turns(prompt, solution, feedback, self.values(response, columns))
        return transcript(content_of(turns))

    def messages(
        self,
        prompt: str,
        solution: str | None = None,
        feedback: Any = None,
        response: str | None = None,
        columns: Mapping[str, Any] | None = None,
    ) -> list[dict[str, str]]:
        """As `render`, for a tokenizer's `apply_chat_template`."""
        turns = self.turns(prompt, solution, feedback, self.values(response, columns))
        return [{"role": turn.role, "content": turn.text} for turn in turns]

    def turns(
        self, prompt: str, solution: str | None, feedback: Any, values: Mapping[str, Part]
    ) -> tuple[FilledTurn, ...]:
        """As `messages`, with each turn in its parts. Inserted text is never filled again."""
        if isinstance(feedback, list | tuple):
            feedback = read_turns(feedback, "the feedback")
        others = {name: [part] for name, part in values.items()}
        filling = others | {
            "prompt": [Part("prompt", prompt)],
            "solution": self._worded("solution", solution or "", others),
            "feedback": self._worded("feedback", transcript(feedback or ""), others),
        }
        columns = [part.text for part in values.values() if part.kind == "column"]
        if not "".join([solution or "", transcript(feedback or ""), *columns]).strip():
            return (_asking(prompt),)
        if isinstance(self.reprompt_template, str):
            return (_filled_turn(Message("user", self.reprompt_template), filling),)
        turns = []
        for turn in self.reprompt_template:
            if feedback and isinstance(feedback, tuple) and turn.content.strip() == "{feedback}":
                turns += [FilledTurn(m.role, (Part("feedback", m.content),)) for m in feedback]
            else:
                turns.append(_filled_turn(turn, filling))
        return tidy(turns, prompt)

    def _worded(self, kind: str, text: str, others: dict[str, list[Part]]) -> list[Part]:
        """A solution or feedback inside its own template. If it is blank, the wording goes too."""
        if not text.strip():
            return []
        key = f"{kind}_template"
        (placeholder,) = PLACEHOLDERS[key]
        return _substitute(key, getattr(self, key), others | {placeholder: [Part(kind, text)]})

    @property
    def other_names(self) -> tuple[str, ...]:
        """The names in braces that the reference does not have: `response`, and any column's."""
        names: list[str] = []
        for key, placeholders in PLACEHOLDERS.items():
            names += [n for n in _split(key, self.text_of(key))[1::2] if n not in placeholders]
        return tuple(dict.fromkeys(names))

    def values(
        self, response: str | None, columns: Mapping[str, Any] | None, system: str = ""
    ) -> dict[str, Part]:
        """What each of `other_names` stands for. Those that are left out stay text."""
        if not self.fill_response_and_columns:
            return {}
        cells = {column_key(str(name)): cell for name, cell in (columns or {}).items()}
        values = {}
        for name in self.other_names:
            key = column_key(name.removeprefix(COLUMN))
            if name == "response" and (response is not None or self.is_conversation):
                values[name] = Part("response", response or "")
            elif name == "system" and self.is_conversation:
                values[name] = Part("system", system)
            elif column_key(name) == "answer":
                continue  # as in "Reply with {answer}", which must not give the answer away
            elif key in cells or name.startswith(COLUMN):
                values[name] = Part("column", _cell_text(cells.get(key)))
        return values

    def fillable(self, columns: Collection[str]) -> dict[str, Part]:
        """The `other_names` that would be filled in, for problems with these columns."""
        return self.values("", dict.fromkeys(columns))

    @property
    def warnings(self) -> list[str]:
        """What is legal, but probably not meant."""
        unused = [] if self.include_environment_feedback else ["feedback", "feedback_raw"]
        if self.success_reward_threshold >= NO_SIBLINGS:
            unused += ["solution", "successful_previous_attempt"]
        return [
            f"{key} has no {{{name}}}, so the teacher never sees that text."
            for key, names in PLACEHOLDERS.items()
            for name in names
            if f"{{{name}}}" not in self.text_of(key) and name not in unused
        ]

    def warnings_for(self, columns: Collection[str]) -> list[str]:
        """`warnings`, and each name in braces that problems with these columns cannot fill."""
        warnings = self.warnings
        filled = self.fillable(columns)
        for name in self.other_names:
            literal = f"The teacher reads {{{name}}} with its braces"
            key = column_key(name.removeprefix(COLUMN))
            if not self.fill_response_and_columns:
                if name == "response" or key in columns:
                    warnings.append(f"{literal}. To fill it in, set fill_response_and_columns.")
            elif key == "answer" and name not in filled:
                warnings.append(f"{literal}. To show the gold answer, write {{{COLUMN}answer}}.")
            elif name not in filled:
                warnings.append(f"{literal}. {unknown('column', name, ['response', *columns])}")
            elif filled[name].kind == "column" and key not in columns:
                warnings.append(f"{{{name}}} is always empty. {unknown('column', key, columns)}")
        return warnings

    @classmethod
    def load(cls, path: str | PathLike[str]) -> RepromptTemplate:
        """From a saved template, a folder that the lab exported, or a config of TRL or verl."""
        file = Path(path).expanduser()
        if file.is_dir():
            file /= "rlworkbench.yaml"
        config = read_settings(file, 'reprompt_template: "{prompt}{solution}{feedback}"')
        try:
            return _from_our_file(config) if formats.is_ours(config) else _from_a_trainer(config)
        except UserError as error:
            raise UserError(f"{file}: {error}") from None

    def save(self, path: str | PathLike[str], target: str = "rlworkbench") -> None:
        """Write YAML for "rlworkbench", "trl" or "verl"."""
        write_text(Path(path).expanduser(), formats.as_yaml(self.export(target)))

    def export(self, target: str) -> dict[str, Any]:
        """The settings that `save` writes. For "trl", they are arguments of `SDPOConfig`."""
        require_known("export target", [target], formats.TARGETS)
        settings = asdict(self)
        if target == "rlworkbench":
            return {"version": VERSION, **settings}
        if why := self.why_not_exportable():
            raise UserError(f"No export to TRL or verl: {why}. Save it for rlworkbench instead.")
        if names := [*self.fillable(self.other_names)]:
            message = "%s reads {%s} with its braces, even if the data has such a column."
            logging.getLogger(__name__).warning(message, target, names[0])
        del settings[SINCE_FORMAT_2]
        return formats.for_trainer(settings, target)

    def why_not_exportable(self, columns: Collection[str] = ()) -> str:
        """Why TRL and verl cannot express it, for problems with these columns. Or else ""."""
        if self.is_conversation:
            return "they take one user message, and this template is a list of turns"
        if names := [*self.fillable(columns)]:
            return f"they cannot fill in {{{names[0]}}}"
        return ""


# Reading settings

SETTINGS = {
    name: TypeAdapter(kind)
    for name, kind in get_type_hints(RepromptTemplate, include_extras=True).items()
}


def _validated(name: str, value: Any, strict: bool) -> Any:
    try:
        return SETTINGS[name].validate_python(value, strict=strict)
    except ValidationError as error:
        rule = error.errors()[0]["msg"].removeprefix("Input ").partition(", unable")[0]
        raise UserError(f"{name} {rule}, not {value!r:.80}.") from None


def _read_turns(listed: Sequence[Any]) -> Messages:
    turns = read_turns(listed, "reprompt_template")
    if not turns or turns[-1].role != "user":
        raise UserError("reprompt_template should end with a user turn, for the teacher to answer.")
    if any(turn.role == "system" for turn in turns[1:]):
        raise UserError("Only the first turn of reprompt_template may be the system message.")
    return turns


def from_settings(written: Mapping[str, Any]) -> RepromptTemplate:
    """Keys may be in any letter case. Numbers and flags may be text, as a quoted YAML value is."""
    settings = {}
    for key, value in written.items():
        if (name := column_key(key)) not in SETTINGS:
            raise unknown("template setting", str(key), SETTINGS)
        if name in PLACEHOLDERS and isinstance(value, dict):
            raise UserError(f"{name} starts with a brace, so it needs quotes around it.")
        if name not in PLACEHOLDERS and isinstance(value, str):
            value = _validated(name, value.strip().lower(), strict=False)
        settings[name] = value
    return RepromptTemplate(**settings)


def upgraded(template: RepromptTemplate) -> RepromptTemplate:
    """A template of format 1. There every other name in braces was text, and it stays so."""
    if template.is_conversation or not template.fillable(template.other_names):
        return template
    return replace(template, fill_response_and_columns=False)


def _from_our_file(config: dict[str, Any]) -> RepromptTemplate:
    version = config.pop("version")
    check_version(version, VERSION, "the file")
    template = from_settings(config)
    return upgraded(template) if version == 1 and SINCE_FORMAT_2 not in config else template


def _from_a_trainer(config: dict[str, Any]) -> RepromptTemplate:
    """A name whose braces were doubled was meant as text, as in format 1."""
    written = formats.settings_in(config, SETTINGS)
    template = from_settings({k: formats.from_format_string(k, v) for k, v in written.items()})
    text = "".join(map(str, written.values()))
    has_doubled_name = any("{{" + name + "}}" in text for name in template.other_names)
    return upgraded(template) if has_doubled_name else template


# Placeholders

_LATEX = r"(?:\\[A-Za-z]{2,}|[_^])(?:\{[^{}]*\})+"  # so \text{solutions} holds no name
_MAY_BE_MISSPELT = re.compile(_LATEX + r"|\{ *(?P<name>[A-Za-z][\w -]{2,60}?) *(?:![rsa])?\}")
_MAY_BE_A_COLUMN = re.compile(_LATEX + r"|\{\{[^{}]*\}\}|\{(?P<name>[^\W\d][\w -]{1,60})\}")


def _refuse_misspellings(key: str, text: str) -> None:
    """A name in braces is text, unless it resembles a placeholder or stands in for the main one."""
    valid = PLACEHOLDERS[key]
    for match in _MAY_BE_MISSPELT.finditer(text):
        if not match["name"] or match[0][1:-1] in (*valid, "response", "system"):
            continue
        name = match["name"].lower()
        if get_close_matches(name, [*chain(*PLACEHOLDERS.values())], cutoff=0.75):
            (meant,) = get_close_matches(name, valid, n=1, cutoff=0)
            if "attempt" in name and "solution" in valid:
                meant = "solution"
        elif f"{{{valid[0]}}}" not in text and name.isidentifier():
            meant = valid[0]
        else:
            continue
        raise UserError(
            f"Unknown placeholder {match[0]} in {key}. Did you mean {{{meant}}}? For a "
            f"column of that name, write {{{COLUMN}{match['name']}}}."
        )


@lru_cache(maxsize=1024)
def _split(key: str, text: str) -> tuple[str, ...]:
    """Wording at the even places, and at the odd ones each name that could be filled in."""
    certain = "|".join([*PLACEHOLDERS[key], re.escape(COLUMN) + r"[^{}\n]{1,100}"])
    pieces = []
    for piece in re.split(rf"\{{({certain})\}}", text):  # a name has no braces, so it stays whole
        start = 0
        for match in _MAY_BE_A_COLUMN.finditer(piece):
            if match["name"]:
                pieces += [piece[start : match.start()], match["name"]]
                start = match.end()
        pieces.append(piece[start:])
    return tuple(pieces)


def _substitute(key: str, text: str, filling: Mapping[str, list[Part]]) -> list[Part]:
    wording, *rest = _split(key, text)
    parts = []
    for name, after in zip(rest[::2], rest[1::2], strict=True):
        if name in filling:
            parts += [Part(key, wording), *filling[name]]
            wording = after
        else:
            wording += f"{{{name}}}{after}"
    return [part for part in (*parts, Part(key, wording)) if part.text]


def _cell_text(cell: Any) -> str:
    if isinstance(cell, list | tuple):
        return "\n".join(map(_cell_text, cell))
    return "" if cell is None or (isinstance(cell, float) and math.isnan(cell)) else str(cell)


# Turns


def _filled_turn(turn: Message, filling: Mapping[str, list[Part]]) -> FilledTurn:
    return FilledTurn(turn.role, tuple(_substitute("reprompt_template", turn.content, filling)))


def _asking(prompt: str) -> FilledTurn:
    return FilledTurn("user", (Part("prompt", prompt),))


def tidy(turns: Sequence[FilledTurn], prompt: str) -> tuple[FilledTurn, ...]:
    """A conversation that any chat template takes: no empty turn, and the user speaks last."""
    kept: list[FilledTurn] = []
    for number, turn in enumerate(turns):
        if turn.text.strip():
            kept.append(turn)
            continue
        follows_user = kept and kept[-1] is turns[number - 1] and kept[-1].role == "user"
        asks_later = any(part.kind == "prompt" for later in turns[number:] for part in later.parts)
        if turn.role == "assistant" and follows_user and asks_later:
            kept.pop()  # an exchange with no reply goes whole
    if not kept or kept[-1].role != "user":
        kept.append(_asking(prompt))
    joined = kept[:1]
    for turn in kept[1:]:
        if turn.role == joined[-1].role:
            gap = Part("reprompt_template", "\n\n")
            joined[-1] = FilledTurn(turn.role, (*joined[-1].parts, gap, *turn.parts))
        else:
            joined.append(turn)
    return tuple(joined)


def content_of(turns: Sequence[FilledTurn]) -> str | Messages:
    """The turns as plain messages. A lone user turn is just its text."""
    if len(turns) == 1:
        return turns[0].text
    return tuple(Message(turn.role, turn.text) for turn in turns)
