"""The sampler protocol, and the built-in sampler over a transformers model."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from rlworkbench.errors import UserError
from rlworkbench.policy.hardware import sampling_rows
from rlworkbench.policy.model import Policy
from rlworkbench.records import Rollout, Sampling

Ids = tuple[int, ...]


class Sampler(Protocol):
    policy: Policy

    def sample(self, prompts: Sequence[Ids], sampling: Sampling, seed: int) -> list[Rollout]:
        """One ungraded rollout for each prompt. Repeat a prompt to sample a group."""


class TransformersSampler:
    """Samples that agree so far share one row of the cache, so a prompt is run once per group.

    It draws from the plain softmax, and never calls `generate`, whose checkpoint defaults
    (top-k, repetition penalty) would sample from a distribution that scoring does not see.
    """

    def __init__(self, policy: Policy, batch_size: int | None = None) -> None:
        self.policy = policy
        self.batch_size = batch_size

    def sample(self, prompts: Sequence[Ids], sampling: Sampling, seed: int) -> list[Rollout]:
        policy = self.policy
        length = max(map(len, prompts), default=0) + sampling.max_new_tokens
        size = self.batch_size or sampling_rows(policy.config, policy.device, length)
        generator = torch.Generator().manual_seed(seed)
        rollouts: list[Rollout] = []
        for start in range(0, len(prompts), size):
            chunk = prompts[start : start + size]
            uniforms = torch.rand(len(chunk), sampling.max_new_tokens, generator=generator)
            tokens, logprobs, lengths = self._decode(chunk, uniforms.to(policy.device), sampling)
            made: dict[tuple[Ids, Ids], Rollout] = {}
            for prompt, ids, scores, n in zip(chunk, tokens, logprobs, lengths, strict=True):
                if (key := (prompt, tuple(ids[:n]))) not in made:
                    made[key] = self._rollout(*key, scores[:n])
                rollouts.append(made[key])
        return rollouts

    def _rollout(self, prompt: Ids, response: Ids, logprobs: list[float]) -> Rollout:
        chat, stopped = self.policy.chat, response[-1] in self.policy.stop_ids
        return Rollout(
            prompt_ids=prompt,
            response_ids=response,
            logprobs=tuple(logprobs),
            action_mask=(1,) * len(response),
            text=chat.response_text(prompt, response, stopped),
            truncated=not stopped,
            policy_version=self.policy.version,
        )

    @torch.inference_mode()
    def _decode(
        self, prompts: Sequence[Ids], uniforms: Tensor, sampling: Sampling
    ) -> tuple[list[list[int]], list[list[float]], list[int]]:
        policy, device = self.policy, self.policy.device
        distinct = {prompt: row for row, prompt in enumerate(dict.fromkeys(prompts))}
        width = max(map(len, distinct))
        ids = torch.tensor([(0,) * (width - len(p)) + p for p in distinct], device=device)
        mask = torch.tensor([[0] * (width - len(p)) + [1] * len(p) for p in distinct], device=device)
        stops = torch.tensor([*policy.stop_ids, *sampling.stop_ids], dtype=torch.long, device=device)

        live = torch.arange(len(prompts), device=device)  # the unfinished samples
        row = torch.tensor([distinct[p] for p in prompts], device=device)  # each one's cache row
        tokens, logprobs = torch.zeros_like(uniforms, dtype=torch.long), torch.zeros_like(uniforms)
        lengths, cache = torch.zeros_like(live), None
        for step in range(sampling.max_new_tokens):
            rows = torch.arange(len(ids), device=device)
            logits, cache = policy.forward(
                (rows, torch.full_like(rows, -1)),
                input_ids=ids,
                attention_mask=mask,
                position_ids=(mask.cumsum(-1) - 1).clamp(min=0)[:, -ids.shape[1] :],
                use_cache=True,
                **({} if cache is None else {"past_key_values": cache}),
            )
            scores = (logits / sampling.temperature).log_softmax(-1)
            token = _draw(scores, row, uniforms[live, step])
            tokens[live, step], logprobs[live, step] = token, scores[row, token]
            lengths[live] += 1

            going = ~torch.isin(token, stops)
            live = live[going]
            if len(live) == 0 or step + 1 == sampling.max_new_tokens:
                break
            vocabulary = scores.shape[-1]
            branches, row = (row * vocabulary + token)[going].unique(return_inverse=True)
            parents, newest = branches // vocabulary, branches[:, None] % vocabulary
            mask = torch.cat([mask[parents], torch.ones_like(newest)], dim=1)
            if cache is None:  # a model with no key-value cache reads everything again
                ids = torch.cat([ids[parents], newest], dim=1)
            else:
                ids = newest
                if not torch.equal(parents, rows):
                    cache.reorder_cache(parents)
        return tokens.tolist(), logprobs.tolist(), lengths.tolist()


def _draw(logprobs: Tensor, row: Tensor, uniforms: Tensor) -> Tensor:
    """Inverse-CDF sampling: one uniform number picks one token."""
    cdf = logprobs.exp().cumsum(-1)[row]
    if not cdf[:, -1].isfinite().all():
        raise UserError("The model's logits are not finite. Lower the learning rate.")
    token = torch.searchsorted(cdf, uniforms[:, None] * cdf[:, -1:], right=True)
    return token[:, 0].clamp(max=cdf.shape[-1] - 1)
