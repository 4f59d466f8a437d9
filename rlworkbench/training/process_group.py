"""Several processes on one run, as `torchrun` or `accelerate launch` starts them.

The first process runs the one loop, and alone grades, steps the optimiser and writes. The others
take shares of its sampling and its backward passes. A share's token weights were worked out for the
whole step, so the gradients simply add up. Every process answers every order, even an empty one.
"""

import atexit
import os
import signal
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from rlworkbench.core.errors import UserError, one_line
from rlworkbench.core.records import Ids, Rollout, Sampling
from rlworkbench.core.store import derive_seed
from rlworkbench.grpo.objective import Batch, PolicyGradient
from rlworkbench.policy.hardware import choose_device, threads_for
from rlworkbench.policy.sampler import Sampler, Seeds, TopLogprobs
from rlworkbench.training.interrupts import SIGNALS

_PATIENCE = timedelta(days=1)  # helpers wait while the first process grades, gates or saves


def join() -> tuple[int, int]:
    """This process's rank, and how many there are. Orders go over gloo, and CUDA tensors NCCL."""
    if int(os.environ.get("WORLD_SIZE", 1)) < 2:
        return 0, 1
    if not dist.is_initialized():
        if torch.cuda.is_available():  # a launcher may show each process only its own GPU
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        dist.init_process_group(backend, timeout=_PATIENCE)
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
    return dist.get_rank(), dist.get_world_size()


def require_a_gpu_each(device: str) -> None:
    """NCCL refuses two processes on one GPU."""
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if choose_device(device).type == "cuda" and processes > (gpus := torch.cuda.device_count()):
        raise UserError(
            f"This machine has {processes} processes for {gpus} GPUs. Start at most {gpus}."
        )


def shares(prompts: Sequence[Ids], costs: Sequence[int], count: int) -> list[list[int]]:
    """Each process's places. Samples of one prompt stay together, as they share its tokens."""
    groups: dict[Ids, list[int]] = {}
    for place, prompt in enumerate(prompts):
        groups.setdefault(prompt, []).append(place)
    assigned, loads = [list[int]() for _ in range(count)], [0] * count
    for places in sorted(groups.values(), key=lambda group: -sum(costs[i] for i in group)):
        idlest = loads.index(min(loads))
        assigned[idlest] += places
        loads[idlest] += sum(costs[place] for place in places)
    return [sorted(places) for places in assigned]


def _gather(value: Any) -> list[Any]:
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


@contextmanager
def together() -> Iterator[None]:
    """What fails in one process fails in all, so that none is left waiting."""
    failure: BaseException | None = None
    try:
        yield
    except Exception as error:
        failure = error
    said = str(failure) if isinstance(failure, UserError) else failure and one_line(failure)
    reasons = _gather(said) if join()[1] > 1 else []
    if failure:
        raise failure
    for rank, reason in enumerate(reasons):
        if reason:
            raise UserError(f"In process {rank}: {reason}")


class ProcessGroup:
    """A sampler too. `objectives` are the same in every process, with the run's own first."""

    def __init__(self, sampler: Sampler, objectives: list[PolicyGradient]) -> None:
        self.sampler, self.policy = sampler, sampler.policy
        self.objectives = objectives
        (self.rank, self.size), self.synced = join(), False

    def require_one_model(self) -> None:
        if len(set(_gather(self.policy.fingerprint()))) > 1:
            raise UserError("The processes loaded different models. Give each machine the same.")

    def serve(self) -> Any:
        """A helper's whole life. It returns what the first process dismissed it with."""
        # On a signal the first process saves, and then dismisses the others.
        previous = {number: signal.signal(number, signal.SIG_IGN) for number in SIGNALS}
        try:
            with threads_for(self.policy.model):
                while (order := self._receive())[0] != "dismiss":
                    with suppress(Exception):  # the first process has been told, and decides
                        self._carry_out(*order)
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
        return order[1]

    def dismiss(self, result: Any) -> None:
        self._receive([("dismiss", result)] * self.size)

    def _receive(self, orders: list[Any] | None = None) -> Any:
        mine: list[Any] = [None]
        dist.scatter_object_list(mine, orders)
        return mine[0]

    def _order(self, name: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        if not self.synced:
            self.synced = True
            self._carry_out(*self._receive([("sync", self.policy.version)] * self.size))
        return self._carry_out(*self._receive([(name, *each) for each in arguments]))

    def _carry_out(self, name: str, *arguments: Any) -> list[Any]:
        with together():
            result = getattr(self, f"_{name}")(*arguments)
        return _gather(result)

    @torch.no_grad()
    def _sync(self, version: int) -> None:
        """The trained weights, and any critic's and teacher's."""
        self.policy.version = version
        for part in self.objectives[0].state_dict().values():
            for tensor in part.values() if isinstance(part, dict) else ():
                dist.broadcast(tensor.data, 0)

    def sample(self, prompts: Sequence[Ids], sampling: Sampling, seed: Seeds) -> list[Rollout]:
        places = shares(prompts, [1] * len(prompts), self.size)
        orders = []
        for rank, share in enumerate(places):
            own = (
                [seed[i] for i in share] if isinstance(seed, Sequence) else derive_seed(seed, rank)
            )
            orders.append(([prompts[i] for i in share], sampling, own))
        return _in_order(places, self._order("sample", orders))

    def _sample(self, prompts: Sequence[Ids], sampling: Sampling, seed: Seeds) -> list[Rollout]:
        return self.sampler.sample(prompts, sampling, seed)

    def sample_with_top(
        self, prompts: Sequence[Ids], sampling: Sampling, seed: int, top: int
    ) -> list[TopLogprobs]:
        return self.sampler.sample_with_top(prompts, sampling, seed, top)

    def backward(self, objective: PolicyGradient, batch: Batch) -> Counter[str]:
        """Leaves the whole batch's gradient in the first process."""
        prompts, costs = [r.prompt_ids for r in batch.rollouts], batch.mask.sum(-1).int().tolist()
        parts = [batch.rows(share).to("cpu") for share in shares(prompts, costs, self.size)]
        which = self.objectives.index(objective)
        totals = Counter[str]()
        for part, (sums, notes) in zip(
            parts, self._order("backward", [(which, p) for p in parts]), strict=True
        ):
            totals.update(sums)
            objective.keep_notes(part.rollouts, notes)
        self._order("add_up", [(which,)] * self.size)
        self.synced = False  # the update, and any teacher's, come before the next order
        return totals

    def _backward(self, which: int, part: Batch) -> tuple[Counter[str], list[Any]]:
        objective = self.objectives[which]
        return objective.backward(part.to(self.policy.device)), objective.take_notes(part.rollouts)

    def _add_up(self, which: int) -> None:
        """A weight that no process reached keeps no gradient, as with one process."""
        networks = self.objectives[which].networks().values()
        weights = [p for network in networks for p in network.trainable().values()]
        reached = torch.tensor([p.grad is not None for p in weights], dtype=torch.int32)
        dist.all_reduce(reached)
        for weight in (p for p, count in zip(weights, reached, strict=True) if count):
            total = torch.zeros_like(weight) if weight.grad is None else weight.grad
            dist.reduce(total, 0)
            weight.grad = None if self.rank else total


def _in_order(places: Sequence[Sequence[int]], results: Sequence[Sequence[Any]]) -> list[Any]:
    by_place = {
        i: r
        for share, mine in zip(places, results, strict=True)
        for i, r in zip(share, mine, strict=True)
    }
    return [by_place[place] for place in range(len(by_place))]
