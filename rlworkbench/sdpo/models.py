"""The model that a bench asks: one that is loaded here, or one on a server.

Each turns a problem into a prompt, answers prompts, and reads a given reply after a prompt.
"""

import math
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Group, Ids, Message, Messages, Problem, Rollout, Sampling
from rlworkbench.core.server import Server, is_served
from rlworkbench.policy.chat import Chat
from rlworkbench.policy.hardware import threads_for
from rlworkbench.policy.memory import UnloadableModel
from rlworkbench.policy.model import Policy
from rlworkbench.policy.sampler import sample_groups
from rlworkbench.policy.scoring import Predictions, scored
from rlworkbench.recipe import Recipe
from rlworkbench.training.setup import Setup

TOP = 5  # likeliest tokens kept for each place
AT_ONCE = 8  # requests to a server
Top = tuple[tuple[str, float], ...]  # tokens and their probabilities
Prompt = Any  # token ids for a local model, and messages for a server
Question = tuple[Problem, Prompt]
Watcher = Callable[[], None]  # is called often while a model works, and may raise to stop it


@dataclass(frozen=True)
class Reading:
    """What a model makes of a reply that it is given, token by token."""

    tokens: Sequence[str]
    logprobs: Sequence[float]
    top: Sequence[Top] = ()


def find_model(recipe: Recipe) -> "LocalModel | ServedModel":
    return ServedModel(recipe) if is_served(recipe.model) else LocalModel(recipe)


class LocalModel:
    """A recipe's untrained weights."""

    cannot_read = ""

    def __init__(self, recipe: Recipe) -> None:
        untrained = recipe.changed(lora_rank=0, sampler="builtin")
        self._guest = UnloadableModel(lambda: Setup(untrained, use="inference").policy)
        self._setup = Setup(untrained, policy=self.policy)
        self.lock = self._guest.lock  # one pass at a time
        self.chat, self.context_length = self.policy.chat, self.policy.context_length

    @property
    def policy(self) -> Policy:
        """Its weights leave a GPU when another model is loaded there, and this brings them back."""
        return self._guest.policy

    @contextmanager
    def working(self, watch: Watcher | None = None) -> Iterator[None]:
        """Have the model to yourself. `watch` is called before each of its passes."""
        with self.lock, threads_for(self.policy.model):
            hook = (
                self.policy.model.register_forward_pre_hook(lambda *_: watch()) if watch else None
            )
            try:
                yield
            finally:
                if hook:
                    hook.remove()

    def prompt(self, problem: Problem, content: str | Messages | None = None) -> Ids:
        """The student's own, or the one with `content` in place of the question."""
        if content is None:
            return self.chat.encode(problem)
        return self.chat.encode_instead(problem, content)

    def length(self, prompt: Ids) -> float:
        return len(prompt)

    def attempts(self, problems: Sequence[Problem], recipe: Recipe, seed: int) -> list[Group]:
        size, limit = recipe.num_generations, recipe.max_prompt_length
        sampler = self._setup.sampler_for(self.policy)
        return sample_groups(sampler, problems, size, recipe.sampling, seed, limit)

    def answer(self, asked: Sequence[Question], sampling: Sampling, seed: int) -> list[Rollout]:
        sampler = self._setup.sampler_for(self.policy)
        replies = sampler.sample([prompt for _, prompt in asked], sampling, seed)
        return [self.chat.whole_reply(p, r) for (p, _), r in zip(asked, replies, strict=True)]

    def written(self, problem: Problem, text: str) -> Rollout:
        return self.chat.written(problem, text)

    def read(self, pairs: Sequence[tuple[Ids, Rollout]], temperature: float) -> list[Reading]:
        rollouts = [Rollout(prompt, reply.response_ids, (), ()) for prompt, reply in pairs]
        rows = scored(self.policy, rollouts, self._setup.micro_batch_tokens, temperature)
        return [
            Reading(self.chat.pieces(rollout.response_ids), row.tolist())
            for rollout, row in zip(rollouts, rows, strict=True)
        ]

    @torch.no_grad()
    def read_with_top(self, prompt: Ids, reply: Rollout, temperature: float) -> Reading:
        ids = reply.response_ids
        rollout = Rollout(prompt, ids, (), ())
        predictions = Predictions.in_chunks_of(None, self.policy, [rollout], temperature)
        rows = predictions.rows[predictions.place[0]]
        likeliest = rows.topk(TOP)
        tops = []
        for tokens, logprobs in zip(likeliest.indices.tolist(), likeliest.values, strict=True):
            texts = [self.chat.decode([token]) for token in tokens]
            tops.append(tuple(zip(texts, logprobs.exp().tolist(), strict=True)))
        return Reading(self.chat.pieces(ids), rows[range(len(ids)), list(ids)].tolist(), tops)


class _ServersChat(Chat):
    """The tokenizer is the server's, so nothing is counted or cut here."""

    _shows_tools = False
    control_tokens: ClassVar[list[str]] = []

    def encode_instead(self, problem: Problem, content: str | Messages) -> Ids:
        return ()


