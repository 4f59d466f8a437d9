"""What pocket-agent is pretrained on: errands run by a careless agent."""

import random
import re
from pathlib import Path

from rlworkbench.agents import episode as episodes
from rlworkbench.agents import errands
from rlworkbench.agents.dialect import Dialect
from rlworkbench.agents.episode import ANSWER, Episode
from rlworkbench.agents.play import Agent, scripted
from rlworkbench.policy.chat import Chat
from rlworkbench.policy.model import Policy
from rlworkbench.recipe import Recipe
from rlworkbench.rlvr.verifiers.numbers import NOT_ARITHMETIC
from rlworkbench.rlvr.verifiers.tool_calls import Call
from rlworkbench.tasks.market import PRICES
from rlworkbench_instructor.pretraining.build import new_model, pretrain, require_new
from rlworkbench_instructor.pretraining.corpus import Document
from rlworkbench_instructor.pretraining.tokenizer import phrase_tokenizer

BATCH = 48
TEMPLATE = (
    "{% if tools %}<|tools|>{% for tool in tools %} {{ tool.function.name }}{% endfor %}<|end|>"
    "{% endif %}"
    "{% for message in messages %}<|{{ message.role }}|>{{ message.content or '' }}"
    "{% for call in message.tool_calls or [] %}"
    '<tool_call>{"name": "{{ call.function.name }}", "arguments": '
    "{{ call.function.arguments | tojson }}}</tool_call>"
    "{% endfor %}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
_NUMBERS = [f"{number:02}" for number in range(100)]
_TOOLS = list(errands.STAGES[5][1])
# How often the careless agent does each thing, while a call is due and once none is.
SLIPS = {"none": 58, "answer": 20, "tool": 6, "argument": 6, "unreadable": 6, "unknown": 4}
LAST_SLIPS = {"none": 70, "wrong": 20, "repeat": 10}
NEEDLESS, FORGETS_ARCHIVE = 0.6, 0.5


def _phrases() -> list[str]:
    questions = [re.split(r"\{\w+\}", errand.question) for errand in errands.ERRANDS.values()]
    wording = [piece for pieces in questions for piece in pieces]
    keys = [*errands.ARGUMENTS.values(), "good"]
    errors = [errands.DOWN, errands.NO_GOOD, NOT_ARITHMETIC]
    return [
        *(piece.removesuffix(" ") if piece == "What is the " else piece for piece in wording),
        *PRICES, *errands.DAYS, *_NUMBERS, *_TOOLS, *(f" {tool}" for tool in _TOOLS), ANSWER,
        '<tool_call>{"name": "', *(f'", "arguments": {{"{key}": "' for key in keys),
        '"}}</tool_call>', "</tool_call>", "print(sum(range(", ")))", "\\boxed{",
        episodes.PLAN, episodes.EXECUTE, episodes.UNREADABLE, episodes.NOT_A_GOAL,
        episodes.OFF_GOAL, episodes.NO_TOOL, errands.NOTHING, "Error: wrong arguments for ",
        *(f"Error: {error}" for error in errors), *(f"({key}: string)." for key in keys),
    ]  # fmt: skip


class Careless:
    """It knows each errand's steps, and slips. It retries on an error, and trusts any result."""

    def __init__(self, dialect: Dialect, rng: random.Random) -> None:
        self.dialect, self.rng = dialect, rng

    def __call__(self, episode: Episode) -> Call | str:
        notes = episode.workspace.notes
        results = notes.setdefault("results", [])
        if episode.role == "executor":
            return notes["next"]
        seen = episode.turns[-1].observation if episode.turns else ""
        if notes.pop("counts", False) and not seen.startswith("Error"):
            results.append(re.findall(r"\d+", seen)[-1])
        goal, notes["next"] = self._next(episode, results, seen)
        return goal if episode.role == "planner" else notes["next"]

    def _next(self, episode: Episode, results: list[str], seen: str) -> tuple[str, Call | str]:
        rng, notes, slots = self.rng, episode.workspace.notes, episode.problem.extra["slots"]
        steps = errands.ERRANDS[episode.problem.kind].steps
        if not steps and (results or episode.turns or rng.random() < NEEDLESS):
            steps = errands.ERRANDS["price"].steps
        due = len(results) < len(steps)
        chances = SLIPS if due else LAST_SLIPS
        (slip,) = rng.choices(list(chances), list(chances.values()))
        if slip == "repeat" and "last" in notes:
            return notes["last"].name, notes["last"]
        if slip == "answer" or not due:
            best = results[-1] if results else slots["n"] if not steps else None
            said = best if best and slip != "wrong" else rng.randint(10, 99)
            return ANSWER, f"\\boxed{{{said}}}"
        tool, argument = (text.format(*results, **slots) for text in steps[len(results)])
        down = notes.get("tried") == "search" and errands.DOWN in seen
        if tool == "search" and down and rng.random() > FORGETS_ARCHIVE:
            tool = "archive"
        notes["tried"] = tool
        if slip in ("tool", "unknown"):
            useless = [*errands.IRRELEVANT, *errands.BROKEN]
            notes["tried"] = name = rng.choice(useless)
            goal = name if name in episode.tools else tool
            return goal, Call(
                **errands.call_of(name, slots["a"] if slots["a"] in argument else argument)
            )
        if slip == "argument":
            other = rng.choice(list(PRICES))
            argument = (
                other
                if argument in PRICES
                else re.sub(r"\d+", str(rng.randint(10, 99)), argument, count=1)
            )
        call = Call(**errands.call_of(tool, argument))
        if slip == "unreadable":
            return tool, self.dialect.write(call)[0].replace('"}}', "")
        notes["counts"], notes["last"] = True, call
        return tool, call


def build_agent(out: Path, steps: int, seed: int = 0) -> None:
    """Train pocket-agent, and save a Hugging Face folder at `out`."""
    require_new(out)
    rng, tokenizer = random.Random(seed), phrase_tokenizer(_phrases(), TEMPLATE)
    model = new_model(tokenizer, seed)
    dialect = Dialect(Policy(model, Chat(tokenizer)))
    actor = scripted(dialect, Careless(dialect, rng))
    echoed = tokenizer.convert_tokens_to_ids([*PRICES, *_NUMBERS])

    def echo() -> Document:
        span = rng.sample(echoed, rng.randint(3, 10))
        ids = (span * 3)[:24]
        return ids, [place > len(span) for place in range(len(ids))]

    def errand() -> Document:
        (stage,) = rng.choices(range(6), [5, 1, 1, 1, 4, 4])
        problem = errands.errand(rng.choice(errands.STAGES[stage][0]), stage, rng)
        agent = Agent(dialect, (), Recipe(planner=rng.random() < 0.3))
        (rollout,) = agent.groups(actor, [problem], 1, rng.getrandbits(32), 512, 512)[0].rollouts
        mask = [False] * len(rollout.prompt_ids) + [*map(bool, rollout.action_mask)]
        return [*rollout.prompt_ids, *rollout.response_ids], mask

    def batch(step: int) -> list[Document]:
        """Echoes come first: they grow the circuit that copies a name or a number."""
        echoes = BATCH - 4 if step < 400 else 4
        return [echo() if place < echoes else errand() for place in range(BATCH)]

    pretrain(model, batch, steps)
    model.save_pretrained(out)
    tokenizer.save_pretrained(out)
