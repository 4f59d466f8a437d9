"""SDPO's reprompts: what the teacher is shown for each sample, and why."""

from rlworkbench.sdpo.reprompt.assembly import Budget, Reprompt, reprompt_for
from rlworkbench.sdpo.reprompt.presets import PRESETS, find_template
from rlworkbench.sdpo.reprompt.template import RepromptTemplate

__all__ = ["PRESETS", "Budget", "Reprompt", "RepromptTemplate", "find_template", "reprompt_for"]
