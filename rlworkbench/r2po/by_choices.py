"""A searcher and a critic that choose an edit, for models too small to write one.

The reply is begun for the model, and it only finishes each sentence, from a few options:

    The policy should be [changed]. It got stuck because of its move in cell [3].
    There, instead of going right, it should go [down].
"""

import random
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import partial

import torch

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Ids, Problem
from rlworkbench.r2po.local_model import load_model, require_memory
from rlworkbench.r2po.prompts import MARKER, Choice, Reply, Request
from rlworkbench.r2po.readers import reader_for
from rlworkbench.r2po.settings import CommonSettings
from rlworkbench.r2po.words import stories, words_for

Chances = Callable[[str, Collection[str]], dict[str, float]]  # of each way to go on from a text
VERDICT = "The policy should be"
_CALLS_CACHED = 12  # prompts share their start, but every cached token slows the next pass


def reply_by_choices(request: Request, chances_of: Chances, temperature: float) -> Reply:
    """A critic first chooses whether to edit. Then either call chooses a part, and its change."""
    environment, evidence = request.environment, request.evidence
    rng = random.Random(request.seed)
    seen = list(stories(environment, evidence, request.steps_shown)) if evidence else []
    sentences: list[str] = []
    choices: list[Choice] = []

    def finish(opening: str, options: Collection[str], may_repeat: bool = False) -> str:
        chances = chances_of(" ".join([*sentences, opening]), options)
        question = " ".join([*seen, *sentences, opening])
        # A model has no memory, so it would make the same mistake whenever it read the same story.
        times = {option: request.chosen.get((question, option), 0) for option in options}
        allowed = [o for o in options if may_repeat or times[o] == min(times.values())]
        option = choose({option: chances[option] for option in allowed}, temperature, rng)
        sentences.append(f"{opening} {option}.")
        choices.append(Choice(question, {o: round(chances[o], 3) for o in options}, option))
        return option

    params, words = request.edited, words_for(environment)
    if evidence is None or finish(VERDICT, ["changed", "kept"], may_repeat=True) == "changed":
        edits = words.edits(params)
        changes = edits[finish(words.fault, edits)]
        params = changes.policies[finish(changes.opening, changes.policies)]
    text = f"{' '.join(sentences)}\n{MARKER} {environment.space.text(params)}"
    return Reply(text, choices=tuple(choices))


def choose(chances: dict[str, float], temperature: float, rng: random.Random) -> str:
    """The likeliest option at temperature 0, and otherwise a sample."""
    likeliest = max(chances, key=chances.__getitem__)
    if temperature == 0 or chances[likeliest] == 0:
        return likeliest
    weights = [(chance / chances[likeliest]) ** (1 / temperature) for chance in chances.values()]
    return rng.choices(list(chances), weights)[0]


class ChoosingModel:
    """The client for `answers="choices"`: a local model, whose logits give the chances."""

    def __init__(self, model: str, settings: CommonSettings) -> None:
        words_for(settings.get_environment())  # so that a refusal comes before the download
        require_memory(model, settings)
        self.name = model
        self.temperature = 1.0 if settings.temperature is None else settings.temperature
        self.policy = load_model(model, settings)
        self.read = reader_for(self.policy)
        self.calls = 0

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        replies = []
        for request in requests:
            self.calls += 1
            if self.calls % _CALLS_CACHED == 0:
                self.read = reader_for(self.policy)
            chances_of = partial(self.chances, request.prompt)
            replies.append(reply_by_choices(request, chances_of, self.temperature))
        return replies

    @torch.inference_mode()
    def chances(self, prompt: str, reply: str, options: Collection[str]) -> dict[str, float]:
        """How likely each option is to end the reply's sentence, if nothing else may be written.

        An option may take several tokens. The model is asked wherever two options part.
        """
        chat = self.policy.chat
        text = chat.render(Problem(prompt, "")) + reply
        endings = {option: chat.encode_prompt(f"{text} {option}.") for option in options}
        longest, limit = max(map(len, endings.values())), self.policy.context_length
        if longest > limit:
            raise UserError(
                f"A call needs {longest:,} tokens, and {self.name} holds {limit:,}. "
                "Lower steps_shown."
            )
        following: dict[Ids, set[int]] = defaultdict(set)
        for ids in endings.values():
            for place, token in enumerate(ids):
                following[ids[:place]].add(token)
        forks = [start for start, tokens in following.items() if len(tokens) > 1]
        chances = dict.fromkeys(options, 1.0)
        for start, logits in zip(forks, self.read(dict(enumerate(forks))), strict=True):
            if logits.isnan().any():
                raise UserError("The model's logits are not numbers.")
            tokens = sorted(following[start])
            shares = dict(zip(tokens, logits[tokens].float().softmax(-1).tolist(), strict=True))
            for option, ids in endings.items():
                if ids[: len(start)] == start:
                    chances[option] *= shares[ids[len(start)]]
        return chances
