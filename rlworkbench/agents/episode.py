"""One episode, as text: an action goes in and an observation comes out. It knows no model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rlworkbench.agents import debugging, errands
from rlworkbench.agents.tools import BadArguments, Tool, ToolError, Workspace
from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Problem, Turn
from rlworkbench.core.thinking import after_thinking
from rlworkbench.recipe import Recipe
from rlworkbench.rlvr.components import expert_calls
from rlworkbench.rlvr.verifiers.tool_calls import Call

MAX_CALLS = 8  # in one turn
ANSWER = "answer"  # the planner's last goal
PLAN = "\n\nAs the planner, reply with one word: the next tool to use, or answer."
EXECUTE = "As the executor, carry out this goal: "
UNREADABLE = "Error: that call cannot be read. Check its brackets and quotes."
NOT_A_GOAL = "Error: that is neither a tool's name nor answer."
OFF_GOAL = "Error: keep to the planner's goal."
NO_TOOL = "Error: there is no tool called "
_DEFAULTS = Recipe()


@dataclass(frozen=True)
class Action:
    """A reply. One with no call, readable or not, is the final answer."""

    text: str
    calls: tuple[Call, ...] = ()
    unreadable: bool = False


def own_tools(problem: Problem) -> Sequence[Tool]:
    """The tools that come with an errand, or with a program to debug."""
    if errands.is_errand(problem):
        return errands.tools_for(problem)
    return debugging.TOOLS if debugging.is_bug(problem) else ()


class Episode:
    """Nothing that an action or a tool does raises: it is an observation, or the end."""

    def __init__(
        self, problem: Problem, tools: Sequence[Tool] = (), recipe: Recipe = _DEFAULTS
    ) -> None:
        self.problem, self.recipe = problem, recipe
        self.workspace = Workspace(problem)
        self.tools = {tool.name: tool for tool in (*own_tools(problem), *tools)}
        self.remaining = expert_calls(problem) or []  # the expert's calls that are still to make
        self.turns: list[Turn] = []
        self.goal = ""  # what the planner has asked of the executor
        self.result: str | None = None  # what the verifier will read
        self.results: list[str] = []  # the latest observation, in one piece for each call
        self._history: list[tuple[Call, str]] = []  # every call so far, with its result
        self._tool_credited = False  # whether the expert's next call has earned right_tool
        self._turns_left = recipe.max_turns

    @property
    def done(self) -> bool:
        """Whether it has answered, or run out of turns."""
        return self.result is not None or not self._turns_left

    @property
    def role(self) -> str:
        """Whose turn it is."""
        if not self.recipe.planner:
            return "agent"
        return "executor" if self.goal else "planner"

    def act(self, action: Action) -> str:
        """Take one action, and return what the agent sees next."""
        if self.done:
            raise UserError("This episode is over. Start another.")
        role, goal = self.role, self.goal
        events: list[str] = []
        if role == "planner":
            self.results = [self._plan(action, events)]
        else:
            self.results = self._execute(action, events)
        if not self.goal:  # a plan and its execution are one turn
            self._turns_left -= 1
        observation = "\n".join(self.results)
        self.turns.append(Turn(0, 0, 0.0, role, goal, action.text, observation, tuple(events)))
        return observation

    def call(self, tool: str, /, **arguments: Any) -> str:
        """Call a tool by hand."""
        listed = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
        return self.act(Action(f"{tool}({listed})", (Call(tool, arguments),)))

    def answer(self, text: str) -> None:
        """Give the final answer by hand."""
        self.act(Action(text))

    def _plan(self, action: Action, events: list[str]) -> str:
        """A goal is a bare name, so the planner cannot set arguments."""
        goal = after_thinking(action.text).strip(" \n.`*\"'")
        if goal != ANSWER and goal not in self.tools:
            events += ["call", "invalid_call"]
            return NOT_A_GOAL
        self.goal = goal
        return EXECUTE + goal

    def _execute(self, action: Action, events: list[str]) -> list[str]:
        refusal = _refusal(action, self.goal)
        self.goal = ""
        if refusal:
            events += ["call", "invalid_call"]
            return [refusal]
        if action.calls:
            limit = self.recipe.max_observation // len(action.calls)
            return [_cut(self._run(call, events), limit) for call in action.calls]
        events.append("answer")
        is_debugging = debugging.is_bug(self.problem)
        self.result = debugging.submission(self.workspace) if is_debugging else action.text
        return []

    def _run(self, call: Call, events: list[str]) -> str:
        events.append("call")
        if call.name not in self.tools:
            events.append("invalid_call")
            return f"{NO_TOOL}{call.name[:80].encode(errors='replace').decode()}."
        self._compare_with_expert(call, events)
        try:
            if not self.recipe.use_tools:
                raise ToolError(errands.DOWN)
            tool = self.tools[call.name]
            result = tool.run(call.arguments, self.workspace, self.recipe.tool_seconds)
        except ToolError as error:
            events.append("invalid_call" if isinstance(error, BadArguments) else "failed")
            result = f"Error: {error}"
        # Running the tests again after an edit is no repeat: it tells something new.
        exchange = (call, result[: self.recipe.max_observation])
        if exchange in self._history:
            events.append("repeated_call")
        self._history.append(exchange)
        return result

    def _compare_with_expert(self, call: Call, events: list[str]) -> None:
        """Each of the expert's calls earns each bonus once, and in order."""
        if not self.remaining or call.name != self.remaining[0].name:
            return
        if not self._tool_credited:
            events.append("right_tool")
            self._tool_credited = True
        if _unspaced_arguments(call) == _unspaced_arguments(self.remaining[0]):
            events.append("right_arguments")
            del self.remaining[0]
            self._tool_credited = False


def _refusal(action: Action, goal: str) -> str:
    """Why nothing of this action is carried out. It is empty if the action is in order."""
    if action.unreadable:
        return UNREADABLE
    attempted = {call.name for call in action.calls} or {ANSWER}
    if goal and attempted != {goal}:
        return OFF_GOAL
    if len(action.calls) > MAX_CALLS:
        return f"Error: make at most {MAX_CALLS} calls at once."
    return ""


def _cut(result: str, limit: int) -> str:
    extra = len(result) - limit
    return f"{result[:limit]}\n[{extra:,} more characters were cut]" if extra > 0 else result


def _unspaced_arguments(call: Call) -> dict[str, str]:
    return {name: "".join(str(value).split()) for name, value in call.arguments.items()}
