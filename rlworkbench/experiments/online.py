"""Learning from a stream of user feedback: log, filter, replay, update, gate, canary, rollback."""

import copy
import hashlib
import random
import re
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pandas as pd

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Group, Problem, Rollout, Status, Verdict
from rlworkbench.core.store import derive_seed
from rlworkbench.core.user_functions import UserFunction
from rlworkbench.grpo.supervised import RejectionSampling
from rlworkbench.policy.hardware import threads_for
from rlworkbench.policy.model import Policy
from rlworkbench.policy.sampler import sample_groups
from rlworkbench.recipe import Recipe
from rlworkbench.rlvr.grader import Grader, Verifier
from rlworkbench.training.collectors import Selector
from rlworkbench.training.learner import Learner
from rlworkbench.training.metrics import Evaluation
from rlworkbench.training.recipe_files import RecipeLike, load_recipe

# E-mail addresses, and long runs of digits such as phone and card numbers. It is a first sieve.
SENSITIVE = re.compile(r"[\w.+-]@[\w-]{1,63}\.\w|(?:\d[ ()-]{0,2}){9}\d")


@dataclass(frozen=True, repr=False)
class Online:
    """What `learn_online` did."""

    rounds: pd.DataFrame  # one row for each round, and row 0 for the start
    log: list[list[Group]]  # what was served in each round, and its feedback
    policy: Policy  # the weights that are live at the end

    def __repr__(self) -> str:
        return str(self.rounds.to_string(index=False))


def learn_online(
    recipe: RecipeLike,
    feedback: Callable[..., Any],
    rounds: int = 10,
    *,
    gate: bool = True,
    canary: bool = True,
    margin: float = 0.05,
    traffic: int = 64,
    buffer_size: int = 1000,
    **overrides: Any,
) -> Online:
    """Serve `traffic` training problems a round, and then take the recipe's `steps` on the replies.

    `feedback` stands for the users. From `response`, `problem` and `round`, it returns a rating
    from 0 to 1, the reply rewritten, or None for no feedback.

    A candidate is refused if it is more than `margin` behind: on validation (the gate), or on a
    trial with fresh traffic, which the evaluator audits (the canary).
    """
    if min(rounds, traffic, buffer_size) < 1 or margin < 0:
        raise UserError("rounds, traffic and buffer_size must be positive, and margin at least 0.")
    service = _Service(load_recipe(recipe, **overrides), buffer_size)
    replay, log = service.replay, []
    with threads_for(service.policy.model):
        rows = [{"round": 0, "decision": "start", **service.monitor()}]
        best = service.evaluate("validation")
        for number in range(1, rounds + 1):
            served = service.serve(feedback, number, traffic)
            log.append(served)
            replay.new, dropped = filtered(served, replay.buffer)
            trial = service.selector.select(traffic)
            live_on_trial = service.audit(trial, number) if canary else 0.0

            saved = copy.deepcopy(service.state_dict())
            for _ in range(service.recipe.steps):
                service.learn(replay, service.objective)
            score = service.evaluate("validation")
            row: dict[str, Any] = {"round": number, "approved": Evaluation(served).accuracy}
            row |= {**dropped, "candidate": score, "tried": digest(service.policy)}

            if gate and score < best - margin:  # the best so far, or small losses would add up
                decision = "refused by the gate"
            elif canary and service.audit(trial, number) < live_on_trial - margin:
                decision = "refused by the canary"
            else:
                decision = "promoted"
            if decision == "promoted":
                best = max(best, score)
                replay.buffer.extend(replay.new)
            else:
                service.load_state_dict(saved)
            rows.append(row | {"decision": decision, **service.monitor()})
    return Online(pd.DataFrame(rows, columns=list(rows[-1])), log, service.policy)


