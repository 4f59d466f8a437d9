"""Placeholders in a template: found by name, and told apart from LaTeX and from misspellings."""

from __future__ import annotations

import math
import re
import string
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from difflib import get_close_matches
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any

from rlworkbench.core.decoding import column_key
from rlworkbench.core.errors import UserError, unknown
from rlworkbench.core.records import Messages, transcript
from rlworkbench.sdpo.conversation import FilledTurn, Part, content_of, tidy
from rlworkbench.tasks.chats import read_turns

PLACEHOLDERS = {
    "reprompt_template": ("prompt", "solution", "feedback"),
    "solution_template": ("successful_previous_attempt",),
    "feedback_template": ("feedback_raw",),
}
_ALL = [name for names in PLACEHOLDERS.values() for name in names]
# A LaTeX command takes its arguments with it, so \text{solutions} is no misspelling.
_BRACED = re.compile(
    r"(?:\\[A-Za-z]{2,}|[_^])(?:\{[^{}]*\})+|\{ *(?P<name>[A-Za-z][\w -]{2,60}?) *(?:![rsa])?\}"
)
COLUMN = "column."  # {column.NAME} is a column wherever it stands, and whatever it is called
# A plain {NAME} may be one too, unless it is LaTeX's argument, doubled, or a single letter.
_PLAIN_NAME = re.compile(
    r"(?:\\[A-Za-z]{2,}|[_^])(?:\{[^{}]*\})+|\{\{[^{}]*\}\}|\{(?P<name>[^\W\d][\w -]{1,60})\}"
)


def split(key: str, text: str) -> list[str]:
    """Wording at the even places, and placeholders' names at the odd ones."""
    return re.split(rf"\{{({'|'.join(PLACEHOLDERS[key])})\}}", text)


@lru_cache(maxsize=1024)
def split_all(key: str, text: str) -> tuple[str, ...]:
    """As `split`, with every other name that could be filled in."""
    certain = "|".join([*PLACEHOLDERS[key], re.escape(COLUMN) + r"[^{}\n]{1,100}"])
    pieces = []
    for place, piece in enumerate(re.split(rf"\{{({certain})\}}", text)):
        start = 0
        for match in () if place % 2 else _PLAIN_NAME.finditer(piece):
            if match["name"]:
                pieces += [piece[start : match.start()], match["name"]]
                start = match.end()
        pieces.append(piece[start:])
    return tuple(pieces)


def refuse_misspellings(key: str, text: str) -> None:
    """A name in braces is text, unless it resembles a placeholder or stands in for the main one."""
    valid = PLACEHOLDERS[key]
    lacks_main = valid[0] not in split(key, text)[1::2]
    for match in _BRACED.finditer(text):
        if not match["name"] or match[0][1:-1] in (*valid, "response", "system"):
            continue
        name = match["name"].lower()
        near = get_close_matches(name, valid, n=1, cutoff=0.75)
        if near or get_close_matches(name, _ALL, n=1, cutoff=0.75):
            near = near or get_close_matches(name, valid, n=1, cutoff=0)
            near = ["solution"] if "attempt" in name and "solution" in valid else near
        elif lacks_main and name.isidentifier():
            near = [valid[0]]
        if near:
            raise UserError(
                f"Unknown placeholder {match[0]} in {key}. Did you mean {{{near[0]}}}? For a "
                f"column of that name, write {{{COLUMN}{match['name']}}}."
            )


def to_format_string(key: str, text: str) -> str:
    """The same template for `str.format`, which TRL and verl use: literal braces are doubled."""
    return "".join(
        f"{{{piece}}}" if place % 2 else piece.replace("{", "{{").replace("}", "}}")
        for place, piece in enumerate(split(key, text))
    )


def from_format_string(key: str, text: str) -> str:
    """The reverse. Text that `str.format` could not fill is taken as it stands."""
    try:
        fields = list(string.Formatter().parse(text))
    except ValueError:
        return text
    names = [name for _, name, _, _ in fields if name is not None]
    if set(names) - set(PLACEHOLDERS[key]) or any(spec or how for _, _, spec, how in fields):
        return text
    single = "".join(wording + (f"{{{name}}}" if name else "") for wording, name, _, _ in fields)
    if extra := [n for n in PLACEHOLDERS[key] if single.count(f"{{{n}}}") > names.count(n)]:
        raise UserError(
            f"{key} has {{{{{extra[0]}}}}}, which TRL and verl would not fill in. Write "
            f"{{{extra[0]}}}, or add `version: 1` to the file to keep every other brace as it is."
        )
    return single


