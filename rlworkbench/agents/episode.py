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
from rlworkbench.rlvr.tool_use import expert_calls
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


class Episode:
    """Nothing that an action or a tool does raises: it is an observation, or the end."""

    def __init__(
        self, problem: Problem, tools: Sequence[Tool] = (), recipe: Recipe = _DEFAULTS
    ) -> None:
        self.problem, self.recipe, self.workspace = problem, recipe, Workspace(problem)
        self.tools = {tool.name: tool for tool in (*own_tools(problem), *tools)}
        self.remaining = expert_calls(problem) or []  # the expert's calls that are still to make
        self.turns: list[Turn] = []
        self.goal = ""
        self.result: str | None = None  # what the verifier will read
        self.results: list[str] = []  # of each call in the latest turn
        self._so_far: list[tuple[Call, str]] = []
        self._tool_credited = False
        self._turns_left = self.recipe.max_turns

    @property
    def done(self) -> bool:
        return self.result is not None or not self._turns_left

    @property
    def role(self) -> str:
        """Whose turn it is."""
        return "agent" if not self.recipe.planner else "executor" if self.goal else "planner"

    def act(self, action: Action) -> str:
        """Take one action, and return what the agent sees next."""
        if self.done:
            raise UserError("This episode is over. Start another.")
        role, goal, events = self.role, self.goal, list[str]()
        step = self._plan if role == "planner" else self._execute
        self.results = []
        seen = step(action, events)
        self._turns_left -= not self.goal  # a plan and its execution are one turn
        self.turns.append(Turn(0, 0, 0.0, role, goal, action.text, seen, tuple(events)))
        return seen

    def call(self, tool: str, /, **arguments: Any) -> str:
        """For playing by hand."""
        listed = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
        return self.act(Action(f"{tool}({listed})", (Call(tool, arguments),)))

    def answer(self, text: str) -> None:
        self.act(Action(text))

    def _plan(self, action: Action, events: list[str]) -> str:
        """A goal is a bare name, so the planner cannot set arguments."""
        goal = after_thinking(action.text).strip(" \n.`*\"'")
        if goal != ANSWER and goal not in self.tools:
            events += ["call", "invalid_call"]
            return NOT_A_GOAL
        self.goal = goal
        return EXECUTE + goal

    def _execute(self, action: Action, events: list[str]) -> str:
        goal, self.goal = self.goal, ""
        wanted = {call.name for call in action.calls} or {ANSWER}
        refusal = ""
        if action.unreadable:
            refusal = UNREADABLE
        elif goal and wanted != {goal}:
            refusal = OFF_GOAL
        elif len(action.calls) > MAX_CALLS:
            refusal = f"Error: make at most {MAX_CALLS} calls at once."
        if refusal:
            events += ["call", "invalid_call"]
            return refusal
        if action.calls:
            limit = self.recipe.max_observation // len(action.calls)
            self.results = [_cut(self._run(call, events), limit) for call in action.calls]
            return "\n".join(self.results)
        events.append("answer")
        debugs = debugging.is_bug(self.problem)
        self.result = debugging.submission(self.workspace) if debugs else action.text
        return ""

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
            seen = tool.run(call.arguments, self.workspace, self.recipe.tool_seconds)
        except ToolError as error:
            events.append("invalid_call" if isinstance(error, BadArguments) else "failed")
            seen = f"Error: {error}"
        # Running the tests again after an edit is no repeat: it tells something new.
        if (shown := (call, seen[: self.recipe.max_observation])) in self._so_far:
            events.append("repeated_call")
        self._so_far.append(shown)
        return seen

    def _compare_with_expert(self, call: Call, events: list[str]) -> None:
        """Each of the expert's calls earns each bonus once, and in order."""
        if not self.remaining or call.name != self.remaining[0].name:
            return
        if not self._tool_credited:
            events.append("right_tool")
        self._tool_credited = _gist(call) != _gist(self.remaining[0])
        if not self._tool_credited:
            events.append("right_arguments")
            del self.remaining[0]


def _cut(result: str, limit: int) -> str:
    extra = len(result) - limit
    return f"{result[:limit]}\n[{extra:,} more characters were cut]" if extra > 0 else result


def _gist(call: Call) -> dict[str, str]:
    return {name: "".join(str(value).split()) for name, value in call.arguments.items()}


def own_tools(problem: Problem) -> Sequence[Tool]:
    if errands.is_errand(problem):
        return errands.tools_for(problem)
    return debugging.tools() if debugging.is_bug(problem) else ()
