"""Episodes as rollouts. All the episodes of a batch take each turn together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import ClassVar

from rlworkbench.agents import debugging, errands
from rlworkbench.agents.dialect import Dialect
from rlworkbench.agents.episode import ANSWER, PLAN, Episode
from rlworkbench.agents.tools import Tool
from rlworkbench.core.errors import UserError, require_known
from rlworkbench.core.records import TOO_LONG, Group, Ids, Problem, Rollout, Sampling, Turn
from rlworkbench.core.store import derive_seed
from rlworkbench.policy.sampler import Sampler, prompt_limit
from rlworkbench.recipe import Recipe
from rlworkbench.rlvr.components import conduct, expert_calls
from rlworkbench.rlvr.verifiers.tool_calls import Call
from rlworkbench.training.metrics import Evaluation
from rlworkbench.training.setup import Setup

# From the episodes still going, and the ids that each has read, to one reply for each.
Actor = Callable[[Sequence[Episode], Sequence[Ids]], Sequence[Rollout]]


def play(
    actor: Actor,
    dialect: Dialect,
    episodes: Sequence[Episode],
    prompts: Sequence[Ids],
    max_context: int,
) -> list[Rollout]:
    """A rollout for each episode. One is cut off if it would have to read over `max_context`."""
    rollouts = [Rollout(prompt, (), (), (), truncated=True) for prompt in prompts]
    going = list(range(len(episodes)))
    while going:
        contexts = [rollouts[i].prompt_ids + rollouts[i].response_ids for i in going]
        replies = actor([episodes[i] for i in going], contexts)
        still_going = []
        for i, context, reply in zip(going, contexts, replies, strict=True):
            turn, observation = _take_turn(episodes[i], dialect, reply)
            if len(context) + len(reply.response_ids) + len(observation) > max_context:
                observation = ()
            rollouts[i] = with_turn(rollouts[i], reply, turn, observation)
            if observation:
                still_going.append(i)
            elif (result := episodes[i].result) is not None:
                rollouts[i] = replace(rollouts[i], text=result, truncated=False)
        going = still_going
    return rollouts


def _take_turn(episode: Episode, dialect: Dialect, reply: Rollout) -> tuple[Turn, Ids]:
    """The turn, and the ids that follow it. There are none if the episode is over."""
    if reply.truncated:
        return Turn(0, 0, role=episode.role, goal=episode.goal, action=reply.text), ()
    action = dialect.read(reply.text)
    episode.act(action)
    if episode.done:
        return episode.turns[-1], ()
    results = list(episode.results)
    if episode.role == "planner":
        results[-1] += PLAN
    return episode.turns[-1], dialect.observation(results, action)


def with_turn(so_far: Rollout, reply: Rollout, turn: Turn, observation: Ids) -> Rollout:
    """Ids are only ever appended: a reply's as they were sampled, an observation's masked out."""
    start = len(so_far.response_ids)
    return replace(
        so_far,
        response_ids=so_far.response_ids + reply.response_ids + observation,
        logprobs=so_far.logprobs + reply.logprobs + (0.0,) * len(observation),
        action_mask=so_far.action_mask + reply.action_mask + (0,) * len(observation),
        turns=(*so_far.turns, replace(turn, start=start, end=start + len(reply.response_ids))),
        policy_version=reply.policy_version,
    )


def scripted(dialect: Dialect, script: Callable[[Episode], Call | str]) -> Actor:
    """An actor whose replies are written by a function, and not sampled."""

    def actor(episodes: Sequence[Episode], contexts: Sequence[Ids]) -> list[Rollout]:
        written = [dialect.write(script(episode)) for episode in episodes]
        return [Rollout((), ids, (0.0,) * len(ids), (1,) * len(ids), text) for text, ids in written]

    return actor


def expert(episode: Episode) -> Call | str:
    """A script: make the problem's `calls` in order, and then give its solution."""
    problem, remaining = episode.problem, episode.remaining
    if episode.role == "planner":
        return remaining[0].name if remaining else ANSWER
    if remaining:
        return remaining[0]
    return "It is fixed." if debugging.is_bug(problem) else problem.solution or problem.answer