TRUNCATIONS = ("right", "left", "error")
NO_SIBLINGS = 1000.0  # a success_reward_threshold that no sample reaches
MAX_CHARACTERS = 100_000  # of one template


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
    success_reward_threshold: float = 1.0
    dont_reprompt_on_self_success: bool = True
    remove_thinking_from_demonstration: bool = True
    include_environment_feedback: bool = True
    environment_feedback_only_without_solution: bool = True
    max_reprompt_len: int = 10240
    reprompt_truncation: str = "right"
    fill_response_and_columns: bool = True  # ours: the reference has no such placeholders

    def __post_init__(self) -> None:
        if isinstance(self.reprompt_template, list | tuple):
            object.__setattr__(self, "reprompt_template", _checked(self.reprompt_template))
        kinds = {"str": "text", "bool": "true or false", "int": "a whole number"}
        for field in fields(self):
            value, kind = getattr(self, field.name), type(field.default).__name__
            if field.name == "reprompt_template" and self.is_conversation:
                continue
            if kind == "float" and isinstance(value, int | float) and math.isfinite(value):
                object.__setattr__(self, field.name, float(value))
            elif kind == "float" or type(value).__name__ != kind:
                wanted = kinds.get(kind, "a number")
                raise UserError(f"{field.name} should be {wanted}, not {repr(value)[:80]}.")
        for key in PLACEHOLDERS:
            if len(self.text_of(key)) > MAX_CHARACTERS:
                raise UserError(f"{key} is longer than {MAX_CHARACTERS:,} characters.")
            refuse_misspellings(key, self.text_of(key))
        if self.max_reprompt_len < 1:
            raise UserError(f"max_reprompt_len should be 1 or more, not {self.max_reprompt_len}.")
        if self.reprompt_truncation not in TRUNCATIONS:
            raise unknown("reprompt_truncation", self.reprompt_truncation, TRUNCATIONS)

    @property
    def is_conversation(self) -> bool:
        return isinstance(self.reprompt_template, tuple)

    def text_of(self, key: str) -> str:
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
        return transcript(content_of(self._filled(prompt, solution, feedback, response, columns)))

    def messages(
        self,
        prompt: str,
        solution: str | None = None,
        feedback: Any = None,
        response: str | None = None,
        columns: Mapping[str, Any] | None = None,
    ) -> list[dict[str, str]]:
        """As `render`, for a tokenizer's `apply_chat_template`."""
        turns = self._filled(prompt, solution, feedback, response, columns)
        return [{"role": turn.role, "content": turn.text} for turn in turns]

    def parts(
        self, prompt: str, solution: str | None = None, feedback: str | None = None
    ) -> list[Part]:
        """What `render` joins."""
        return [part for turn in self._filled(prompt, solution, feedback) for part in turn.parts]

    def fill(self, prompt: str, solution: str | None, feedback: str | None) -> list[Part]:
        """As `parts`, but only None leaves a part out, and the wording always stays."""
        return [part for turn in self.turns(prompt, solution, feedback, {}) for part in turn.parts]

    def _filled(
        self,
        prompt: str,
        solution: str | None,
        feedback: Any,
        response: str | None = None,
        columns: Mapping[str, Any] | None = None,
    ) -> tuple[FilledTurn, ...]:
        if isinstance(feedback, list | tuple):
            feedback = read_turns(feedback, "the feedback")
        return self.turns_if_helped(prompt, solution, feedback, self.values(response, columns))

    def turns_if_helped(
        self,
        prompt: str,
        solution: str | None,
        feedback: str | Messages | None,
        values: Mapping[str, Part],
    ) -> tuple[FilledTurn, ...]:
        """Help is a solution, feedback or a column's text. Without any, it is the question."""
        solution = solution if solution and solution.strip() else None
        feedback = feedback if feedback and transcript(feedback).strip() else None
        if solution or feedback or any(k == "column" and t.strip() for k, t in values.values()):
            return self.turns(prompt, solution, feedback, values)
        return (FilledTurn("user", (Part("prompt", prompt),)),)

    def turns(
        self,
        prompt: str,
        solution: str | None,
        feedback: str | Messages | None,
        values: Mapping[str, Part],
    ) -> tuple[FilledTurn, ...]:
        """One pass, so a placeholder inside inserted text stays text. None leaves a part out."""
        named = {name: [part] for name, part in values.items()}
        outer = named | {"prompt": [Part("prompt", prompt)]}
        for kind, given in (("solution", solution), ("feedback", feedback)):
            key = f"{kind}_template"
            inner = named | {PLACEHOLDERS[key][0]: [Part(kind, transcript(given or ""))]}
            outer[kind] = [] if given is None else _substitute(key, getattr(self, key), inner)

        def filled(role: str, text: str) -> FilledTurn:
            return FilledTurn(role, tuple(_substitute("reprompt_template", text, outer)))

        if isinstance(self.reprompt_template, str):
            return (filled("user", self.reprompt_template),)
        turns = []
        for turn in self.reprompt_template:
            if isinstance(feedback, tuple) and turn.content.strip() == "{feedback}":
                turns += [FilledTurn(m.role, (Part("feedback", m.content),)) for m in feedback]
            else:
                turns.append(filled(turn.role, turn.content))
        return tidy(turns, prompt)

    @property
    def other_names(self) -> tuple[str, ...]:
        """The names in braces that the reference does not have: `response`, and any column's."""
        found = (
            name
            for key, own in PLACEHOLDERS.items()
            for name in split_all(key, self.text_of(key))[1::2]
            if name not in own
        )
        return tuple(dict.fromkeys(found))

    def values(
        self, response: str | None, columns: Mapping[str, Any] | None, system: str = ""
    ) -> dict[str, Part]:
        """What each of `other_names` stands for. Those that are left out stay text."""
        cells = {column_key(str(name)): cell for name, cell in (columns or {}).items()}
        found = {}
        for name in self.other_names if self.fill_response_and_columns else ():
            key = column_key(name.removeprefix(COLUMN))
            if name == "response" and (response is not None or self.is_conversation):
                found[name] = Part("response", response or "")
            elif name == "system" and self.is_conversation:
                found[name] = Part("system", system)
            elif column_key(name) == "answer":
                continue  # as in "Reply with {answer}", which must not give the answer away
            elif key in cells or name.startswith(COLUMN):
                found[name] = Part("column", _cell_text(cells.get(key)))
        return found

    @property
    def warnings(self) -> list[str]:
        """Legal, but probably not meant."""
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
        found, filled = self.warnings, self.values("", dict.fromkeys(columns))
        for name in self.other_names:
            literal = f"The teacher reads {{{name}}} with its braces"
            key = column_key(name.removeprefix(COLUMN))
            if not self.fill_response_and_columns:
                if name == "response" or key in columns:
                    found.append(f"{literal}. To fill it in, set fill_response_and_columns.")
            elif key == "answer" and name not in filled:
                found.append(f"{literal}. To show the gold answer, write {{{COLUMN}answer}}.")
            elif name not in filled:
                found.append(f"{literal}. {unknown('column', name, ['response', *columns])}")
            elif filled[name].kind == "column" and key not in columns:
                found.append(f"{{{name}}} is always empty. {unknown('column', key, columns)}")
        return found

    @classmethod
    def load(cls, path: str | PathLike[str]) -> RepromptTemplate:
        """From a saved template, a TRL config, or a verl config's `self_distillation` block."""
        from rlworkbench.sdpo.template_files import read_template

        return read_template(Path(path).expanduser())

    def save(self, path: str | PathLike[str], target: str = "rlworkbench") -> None:
        """Write YAML for "rlworkbench", "trl" or "verl"."""
        from rlworkbench.sdpo.template_files import write_template

        write_template(self, Path(path).expanduser(), target)

    def export(self, target: str) -> dict[str, object]:
        """The settings that `save` writes. For "trl", they are arguments of `SDPOConfig`."""
        from rlworkbench.sdpo.template_files import settings_for

        return settings_for(self, target)


def _checked(listed: Any) -> Messages:
    turns = read_turns(listed, "reprompt_template")
    if not turns or turns[-1].role != "user":
        raise UserError("reprompt_template should end with a user turn, for the teacher to answer.")
    if any(turn.role == "system" for turn in turns[1:]):
        raise UserError("Only the first turn of reprompt_template may be the system message.")
    return turns


def _substitute(key: str, text: str, values: Mapping[str, list[Part]]) -> list[Part]:
    parts, wording = [], ""
    for place, piece in enumerate(split_all(key, text)):
        if place % 2 and piece in values:
            parts += [Part(key, wording), *values[piece]]
            wording = ""
        else:
            wording += f"{{{piece}}}" if place % 2 else piece
    return [part for part in (*parts, Part(key, wording)) if part.text]


def _cell_text(cell: Any) -> str:
    if isinstance(cell, list | tuple):
        return "\n".join(map(_cell_text, cell))
    return "" if cell is None or (isinstance(cell, float) and math.isnan(cell)) else str(cell)
