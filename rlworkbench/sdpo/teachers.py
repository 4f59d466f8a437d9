"""Whose weights read the reprompt. Under LoRA no teacher copies the base model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor

from rlworkbench.policy.model import Policy, Reference


class Teacher:
    """The live teacher: the student's own weights, as they are now."""

    chunks = True  # whether its logits can be made a few rows at a time

    def __init__(self, policy: Policy, rate: float) -> None:
        self.policy, self.rate = policy, rate
        self.weights: dict[str, Tensor] = {}  # whatever a checkpoint must keep

    @contextmanager
    def active(self) -> Iterator[Policy]:
        with torch.no_grad():
            yield self.policy

    def follow(self) -> None:
        """Called once for each batch, after the student's updates."""


def ema_update(teacher: Mapping[str, Tensor], student: Mapping[str, Tensor], rate: float) -> None:
    """θ′ ← (1 − τ)·θ′ + τ·θ. The teacher is float32: in bfloat16 a small step rounds away."""
    for name, weight in teacher.items():
        weight.lerp_(student[name].detach().float(), rate)


class MovingAverage(Teacher):
    """An average of the trained weights alone, swapped into the one model while it teaches."""

    def __init__(self, policy: Policy, rate: float) -> None:
        super().__init__(policy, rate)
        self.student = policy.trainable()
        self.weights = {name: p.detach().float().clone() for name, p in self.student.items()}

    @contextmanager
    def active(self) -> Iterator[Policy]:
        own = {name: p.data for name, p in self.student.items()}
        try:
            for name, p in self.student.items():
                p.data = self.weights[name].to(p.dtype)
            with torch.no_grad():
                yield self.policy
        finally:
            for name, p in self.student.items():
                p.data = own[name]

    def follow(self) -> None:
        ema_update(self.weights, self.student, self.rate)


class Frozen(Teacher):
    """The initial weights."""

    def __init__(self, policy: Policy, rate: float) -> None:
        super().__init__(policy, rate)
        self.initial = Reference(policy)

    @contextmanager
    def active(self) -> Iterator[Policy]:
        with self.initial.active() as initial:
            yield initial


class TrustRegion(Frozen):
    """The logits (1 − τ)·z_initial + τ·z_current."""

    chunks = False  # it has no one output layer

    @contextmanager
    def active(self) -> Iterator[Policy]:
        shared = {field.name: getattr(self.policy, field.name) for field in fields(Policy)}
        shared["chunks"] = self.chunks
        with torch.no_grad():
            yield _Blend(**shared, initial=self.initial, rate=self.rate)


@dataclass(eq=False, kw_only=True)
class _Blend(Policy):
    """Two passes that look like one policy, so that it can be scored and sampled as any other."""

    initial: Reference
    rate: float

    def forward(
        self, at: tuple[Tensor, ...], cache: Any = None, hidden: bool = False, **inputs: Any
    ) -> tuple[Tensor, Any]:
        caches = cache or (None, None)
        with self.initial.active() as initial:
            first, first_cache = initial.forward(at, caches[0], **inputs)
        now, now_cache = super().forward(at, caches[1], **inputs)
        both = None if now_cache is None else _Caches([first_cache, now_cache])
        return first.lerp(now, self.rate), both


class _Caches(list[Any]):
    def reorder_cache(self, rows: Tensor) -> None:
        for cache in self:
            cache.reorder_cache(rows)


TEACHERS = {"ema": MovingAverage, "trust_region": TrustRegion, "frozen": Frozen, "live": Teacher}
