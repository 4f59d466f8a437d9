"""A policy, an episode and every single edit, in words, for a model that answers by choices."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from rlworkbench.core.errors import UserError
from rlworkbench.r2po.environments import FAILURE, SUCCESS, Environment, Params
from rlworkbench.r2po.episodes import Episode, Step, trajectory
from rlworkbench.r2po.evidence import Evidence, number_text


@dataclass(frozen=True)
class Changes:
    """What one part of a policy could become: a sentence to finish, and each ending's policy."""

    opening: str
    policies: dict[str, Params]


class Words(Protocol):
    """How one environment is spoken of."""

    @property
    def about(self) -> str:
        """The task, and what a policy is."""

    @property
    def fault(self) -> str:
        """A sentence that ends in the name of the part to change."""

    def policy(self, params: Params) -> str:
        """Every part that matters, by its name."""

    def story(self, episode: Episode, steps: Sequence[Step], most: int) -> str:
        """What happened, in at most `most` steps."""

    def edits(self, params: Params) -> dict[str, Changes]:
        """By the name of the part that they change."""


def _with(params: Params, place: int, value: float) -> Params:
    return (*params[:place], float(value), *params[place + 1 :])


@dataclass(frozen=True)
class Grid:
    """The Maze and the lake."""

    about: str
    moves: tuple[str, ...]  # by action
    cells: tuple[int, ...]  # those in which a move is made
    slippery: bool
    fault: str = "It got stuck because of its move in cell"

    def policy(self, params: Params) -> str:
        return ", ".join(f"{cell} {self.moves[int(params[cell])]}" for cell in self.cells)

    def story(self, episode: Episode, steps: Sequence[Step], most: int) -> str:
        """Without slipping, a walk that comes back to a cell only repeats itself from there."""
        cells = [step.observation for step in steps]
        endings = {SUCCESS: "reached the goal", FAILURE: "fell into a hole"}
        sentences = []
        for number, step in enumerate(steps):
            went = "tried to go" if self.slippery else "went"
            move = f"In cell {step.observation} it {went} {self.moves[step.action]} and"
            if number + 1 == len(steps):
                sentences.append(f"{move} {endings.get(episode.ending, 'ran out of time')}.")
                break
            after = cells[number + 1]
            if after in cells[: number + 1] and not self.slippery:
                how = (
                    "hit a wall" if after == step.observation else "came back to where it had been"
                )
                stuck = f"It got no further than cell {step.observation}."
                sentences.append(f"{move} {how}. {stuck}")
                break
            sentences.append(f"{move} reached cell {after}.")
        earlier = f"{len(sentences) - most} steps passed. " if len(sentences) > most else ""
        return earlier + " ".join(sentences[-most:])

    def edits(self, params: Params) -> dict[str, Changes]:
        edits = {}
        for cell in self.cells:
            now = self.moves[int(params[cell])]
            others = {
                move: _with(params, cell, action)
                for action, move in enumerate(self.moves)
                if move != now
            }
            edits[str(cell)] = Changes(f"There, instead of going {now}, it should go", others)
        return edits


class Sticks:
    """Nim."""

    about = (
        "A player starts a game with 10 sticks. It and its opponent take 1, 2 or 3 sticks in turn, "
        "and whoever takes the last stick loses. The player's policy says how many to take from "
        "each pile."
    )
    fault = "It went wrong with the pile of"

    def policy(self, params: Params) -> str:
        return ", ".join(f"{params[pile] + 1:g} from {pile}" for pile in range(1, 11))

    def story(self, episode: Episode, steps: Sequence[Step], most: int) -> str:
        turns = [f"From a pile of {s.observation} it took {s.action + 1}." for s in steps[-most:]]
        return " ".join([*turns, "It won." if episode.ending == SUCCESS else "It lost."])

    def edits(self, params: Params) -> dict[str, Changes]:
        edits = {}
        for pile in range(1, 11):
            now = int(params[pile]) + 1
            others = {str(take): _with(params, pile, take - 1) for take in (1, 2, 3) if take != now}
            edits[str(pile)] = Changes(f"There, instead of {now}, it should take", others)
        return edits