@dataclass(frozen=True)
class Agent:
    """The trainer's environment for episodes. `tools` are those besides a problem's own."""

    dialect: Dialect
    tools: Sequence[Tool]
    recipe: Recipe
    controls: ClassVar = {"tools_off": {"use_tools": False}}  # the last weights are scored so too

    def prompt(self, problem: Problem) -> Ids:
        """The question, with the tools on offer."""
        episode = Episode(problem, self.tools)
        called = [call.name for call in episode.remaining]
        require_known(f"tool in the calls of {problem.prompt[:60]!r}", called, episode.tools)
        suffix = PLAN if self.recipe.planner else ""
        return self.dialect.prompt(problem, episode.tools.values(), suffix)

    def sample_groups(
        self,
        sampler: Sampler,
        problems: Sequence[Problem],
        size: int,
        sampling: Sampling,
        seed: int,
        max_prompt_length: int | None = None,
    ) -> list[Group]:
        """As `policy.sampler.sample_groups`, with an episode in place of a reply."""
        turn_numbers = count()

        def actor(episodes: Sequence[Episode], contexts: Sequence[Ids]) -> list[Rollout]:
            return sampler.sample(contexts, sampling, derive_seed(seed, next(turn_numbers)))

        max_context = prompt_limit(sampler.policy, sampling)
        if self.recipe.sampler == "vllm":  # an episode that outgrows the engine is cut off
            room = self.recipe.vllm_max_model_length - sampling.max_new_tokens
            max_context = min(max_context, room)
        max_prompt = min(max_context, max_prompt_length or max_context)
        return self.groups(actor, problems, size, seed, max_prompt, max_context)

    def demonstrate(
        self, problems: Sequence[Problem], seed: int, sampling: Sampling
    ) -> list[Group]:
        """The expert's episodes, in the very ids that a sampled one would have."""
        for problem in problems:
            calls = expert_calls(problem)
            if calls is None:
                raise UserError(
                    f"SFT with tools needs a calls column, as {problem.prompt[:60]!r} lacks."
                )
            if len(calls) >= self.recipe.max_turns:
                raise UserError(f"The expert takes {len(calls) + 1} turns. Raise max_turns.")
        limit = prompt_limit(self.dialect.policy, sampling)
        return self.groups(scripted(self.dialect, expert), problems, 1, seed, limit, limit)

    def groups(
        self,
        actor: Actor,
        problems: Sequence[Problem],
        size: int,
        seed: int,
        max_prompt: int,
        max_context: int,
    ) -> list[Group]:
        """Each errand gets new prices. Siblings share them, so that only their actions differ."""
        today = [
            errands.on_a_new_day(p, derive_seed(seed, index)) if errands.is_errand(p) else p
            for index, p in enumerate(problems)
        ]
        return self.play_groups(actor, today, size, max_prompt, max_context)

    def play_groups(
        self,
        actor: Actor,
        problems: Sequence[Problem],
        size: int,
        max_prompt: int,
        max_context: int,
    ) -> list[Group]:
        """`size` episodes of each problem as it stands. A long prompt is marked, never cut."""
        prompted = [(problem, self.prompt(problem)) for problem in problems]
        starts = [(p, ids) for p, ids in prompted if len(ids) <= max_prompt for _ in range(size)]
        episodes = [Episode(problem, self.tools, self.recipe) for problem, _ in starts]
        rollouts = iter(
            play(actor, self.dialect, episodes, [ids for _, ids in starts], max_context)
        )
        return [
            Group(problem, tuple(next(rollouts) for _ in range(size)))
            if len(ids) <= max_prompt
            else Group(problem, (), TOO_LONG)
            for problem, ids in prompted
        ]

    def heldout_figures(self, setup: Setup, evaluation: Evaluation) -> dict[str, float]:
        """How often it called badly, and how often with no need."""
        figures = conduct(evaluation.groups)
        easy = [problem for problem in setup.task.validation if expert_calls(problem) == []]
        if easy and "needless_calls" not in figures:  # every test problem needs a tool
            figures = conduct(setup.measure(easy).groups) | figures
        reported = ("invalid_calls", "needless_calls")
        return {name: figures[name] for name in reported if name in figures}