class ServedModel:
    """MODEL@URL. It can read a given reply only where the server has vLLM's `prompt_logprobs`."""

    context_length = sys.maxsize

    def __init__(self, recipe: Recipe) -> None:
        self.server = Server(recipe.model, if_refused="Is max_completion_length too large for it?")
        self.chat = _ServersChat(None, recipe.system_prompt, recipe.instruction)
        self.lock = threading.RLock()
        self._watch: Watcher | None = None
        self._lengths: dict[Messages, int] = {}  # as the server counted them
        options = recipe.chat_template_kwargs
        self._extra = {"chat_template_kwargs": options} if options else {}
        self.cannot_read = self._why_it_cannot_read(recipe.temperature)

    def _why_it_cannot_read(self, temperature: float) -> str:
        greeting = (Message("user", "Hello."),)
        self._chat(greeting, max_tokens=16)  # a server that fails at this is an error
        try:
            self.read_with_top(greeting, Rollout((), (), (), (), "Hello."), 1.0)
        except UserError:
            return (
                "This server gives no log-probabilities for a reply that it is shown "
                "(`prompt_logprobs`, as vLLM does). So credit and the chance of the right token "
                "are missing, and only accuracy is measured."
            )
        if temperature != 1:
            return "A server's log-probabilities are at temperature 1, so credit is missing."
        return ""

    @contextmanager
    def working(self, watch: Watcher | None = None) -> Iterator[None]:
        with self.lock:
            outer, self._watch = self._watch, watch or self._watch
            try:
                yield
            finally:
                self._watch = outer

    def prompt(self, problem: Problem, content: str | Messages | None = None) -> Messages:
        if problem.later or any(turn.keys() - {"role", "content"} for turn in problem.history):
            raise UserError("Problems with tool turns or a started reply need a local model.")
        chat = self.chat
        turns = (
            chat.messages(problem) if content is None else chat.messages_instead(problem, content)
        )
        return tuple(Message(turn["role"], turn["content"]) for turn in turns)

    def length(self, prompt: Messages) -> float:
        """Known once the server has answered it."""
        return self._lengths.get(prompt) or math.nan

    def attempts(self, problems: Sequence[Problem], recipe: Recipe, seed: int) -> list[Group]:
        size = recipe.num_generations
        asked = [(problem, self.prompt(problem)) for problem in problems for _ in range(size)]
        replies = iter(self.answer(asked, recipe.sampling, seed))
        return [Group(problem, tuple(next(replies) for _ in range(size))) for problem in problems]

    def answer(self, asked: Sequence[Question], sampling: Sampling, seed: int) -> list[Rollout]:
        def reply(number: int) -> Rollout:
            prompt = asked[number][1]
            completion = self._chat(
                prompt,
                temperature=sampling.temperature,
                max_tokens=sampling.max_new_tokens,
                seed=(seed + number) % 2**31,
            )
            self._lengths[prompt] = completion.prompt_tokens
            mask = (1,) * completion.reply_tokens
            return Rollout((), (), (), mask, completion.text, completion.cut_off)

        return self._each(reply, range(len(asked)))

    def written(self, problem: Problem, text: str) -> Rollout:
        return Rollout((), (), (), (), text)

    def read(self, pairs: Sequence[tuple[Messages, Rollout]], temperature: float) -> list[Reading]:
        return self._each(lambda pair: self.read_with_top(pair[0], pair[1], temperature), pairs)

    def read_with_top(self, prompt: Messages, reply: Rollout, temperature: float) -> Reading:
        """The reply goes as the last turn of the prompt, which the server scores."""
        if prompt not in self._lengths:
            self._lengths[prompt] = self._chat(prompt, max_tokens=1).prompt_tokens
        extra = {"prompt_logprobs": TOP, "add_generation_prompt": False}
        extra["continue_final_message"] = reply.truncated
        whole = self._chat((*prompt, Message("assistant", reply.text)), extra, max_tokens=1)
        start, places = self._lengths[prompt], whole.prompt_logprobs
        if not start or not isinstance(places, list):
            raise UserError(f"{self.server.address} gave no prompt_logprobs.")
        tokens, logprobs, tops = [], [], []
        for place in places[start:]:
            own, *_ = entries = list(place.values())  # the prompt's own token comes first
            tokens.append(own["decoded_token"])
            logprobs.append(own["logprob"])
            likeliest = sorted(entries, key=lambda entry: entry["rank"])[:TOP]
            tops.append(tuple((e["decoded_token"], math.exp(e["logprob"])) for e in likeliest))
        if not reply.truncated and len(tokens) > 1 and tokens[-1].isspace():
            del tokens[-1], logprobs[-1], tops[-1]  # the chat template's, after the end of the turn
        return Reading(tokens, logprobs, tops)

    def _chat(self, turns: Messages, extra: dict[str, Any] | None = None, **options: Any) -> Any:
        body = self._extra | (extra or {})
        return self.server.chat([*map(vars, turns)], extra_body=body or None, **options)

    def _each(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        pool, results = ThreadPoolExecutor(AT_ONCE), []
        try:
            for result in pool.map(function, items):
                results.append(result)
                if self._watch:
                    self._watch()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return results
