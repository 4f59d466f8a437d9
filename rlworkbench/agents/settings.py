"""The rules of an episode. docs/agents.md describes each."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from rlworkbench.core.settings import Count


@dataclass(frozen=True)
class Rules:
    max_turns: Annotated[int, Field(ge=1, le=1000)] = 8
    max_observation: Count = 2000  # characters
    tool_seconds: Annotated[float, Field(gt=0, le=86_400)] = 10.0
    use_tools: bool = True
    planner: bool = False