class Pole:
    """CartPole. Only the difference between the two actions' weights matters, so five are named."""

    about = (
        "A cart must keep a pole upright for 500 steps, and stay on its track. Its policy has a "
        "weight for each reading: position, velocity, angle and angular velocity, all positive to "
        "the right. It multiplies each reading by its weight, adds them up with a bias, and pushes "
        "right if the sum is positive, or else left."
    )
    fault = "It went wrong because of its weight for the"
    names = ("position", "velocity", "angle", "angular velocity", "bias")
    step = 2.0  # for each action's weight, so a named weight moves by twice as much

    def policy(self, params: Params) -> str:
        weights = (right - left for left, right in zip(params[::2], params[1::2], strict=True))
        return ", ".join(f"{name} {w:z.1f}" for name, w in zip(self.names, weights, strict=True))

    def story(self, episode: Episode, steps: Sequence[Step], most: int) -> str:
        if episode.ending == SUCCESS:
            return f"The pole stayed up for all {episode.length} steps."
        position, velocity, angle, _ = steps[-1].observation
        left_the_track = abs(position + 0.02 * velocity) > 2.4  # gymnasium's next position
        what = "The cart ran off the track" if left_the_track else "The pole fell"
        side = "right" if (position if left_the_track else angle) > 0 else "left"
        push = ("left", "right")[steps[-1].action]
        return f"{what} to the {side} after {episode.length} steps, while it pushed {push}."

    def edits(self, params: Params) -> dict[str, Changes]:
        """Asked whether a weight should be "raised" or "lowered", SmolLM3 always lowers it."""
        edits = {}
        for row, name in enumerate(self.names):
            moved = {"low": self._moved(params, row, 1), "high": self._moved(params, row, -1)}
            changed = {word: policy for word, policy in moved.items() if policy != params}
            edits[name] = Changes("That weight is too", changed)
        return edits

    def _moved(self, params: Params, row: int, sign: int) -> Params:
        for place, change in ((2 * row, -sign * self.step), (2 * row + 1, sign * self.step)):
            params = _with(params, place, round(min(6, max(-6, params[place] + change)), 1) + 0.0)
        return params


_ONE_MOVE = "The robot's policy gives one move for each cell: up, down, right or left."
WORDS: dict[str, Words] = {
    "Maze": Grid(
        "A robot must walk through a maze from cell 0 at the top left to cell 8 at the bottom "
        "right. The cells lie like this:\n0 1 2\n3 4 5\n6 7 8\nSome neighbouring cells have a "
        f"hidden wall between them. {_ONE_MOVE}",
        moves=("up", "down", "right", "left"),
        cells=tuple(range(8)),
        slippery=False,
    ),
    "FrozenLake-v1": Grid(
        "A robot must cross a frozen lake from cell 0 at the top left to cell 15 at the bottom "
        "right. The cells lie like this:\n0 1 2 3\n4 5 6 7\n8 9 10 11\n12 13 14 15\nCells 5, 7, 11 "
        "and 12 are holes. Two moves in three slip to one side, so even the best policy succeeds "
        f"only three times in four. {_ONE_MOVE}",
        moves=("left", "down", "right", "up"),
        cells=(0, 1, 2, 3, 4, 6, 8, 9, 10, 13, 14),
        slippery=True,
    ),
    "Nim": Sticks(),
    "CartPole-v1": Pole(),
}


def words_for(environment: Environment) -> Words:
    """An environment's words, or a refusal that names those which have some."""
    if environment.name not in WORDS:
        raise UserError(f"answers=choices needs one of {', '.join(WORDS)}. Use answers=text.")
    return WORDS[environment.name]


def search_prompt(environment: Environment, params: Params, mean: float) -> str:
    """The best policy so far and its score, and nothing of its episodes."""
    words = words_for(environment)
    return (
        f"{words.about} Change one part of the policy. Choose the change that helps most.\n\n"
        f"The aim is a mean return of {environment.optimum:g}, and it has {number_text(mean)}.\n\n"
        f"The policy: {words.policy(params)}."
    )


def critic_prompt(
    environment: Environment, evidence: Evidence, steps: int, keep_first: bool = False
) -> str:
    """The evidence pack. `keep_first` swaps the two things that the critic may do."""
    words = words_for(environment)
    options = ["change one part of the policy", "keep the policy as it is"]
    first, second = reversed(options) if keep_first else options
    paragraphs = [f"{words.about} You may {first}, or {second}. Choose what helps most."]
    if evidence.threshold is not None:
        level = number_text(evidence.threshold)
        paragraphs.append(f"A policy with a mean return of {level} or more should be kept.")
    if trial := evidence.summarised:
        successes = sum(episode.ending == SUCCESS for episode in trial.episodes)
        paragraphs.append(
            f"This policy succeeded in {successes} of {len(trial.episodes)} episodes, and its mean "
            f"return is {number_text(trial.mean)}."
        )
    paragraphs.append(f"The policy: {words.policy(evidence.params)}.")
    for story, names in stories(environment, evidence, steps).items():
        paragraphs.append(f"Its {', '.join(names)} episode: {story}")
    return "\n\n".join(paragraphs)


def stories(environment: Environment, evidence: Evidence, steps: int) -> dict[str, list[str]]:
    """Each story, with the names of the episodes that it tells. Those alike are told once."""
    names = defaultdict(list)
    for which, episode in evidence.shown.items():
        played = trajectory(environment, evidence.params, episode.seed)
        names[words_for(environment).story(episode, played, steps)].append(which)
    return names
