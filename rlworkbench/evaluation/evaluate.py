"""Sample answers to some problems, and judge them."""

import logging
from collections.abc import Callable, Sequence

from tqdm.auto import tqdm

from rlworkbench.core.records import Group, Problem, Sampling
from rlworkbench.core.store import derive_seed
from rlworkbench.evaluation.accuracy import Evaluation
from rlworkbench.policy.hardware import sampling_rows
from rlworkbench.policy.sampler import Sampler, sample_groups
from rlworkbench.rlvr.functions import Verifier


def evaluate(
    sampler: Sampler,
    problems: Sequence[Problem],
    evaluator: Verifier,
    sampling: Sampling,
    samples: int = 1,
    seed: int = 0,
    max_prompt_length: int | None = None,
    progress: str = "",
    draw: Callable[..., list[Group]] = sample_groups,
) -> Evaluation:
    groups: list[Group] = []
    policy = sampler.policy
    rows = sampling_rows(policy.config, policy.device, sampling.max_new_tokens + 64)
    size = max(1, min(1024, rows) // samples)  # about one batch, so that the bar moves
    with tqdm(
        total=len(problems), desc=progress, disable=not progress, leave=False, delay=2
    ) as bar:
        for start in range(0, len(problems), size):
            chunk, stream = problems[start : start + size], derive_seed(seed, "evaluate", start)
            sampled = draw(sampler, chunk, samples, sampling, stream, max_prompt_length)
            groups += [evaluator.judge(group) for group in sampled]
            bar.update(len(chunk))
    result = Evaluation(groups)
    if result.too_long:
        message = "%d of %d prompts are too long to score, and count as failures."
        logging.getLogger(__name__).warning(message, result.too_long, len(groups))
    return result
