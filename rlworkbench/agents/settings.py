"""The rules of an episode. docs/agents.md describes each."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rules:
    max_turns: int = 8
    max_observation: int = 2000  # characters
    tool_seconds: float = 10.0
    use_tools: bool = True
    planner: bool = False
