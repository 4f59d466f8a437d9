"""Sampling: a group of responses to each problem, and the built-in sampler that draws them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Protocol

import torch
from jaxtyping import Float
from torch import Tensor

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import TOO_LONG, Group, Ids, Problem, Rollout, Sampling
from rlworkbench.policy import small_llama
from rlworkbench.policy.decoding import decode, ready_to_decode
from rlworkbench.policy.hardware import out_of_memory, sampling_rows
from rlworkbench.policy.model import Policy
from rlworkbench.policy.scoring import entropy, plain_logits
from rlworkbench.policy.small_llama import Decoded, OnStep

# One seed for a whole call, or one for each prompt. Equal seeds draw the same random numbers.
Seeds = int | Sequence[int]


@dataclass(frozen=True)
class TopLogprobs:
    """The start of a sampled response, and the distribution that each token was drawn from."""

    ids: Ids
    top: Float[Tensor, "token top"]  # the largest log-probabilities, largest first
    entropy: Float[Tensor, " token"] | None = None  # exact, if the sampler sees every logit


class Sampler(Protocol):
    """Whatever draws responses from a policy: the built-in sampler, or vLLM."""

    policy: Policy

    def sample(self, prompts: Sequence[Ids], sampling: Sampling, seed: Seeds) -> list[Rollout]:
        """One ungraded rollout for each prompt. Repeat a prompt to sample a group."""

    def sample_with_top(
        self, prompts: Sequence[Ids], sampling: Sampling, seed: int, top: int
    ) -> list[TopLogprobs]:
        """One for each prompt, with `top` log-probabilities at every position."""


def prompt_limit(policy: Policy, sampling: Sampling, max_prompt_length: int | None = None) -> int:
    """The most tokens that a prompt may have, if a whole response is to follow it."""
    limit = policy.context_length - sampling.max_new_tokens
    if limit < 1:
        raise UserError(
            f"max_completion_length={sampling.max_new_tokens} leaves no room for a prompt in the "
            f"model's {policy.context_length} positions."
        )
    return min(limit, max_prompt_length or limit)


def sample_groups(
    sampler: Sampler,
    problems: Sequence[Problem],
    size: int,
    sampling: Sampling,
    seed: Seeds,
    max_prompt_length: int | None = None,
) -> list[Group]:
    """`size` ungraded rollouts for each problem. An over-long prompt is marked, never cut."""
    limit = prompt_limit(sampler.policy, sampling, max_prompt_length)
    prompts = [sampler.policy.chat.encode(problem) for problem in problems]
    fitting = [index for index, prompt in enumerate(prompts) if len(prompt) <= limit]
    repeated = [prompts[index] for index in fitting for _ in range(size)]
    if isinstance(seed, Sequence):
        seed = [seed[index] + sample for index in fitting for sample in range(size)]
    rollouts = iter(sampler.sample(repeated, sampling, seed))
    whole_reply = sampler.policy.chat.whole_reply
    return [
        Group(problem, tuple(whole_reply(problem, next(rollouts)) for _ in range(size)))
        if len(prompt) <= limit
        else Group(problem, (), TOO_LONG)
        for problem, prompt in zip(problems, prompts, strict=True)
    ]


class TransformersSampler:
    """The built-in sampler. A prompt is run once for its whole group.

    It draws from the plain softmax, and never calls `generate`, whose checkpoint defaults
    (top-k, repetition penalty) would sample from a distribution that scoring does not see.
    """

    def __init__(self, policy: Policy, batch_size: int | None = None) -> None:
        self.policy = policy
        self.batch_size = batch_size

    def sample(self, prompts: Sequence[Ids], sampling: Sampling, seed: Seeds) -> list[Rollout]:
        rollouts = []
        with out_of_memory("sampling", "generation_batch_size or max_completion_length"):
            for batch, uniforms, cached in self._batches(prompts, sampling, seed):
                rollouts += self._rollouts(batch, uniforms, sampling, cached)
        return rollouts

    def sample_with_top(
        self, prompts: Sequence[Ids], sampling: Sampling, seed: int, top: int
    ) -> list[TopLogprobs]:
        top = min(top, self.policy.config.vocab_size)
        responses = []
        with out_of_memory("scoring hints", "generation_batch_size or proxy_tokens"):
            for batch, uniforms, cached in self._batches(prompts, sampling, seed):
                responses += self._with_top(batch, uniforms, sampling, cached, top)
        return responses

    def _batches(
        self, prompts: Sequence[Ids], sampling: Sampling, seed: Seeds
    ) -> Iterator[tuple[list[Ids], Tensor, bool]]:
        """Prompts that fit in memory together, their random numbers, and whether to cache."""
        policy = self.policy
        if policy.caches is None:
            policy.caches = self._cache_agrees()
        length = max(map(len, prompts), default=0) + sampling.max_new_tokens
        size = self.batch_size or sampling_rows(policy.config, policy.device, length)
        uniforms = _uniforms(seed, len(prompts), sampling.max_new_tokens)
        done = 0
        for _, alike in groupby(prompts, lambda prompt: policy.caches or len(prompt)):
            while chunk := list(islice(alike, size)):
                yield chunk, uniforms[done : done + len(chunk)], policy.caches
                done += len(chunk)

    def _with_top(
        self, prompts: Sequence[Ids], uniforms: Tensor, sampling: Sampling, cached: bool, top: int
    ) -> list[TopLogprobs]:
        largest = torch.zeros(*uniforms.shape, top, device=self.policy.device)
        entropies = torch.zeros(uniforms.shape, device=self.policy.device)

        def record(step: int, live: Tensor, row: Tensor, logprobs: Tensor) -> None:
            largest[live, step] = logprobs.topk(top).values[row]
            entropies[live, step] = entropy(logprobs)[row]

        ids, _, lengths = self._decode_quickly(prompts, uniforms, sampling, cached, record)
        largest, entropies = largest.cpu(), entropies.cpu()
        return [
            TopLogprobs(
                tuple(ids[index][:length]), largest[index, :length], entropies[index, :length]
            )
            for index, length in enumerate(lengths)
        ]

    @torch.no_grad()
    def _cache_agrees(self) -> bool:
        """Try it. A model that fails, such as a recurrent one, gets no cache and no padding."""
        policy = self.policy
        uniforms, sampling = torch.linspace(0.1, 0.9, 9).view(3, 3), Sampling(3)
        try:
            rollouts = self._rollouts([(1, 2, 3, 4), (5, 6), (5, 6)], uniforms, sampling, True)
        except Exception:  # each architecture fails in its own way
            return False
        logits, place = plain_logits(policy, rollouts)
        tolerance = 0.5 if policy.rounds else 1e-2
        return all(
            abs(logits[place[row, column]].log_softmax(-1)[token] - r.logprobs[column]) < tolerance
            for row, r in enumerate(rollouts)
            for column, token in enumerate(r.response_ids)
        )

    def _rollouts(
        self, prompts: Sequence[Ids], uniforms: Tensor, sampling: Sampling, cached: bool
    ) -> list[Rollout]:
        decoded = self._decode_quickly(prompts, uniforms, sampling, cached)
        rollouts = []
        distinct: dict[tuple[Ids, Ids], Rollout] = {}  # so that equal samples are decoded once
        for prompt, ids, logprobs, length in zip(prompts, *decoded, strict=True):
            response = tuple(ids[:length])
            if (prompt, response) not in distinct:
                rollout = as_rollout(self.policy, prompt, response, logprobs[:length])
                distinct[prompt, response] = rollout
            rollouts.append(distinct[prompt, response])
        return rollouts

    def _decode_quickly(
        self,
        prompts: Sequence[Ids],
        uniforms: Tensor,
        sampling: Sampling,
        cached: bool,
        on_step: OnStep | None = None,
    ) -> Decoded:
        """By the quickest way that this model allows."""
        if cached and small_llama.supports(self.policy):
            return small_llama.decode(self.policy, prompts, uniforms, sampling, on_step)
        with ready_to_decode(self.policy, sampling.max_new_tokens):
            return decode(self.policy, prompts, uniforms, sampling, cached, on_step)


def as_rollout(policy: Policy, prompt: Ids, response: Ids, logprobs: list[float]) -> Rollout:
    """Sampled ids as an ungraded rollout."""
    stopped = response[-1] in policy.stop_ids
    return Rollout(
        prompt_ids=prompt,
        response_ids=response,
        logprobs=tuple(logprobs),
        action_mask=(1,) * len(response),
        text=policy.chat.response_text(prompt, response, stopped),
        truncated=not stopped,
        policy_version=policy.version,
    )


def _uniforms(seed: Seeds, samples: int, tokens: int) -> Float[Tensor, "sample token"]:
    """The random number that will pick each token."""
    generator = torch.Generator()
    if not isinstance(seed, Sequence):
        return torch.rand(samples, tokens, generator=generator.manual_seed(seed))
    uniforms = torch.empty(samples, tokens)
    for row, own_seed in zip(uniforms, seed, strict=True):
        row.uniform_(generator=generator.manual_seed(own_seed))
    return uniforms
