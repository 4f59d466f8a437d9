"""Room for a model on a GPU: whether there is enough, and clearing it of what can go."""

import gc
import logging
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

import torch

from rlworkbench.core.errors import UserError
from rlworkbench.policy.hardware import GIB, Machine
from rlworkbench.policy.model import Policy

# Allowances in GiB. None of them has been measured on a GPU.
RUNTIME = 0.75  # on the GPU: its context and kernels, and the allocator's slack
PYTHON = 1.0  # on the host: a process that has imported torch
CUDA = 1.5  # likewise, CUDA's libraries
UNCHECKED = "RLWB_IGNORE_MEMORY"


@dataclass(frozen=True, repr=False)
class Estimate:
    """GiB at the peak."""

    parts: dict[str, float]
    available: float
    host: float = 0.0
    host_available: float = 0.0
    objection: str = ""  # why it cannot start, however much is free

    @classmethod
    def on(
        cls, machine: Machine, parts: Mapping[str, float], host: float, loading: float
    ) -> "Estimate":
        """From bytes. `host` is all that the host holds, and `loading` what passes through it."""
        sizes = {name: size / GIB for name, size in parts.items()}
        sizes |= {"runtime": RUNTIME} | ({"other models": machine.held} if machine.held else {})
        if machine.kind == "cuda":
            on_host = CUDA + max(host, loading) / GIB
        else:  # one memory serves both
            on_host = host / GIB + sum(sizes.values())
        return cls(sizes, machine.gib, PYTHON + on_host, machine.host_gib)

    @property
    def total(self) -> float:
        return sum(self.parts.values())

    @property
    def fits(self) -> bool:
        has_room = self.total <= self.available and self.host <= self.host_available
        return has_room and not self.objection

    def __repr__(self) -> str:
        parts = ", ".join(f"{name} {size:.1f}" for name, size in self.parts.items() if size)
        return (
            f"Memory estimate: {self.total:.1f} of {self.available:.1f} GiB ({parts}), and "
            f"{self.host:.1f} of {self.host_available:.1f} GiB of host RAM."
        ) + ("" if self.fits else f" {self.objection or 'It does not fit.'}")


def advice(changes: Mapping[str, Any] | None) -> str:
    """Settings that would fit, in words. A value of None is a setting to leave out."""
    if changes is None:
        return "No smaller setting was found that fits."
    dropped = ", ".join(name for name, value in changes.items() if value is None)
    named = ", ".join(f"{name}={value}" for name, value in changes.items() if value is not None)
    ways = [way for way in (dropped and f"leave out {dropped}", named and f"set {named}") if way]
    return f"It should fit if you {' and '.join(ways)}."


def refuse(found: Estimate, changes: Mapping[str, Any] | None, anyway: str) -> None:
    """An estimate can be wrong, so the error says how to go on `anyway`."""
    said = f"{found} {advice(changes)}"
    if not os.environ.get(UNCHECKED):
        raise UserError(f"{said} To try as it is, set {anyway}.")
    logging.getLogger(__name__).warning("%s", said)


class Guest:
    """A model that is only read. It leaves a GPU that another needs, and comes back when used."""

    def __init__(self, load: Callable[[], Policy]) -> None:
        self._load, self.lock = load, threading.RLock()  # held by whoever runs the model
        self._policy = load()
        _guests.add(self)

    @property
    def policy(self) -> Policy:
        if self._policy.model is None:
            with self.lock:
                self._policy.model = self._policy.model or self._load().model
        return self._policy

    def leave(self) -> None:
        policy = self._policy
        if policy.model is not None:
            with self.lock:
                _ = policy.context_length, policy.stop_ids  # cached, for writing prompts meanwhile
                policy.model = None


_guests = WeakSet[Guest]()


def make_room() -> None:
    for guest in list(_guests):
        guest.leave()
    free_memory()


def free_memory() -> None:
    """Python frees objects that refer to each other only now and then, however large they are."""
    gc.collect()
    if torch.cuda.is_available():
        torch.cuda.empty_cache()
    elif torch.backends.mps.is_available():
        torch.mps.empty_cache()