def filtered(log: Sequence[Group], buffer: Sequence[Group]) -> tuple[list[Group], dict[str, int]]:
    """What is fit to learn from, and how many replies were dropped for each reason."""
    seen = {(group.problem.prompt, reply.text) for group in buffer for reply in group.rollouts}
    dropped = {"sensitive": 0, "poor": 0, "repeated": 0}
    kept = []
    for group in log:
        prompt = group.problem.prompt
        earlier = [message["content"] for message in group.problem.history]
        good = []
        for reply in group.rollouts:
            if SENSITIVE.search("\n".join([*earlier, prompt, reply.text])):
                dropped["sensitive"] += 1
            elif reply.truncated or reply.reward.value is None:
                dropped["poor"] += 1
            elif (prompt, reply.text) in seen:
                dropped["repeated"] += 1
            else:
                seen.add((prompt, reply.text))
                good.append(reply)
        if good:
            kept.append(replace(group, rollouts=tuple(good)))
    return kept, dropped


@dataclass
class Replay:
    """A collector that samples nothing: half of a batch is new, and half is from the buffer.

    A rollback leaves the buffer alone: refused feedback never entered it.
    """

    size: int
    rng: random.Random
    buffer: deque[Group]
    new: list[Group] = field(default_factory=list)

    def collect(self, selector: Selector) -> list[Group]:
        """One batch. The selector is not asked."""
        old = self.rng.sample(self.buffer, min(len(self.buffer), self.size // 2))
        return old + self.rng.sample(self.new, min(len(self.new), self.size - len(old)))


def digest(policy: Policy) -> str:
    """A hash of every bit of every trained weight."""
    hashed = hashlib.sha256()
    for weight in policy.trainable().values():
        hashed.update(weight.detach().float().cpu().numpy().tobytes())
    return hashed.hexdigest()[:12]


class _Service(Learner):
    """One model in service, and the loop that updates it."""

    def __init__(self, recipe: Recipe, buffer_size: int) -> None:
        super().__init__(recipe.changed(hints="none", curriculum=False))
        if self.method.from_solutions or self.method.collector or self.has_tools:
            raise UserError(
                "The online loop learns from rated single replies: not SFT, SDPO or tools."
            )
        if not self.task.validation:
            raise UserError(f"{recipe.data} is too small to keep validation problems for the gate.")
        rng = random.Random(recipe.seed)
        self.replay = Replay(recipe.prompts_per_step, rng, deque(maxlen=buffer_size))
        self.collector = self.replay

    def _replies(self, problems: Sequence[Problem], seed: int) -> list[Group]:
        recipe = self.recipe
        size, limit = recipe.num_generations, recipe.max_prompt_length
        return sample_groups(self.sampler, problems, size, recipe.sampling, seed, limit)

    def serve(self, feedback: Callable[..., Any], number: int, traffic: int) -> list[Group]:
        """The replies as users left them: rated, or rewritten and so approved."""
        ask = UserFunction(feedback)
        seed = derive_seed(self.recipe.seed, number)
        log = []
        for group in self._replies(self.selector.select(traffic), seed):
            rated = [
                self._rated(group.problem, reply, ask(reply.text, group.problem, round=number))
                for reply in group.rollouts
            ]
            log.append(replace(group, rollouts=tuple(rated)))
        return log

    def _rated(self, problem: Problem, reply: Rollout, rating: Any) -> Rollout:
        if isinstance(rating, str):
            if self.method.objective is not RejectionSampling:
                raise UserError("Only method=rejection can learn from a rewritten reply.")
            reply = self.policy.chat.written(problem, rating)
            rating = 1
        grader = Grader(Verifier(partial(_as_verdict, rating)), self.grader.rule, self.task.process)
        return grader.grade(Group(problem, (reply,))).rollouts[0]

    def audit(self, problems: Sequence[Problem], number: int) -> float:
        """Accuracy by the evaluator. Within a round, every model gets the same random numbers."""
        groups = self._replies(problems, derive_seed(self.recipe.seed, "canary", number))
        return Evaluation([self.evaluator.judge(group) for group in groups]).accuracy

    def monitor(self) -> dict[str, Any]:
        """The test split decides nothing. It shows the reader what the decisions were worth."""
        return {"live": digest(self.policy), "held-out": self.evaluate()}


def _as_verdict(rating: float | None) -> Verdict:
    if rating is None:
        return Verdict(Status.infra_error, evidence="not rated")
    if not 0 <= rating <= 1:
        raise UserError(f"Feedback is a rating from 0 to 1, a new reply or None, not {rating}.")
    return Verdict(Status.correct if rating == 1 else Status.wrong, float(rating), "rated")
