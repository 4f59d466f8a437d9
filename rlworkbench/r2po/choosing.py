"""A local model's chance of changing a policy, read from the logits of two letters."""

import re
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import torch

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Problem
from rlworkbench.policy.model import load_policy
from rlworkbench.r2po.choice import LETTERS, MAIN, WORDINGS, case_evidence, choice_prompt
from rlworkbench.r2po.local_model import reader_for
from rlworkbench.r2po.settings import ChoiceSettings

OPENING = "Answer:"  # written for the model, or it would often start a sentence


class Chooser:
    def __init__(self, llm: str, how: ChoiceSettings) -> None:
        if not isinstance(llm, str) or re.search(r"^(?:simulation)?$|://|@", llm.strip(), re.I):
            raise UserError(
                "A forced choice reads a model's logits, so it needs a local model's hub id or "
                "folder, such as HuggingFaceTB/SmolLM3-3B."
            )
        self.how, self.world = how, how.world()
        self.policy = load_policy(
            llm.strip(),
            device=how.device,
            dtype=how.dtype,
            chat_template_kwargs={"enable_thinking": False},
            inference=True,
        )
        encode = self.policy.chat.tokenizer.encode
        self.letters = [encode(f"{OPENING} {x}", add_special_tokens=False)[-1] for x in LETTERS]

    @torch.inference_mode()
    def chances(self, evidence: Mapping[str, str]) -> list[dict[str, Any]]:
        """A row for each text, wording and order of the options."""
        chat, limit = self.policy.chat, self.policy.context_length
        asked = list(product(evidence, range(len(WORDINGS)), LETTERS))
        prompts = []
        for condition, wording, change_is in asked:
            question = choice_prompt(self.world, evidence[condition], wording, change_is)
            prompts.append(chat.encode_prompt(chat.render(Problem(question, "")) + OPENING))
        if (longest := max(map(len, prompts))) > limit:
            raise UserError(
                f"A prompt has {longest:,} tokens, and the model holds {limit:,}. Show less "
                "evidence, as with a lower steps_shown."
            )
        rows = []
        next_logits = reader_for(self.policy)(dict(enumerate(prompts)))
        for (condition, wording, change_is), logits in zip(asked, next_logits, strict=True):
            change = logits[self.letters].softmax(-1)[LETTERS.index(change_is)]
            on_letters = logits.softmax(-1)[self.letters].sum()
            key = {"condition": condition, "wording": wording, "change_is": change_is}
            rows.append(key | {"change": float(change), "on_letters": float(on_letters)})
        return rows

    def case(self, number: int) -> Iterator[dict[str, Any]]:
        evidence = case_evidence(self.how, number)
        if self.how.full_cases is not None and number >= self.how.full_cases:
            evidence = {condition: evidence[condition] for condition in MAIN}
        for row in self.chances(evidence):
            yield {"case": number, **row, "evidence": evidence[row["condition"]]}
