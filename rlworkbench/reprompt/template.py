"""The three templates, and the settings that decide what goes into them."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from rlworkbench.errors import UserError, unknown
from rlworkbench.reprompt.placeholders import PLACEHOLDERS, refuse_misspellings, split

TRUNCATIONS = ("right", "left", "error")
MAX_CHARACTERS = 100_000  # of one template


class Part(NamedTuple):
    kind: str  # "prompt", "solution", "feedback", or the key of the template whose wording it is
    text: str


@dataclass(frozen=True)
class RepromptTemplate:
    """How a teacher's prompt is made (Hübotter et al. 2026), under the reference's names.

    Only a template's own placeholders are filled. Every other brace is text.
    """

    reprompt_template: str = (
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

    def __post_init__(self) -> None:
        kinds = {"str": "text", "bool": "true or false", "int": "a whole number"}
        for field in fields(self):
            value, kind = getattr(self, field.name), str(field.type)
            if kind == "float" and isinstance(value, int | float) and math.isfinite(value):
                object.__setattr__(self, field.name, float(value))
            elif kind == "float" or type(value).__name__ != kind:
                wanted = kinds.get(kind, "a number")
                raise UserError(f"{field.name} should be {wanted}, not {repr(value)[:80]}.")
        for key in PLACEHOLDERS:
            if len(getattr(self, key)) > MAX_CHARACTERS:
                raise UserError(f"{key} is longer than {MAX_CHARACTERS:,} characters.")
            refuse_misspellings(key, getattr(self, key))
        if self.max_reprompt_len < 1:
            raise UserError(f"max_reprompt_len should be 1 or more, not {self.max_reprompt_len}.")
        if self.reprompt_truncation not in TRUNCATIONS:
            raise unknown("reprompt_truncation", self.reprompt_truncation, TRUNCATIONS)

    def render(self, prompt: str, solution: str | None = None, feedback: str | None = None) -> str:
        """The teacher's prompt. A blank part is absent, and with neither it is `prompt` itself."""
        return "".join(part.text for part in self.parts(prompt, solution, feedback))

    def parts(
        self, prompt: str, solution: str | None = None, feedback: str | None = None
    ) -> list[Part]:
        """What `render` joins."""
        solution, feedback = (
            text if text and text.strip() else None for text in (solution, feedback)
        )
        if solution is None and feedback is None:
            return [Part("prompt", prompt)]
        return self.fill(prompt, solution, feedback)

    def fill(self, prompt: str, solution: str | None, feedback: str | None) -> list[Part]:
        """One pass, so a placeholder inside inserted text stays text. None leaves a part out."""
        values = {"prompt": [Part("prompt", prompt)]}
        for kind, text in (("solution", solution), ("feedback", feedback)):
            key = f"{kind}_template"
            inner = {PLACEHOLDERS[key][0]: [Part(kind, text or "")]}
            values[kind] = [] if text is None else self._substitute(key, inner)
        return [part for part in self._substitute("reprompt_template", values) if part.text]

    def _substitute(self, key: str, values: dict[str, list[Part]]) -> list[Part]:
        return [
            part
            for place, piece in enumerate(split(key, getattr(self, key)))
            for part in (values[piece] if place % 2 else [Part(key, piece)])
        ]

    @property
    def warnings(self) -> list[str]:
        """Legal, but probably not meant."""
        return [
            f"{key} has no {{{name}}}, so the teacher never sees that text."
            for key, names in PLACEHOLDERS.items()
            for name in names
            if f"{{{name}}}" not in getattr(self, key)
            and (self.include_environment_feedback or "feedback" not in name)
        ]

    @classmethod
    def load(cls, path: str | PathLike[str]) -> RepromptTemplate:
        """From a saved template, a TRL config, or a verl config's `self_distillation` block."""
        from rlworkbench.reprompt.files import read_template

        return read_template(Path(path).expanduser())

    def save(self, path: str | PathLike[str], target: str = "rlworkbench") -> None:
        """Write YAML for "rlworkbench", "trl" or "verl"."""
        from rlworkbench.reprompt.files import write_template

        write_template(self, Path(path).expanduser(), target)

    def export(self, target: str) -> dict[str, object]:
        """The settings that `save` writes. For "trl", they are arguments of `SDPOConfig`."""
        from rlworkbench.reprompt.files import settings_for

        return settings_for(self, target)
