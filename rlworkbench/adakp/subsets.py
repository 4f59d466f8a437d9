"""What hints are really worth: accuracy with a set of them, measured by rollouts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from tqdm.auto import trange

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Problem, Sampling
from rlworkbench.core.store import derive_seed
from rlworkbench.policy.hardware import sampling_rows
from rlworkbench.policy.sampler import Sampler, sample_groups
from rlworkbench.rlvr.functions import Verifier
from rlworkbench.tasks.hints import with_hints

Subset = tuple[str, ...]
Accuracies = Mapping[Subset, float]
MAX_UNDECIDED = 10  # CSS tries 2 to this power subsets of one problem, at most
_BATCH = 2048  # rollouts


@dataclass
class Trials:
    """Measures A(S), the accuracy with hint set S, and counts what that costs."""

    sampler: Sampler
    verifier: Verifier
    sampling: Sampling
    samples: int = 32
    max_prompt_length: int | None = None
    progress: bool = False
    tokens: int = 0

    def accuracies(
        self, problems: Sequence[Problem], subsets: Sequence[Sequence[Subset]], seed: int
    ) -> list[dict[Subset, float]]:
        """For each problem, A(S) for each of its subsets. A prompt that is too long scores 0."""
        asked = [
            (row, subset) for row, some in enumerate(subsets) for subset in dict.fromkeys(some)
        ]
        found: list[dict[Subset, float]] = [{} for _ in problems]
        policy = self.sampler.policy
        rows = sampling_rows(policy.config, policy.device, self.sampling.max_new_tokens + 256)
        size = max(1, min(_BATCH, rows) // self.samples)
        hidden = not self.progress
        for start in trange(
            0, len(asked), size, desc="rollouts", leave=False, disable=hidden, delay=2
        ):
            batch = asked[start : start + size]
            groups = sample_groups(
                self.sampler,
                [with_hints(problems[row], subset) for row, subset in batch],
                self.samples,
                self.sampling,
                derive_seed(seed, start),
                self.max_prompt_length,
            )
            for (row, subset), group in zip(batch, groups, strict=True):
                rollouts = self.verifier.judge(group).rollouts
                found[row][subset] = sum(r.correct for r in rollouts) / self.samples
                self.tokens += sum(len(r.response_ids) for r in rollouts)
        return found


def without(hints: Subset, *removed: str) -> Subset:
    return tuple(hint for hint in hints if hint not in removed)


def removals(hints: Subset) -> list[Subset]:
    """All the hints, and all but each one."""
    return [hints, *(without(hints, hint) for hint in hints)] if hints else []


def leave_one_out(hints: Subset, accuracy: Accuracies) -> dict[str, float]:
    """Each hint's value: A(C) − A(C without it)."""
    return {hint: accuracy[hints] - accuracy[without(hints, hint)] for hint in hints}


def css_candidates(hints: Subset, accuracy: Accuracies) -> list[Subset]:
    """Constrained subset search (KnowRL): keep what is needed, and try the doubtful both ways."""
    after = {hint: accuracy[without(hints, hint)] for hint in hints}
    spare = [hint for hint in hints if after[hint] >= max(accuracy[hints], accuracy[()])]
    worst = [hint for hint in spare if after[hint] == max(after.values())]
    undecided = [hint for hint in spare if hint not in worst]
    if len(undecided) > MAX_UNDECIDED:
        raise UserError(
            f"CSS would try {2 ** len(undecided):,} subsets of one problem's {len(hints)} hints, "
            f"and the limit is {2**MAX_UNDECIDED:,}. Use fewer hints, or hints=leave_one_out."
        )
    drops = (d for size in range(len(undecided) + 1) for d in combinations(undecided, size))
    return [*(without(hints, *worst, *dropped) for dropped in drops), (), hints]
