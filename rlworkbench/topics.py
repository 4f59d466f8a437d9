"""Where the topics plug in. The trainer imports none of them: it finds what a recipe names here.

A topic is a `Method`, or a function that adds its plugs to one. A topic of your own needs no line
in this file, since a recipe can name it as `method: file.py:name`.
"""

from pkgutil import resolve_name
from typing import Any

METHODS = {"sdpo": "sdpo.method:SDPO"}

# By a method's `teacher`: a function that gives the method that teacher's plugs.
TEACHERS = {"reprompt": "sdpo.method:with_reprompts"}

# By the setting that turns each on: a function from a method and a recipe to another method.
ADDITIONS = {
    "hints": "adakp.method:with_hints",
    "tools": "agents.method:with_tools",
    "planner": "agents.method:with_planner",
    "curriculum": "agents.method:with_curriculum",
}

# A problem with one of these columns may bring its own tools.
TOOL_COLUMNS = {"slots", "buggy_code"}
WITH_OWN_TOOLS = "agents.method:with_own_tools"

# Functions from the seed of the split to a task.
TASKS = {
    "market-clues": "adakp.clues:twelve_clues",
    "market-4-clues": "adakp.clues:four_clues",
    "market-prices": "adakp.clues:twelve_prices",
    "market-4-prices": "adakp.clues:four_prices",
    "countries": "adakp.countries:countries",
    "errands": "agents.method:errands_task",
    "errands-staged": "agents.method:staged_errands_task",
    "errands-open": "agents.method:open_errands_task",
    "debugging": "agents.method:debugging_task",
    "debugging-large": "agents.method:large_debugging_task",
}

FIND_TEMPLATE = "sdpo.presets:find_template"
SETTINGS_BESIDE_TEMPLATE = "sdpo.presets:settings_beside"
TEMPLATE_PRESETS = "sdpo.presets:PRESETS"


def find(name: str) -> Any:
    return resolve_name(f"rlworkbench.{name}")
