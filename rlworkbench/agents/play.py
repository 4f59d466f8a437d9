"""Episodes as rollouts. All the episodes of a batch take each turn together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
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
from rlworkbench.rlvr.tool_use import conduct, expert_calls
from rlworkbench.rlvr.verifiers.tool_calls import Call
from rlworkbench.training.accuracy import Evaluation
from rlworkbench.training.setup import Setup

# From the episodes still going, what each has read, and the round, to one reply for each.
Actor = Callable[[Sequence[Episode], Sequence[Ids], int], Sequence[Rollout]]


def play(
    actor: Actor, dialect: Dialect, episodes: Sequence[Episode], prompts: Sequence[Ids], room: int
) -> list[Rollout]:
    """Ids are only ever appended: a reply's as they were sampled, an observation's masked out."""
    played = [Rollout(prompt, (), (), (), truncated=True) for prompt in prompts]
    going, number = list(range(len(episodes))), 0
    while going:
        contexts = [played[i].prompt_ids + played[i].response_ids for i in going]
        replies = actor([episodes[i] for i in going], contexts, number)
        asked, going, number = going, [], number + 1
        for i, context, reply in zip(asked, contexts, replies, strict=True):
            turn, seen = _react(episodes[i], dialect, reply)
            if seen and len(context) + len(reply.response_ids) + len(seen) <= room:
                going.append(i)
            else:
                seen = ()
            played[i] = with_turn(played[i], reply, turn, seen)
    return [
        rollout if e.result is None else replace(rollout, text=e.result, truncated=False)
        for rollout, e in zip(played, episodes, strict=True)
    ]


def _react(episode: Episode, dialect: Dialect, reply: Rollout) -> tuple[Turn, Ids]:
    """The turn, and the ids that follow it. There are none if the episode is over."""
    if reply.truncated:
        return Turn(0, 0, role=episode.role, goal=episode.goal, action=reply.text), ()
    action = dialect.read(reply.text)
    seen = episode.act(action)
    results = [*episode.results]
    if episode.role == "planner":
        seen += PLAN
        results[-1:] = [last + PLAN for last in results[-1:]]
    return episode.turns[-1], () if episode.done else dialect.observation(seen, action, results)


def with_turn(so_far: Rollout, reply: Rollout, turn: Turn, seen: Ids) -> Rollout:
    start = len(so_far.response_ids)
    return replace(
        so_far,
        response_ids=so_far.response_ids + reply.response_ids + seen,
        logprobs=so_far.logprobs + reply.logprobs + (0.0,) * len(seen),
        action_mask=so_far.action_mask + reply.action_mask + (0,) * len(seen),
        turns=(*so_far.turns, replace(turn, start=start, end=start + len(reply.response_ids))),
        policy_version=reply.policy_version,
    )


def scripted(dialect: Dialect, script: Callable[[Episode], Call | str]) -> Actor:
    """An actor whose replies are written by a function, and not sampled."""

    def actor(episodes: Sequence[Episode], *_: object) -> list[Rollout]:
        written = [dialect.write(script(episode)) for episode in episodes]
        return [Rollout((), ids, (0.0,) * len(ids), (1,) * len(ids), text) for text, ids in written]

    return actor


def expert(episode: Episode) -> Call | str:
    """Make the problem's `calls` in order, and then give its solution."""
    problem, remaining = episode.problem, episode.remaining
    if episode.role == "planner":
        return remaining[0].name if remaining else ANSWER
    if remaining:
        return remaining[0]
    return "It is fixed." if debugging.is_bug(problem) else problem.solution or problem.answer


@dataclass(frozen=True)
class Agent:
    """A model's way with tools, the tools besides a problem's own, and the recipe's limits."""

    dialect: Dialect
    tools: Sequence[Tool]
    recipe: Recipe
    controls: ClassVar = {"tools_off": {"use_tools": False}}  # the last weights are scored so too

    def heldout_figures(self, setup: Setup, result: Evaluation) -> dict[str, float]:
        """How often it called badly, and how often with no need."""
        figures = conduct(result.groups)
        easy = [problem for problem in setup.task.validation if expert_calls(problem) == []]
        if easy and "needless_calls" not in figures:  # every test problem needs a tool
            figures = conduct(setup.measure(easy).groups) | figures
        return {
            name: figures[name] for name in ("invalid_calls", "needless_calls") if name in figures
        }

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

        def actor(_: object, contexts: Sequence[Ids], number: int) -> list[Rollout]:
            return sampler.sample(contexts, sampling, derive_seed(seed, number))

        limit = prompt_limit(sampler.policy, sampling, max_prompt_length)
        return self.groups(
            actor, problems, size, seed, limit, prompt_limit(sampler.policy, sampling)
        )

    def demonstrate(
        self, problems: Sequence[Problem], seed: int, sampling: Sampling
    ) -> list[Group]:
        """The expert's episodes, in the very ids that a sampled one would have."""
        for problem in problems:
            calls = expert_calls(problem)
            if calls and len(calls) >= self.recipe.max_turns:
                raise UserError(f"The expert takes {len(calls) + 1} turns. Raise max_turns.")
            if calls is None:
                raise UserError(
                    f"SFT with tools needs a calls column, as {problem.prompt[:60]!r} lacks."
                )
        room = prompt_limit(self.dialect.policy, sampling)
        return self.groups(scripted(self.dialect, expert), problems, 1, seed, room, room)

    def groups(
        self, actor: Actor, problems: Sequence[Problem], size: int, seed: int, limit: int, room: int
    ) -> list[Group]:
        """Siblings share a day at the market, so that only their actions tell them apart."""
        drawn = [
            errands.on_a_new_day(p, derive_seed(seed, place)) if errands.is_errand(p) else p
            for place, p in enumerate(problems)
        ]
        prompts = [self.prompt(problem) for problem in drawn]
        starts = [(p, ids) for p, ids in zip(drawn, prompts, strict=True) if len(ids) <= limit]
        episodes = [Episode(p, self.tools, self.recipe) for p, _ in starts for _ in range(size)]
        repeated = [ids for _, ids in starts for _ in range(size)]
        rollouts = iter(play(actor, self.dialect, episodes, repeated, room))
        return [
            Group(problem, tuple(next(rollouts) for _ in range(size)))
            if len(ids) <= limit
            else Group(problem, (), TOO_LONG)
            for problem, ids in zip(drawn, prompts, strict=True)
        ]

    def prompt(self, problem: Problem) -> Ids:
        episode = Episode(problem, self.tools)
        called = [call.name for call in episode.remaining]
        require_known(f"tool in the calls of {problem.prompt[:60]!r}", called, episode.tools)
        return self.dialect.prompt(
            problem, episode.tools.values(), PLAN if self.recipe.planner else ""
        )
