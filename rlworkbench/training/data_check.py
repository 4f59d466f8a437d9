"""Before training on a user's data: say how it will be graded, and try that."""

import logging

from rlworkbench.core.errors import UserError
from rlworkbench.core.user_functions import UserFunction
from rlworkbench.tasks.data_check import CODE_VERIFIERS, check_up, describe_choice
from rlworkbench.tasks.problems import unused_columns
from rlworkbench.tasks.task import is_built_in
from rlworkbench.training.setup import Setup, is_users

SECONDS = 30
OWN_VERIFIER_ROWS = 8  # a call may cost money
log = logging.getLogger(__name__)


def check_data(setup: Setup) -> None:
    """It stops only a run that learns from the verifier: not SFT, nor a user's own reward."""
    recipe, task = setup.recipe, setup.task
    if is_built_in(recipe.data) or not recipe.check_data:
        return
    verifier, problems = setup.grader.verifier, [*task.train, *task.validation, *task.test]
    name = chosen if isinstance(chosen := setup.checks[0], str) else ""
    functions = [UserFunction(f) for f in setup.functions.values() if is_users(f)]
    read = [parameter.name for function in functions for parameter in function.parameters]
    read += recipe.template.other_names
    unused = unused_columns(problems, recipe.columns, name in CODE_VERIFIERS, read)
    why = "the recipe names it" if recipe.verifier else task.why
    found = check_up(problems, verifier, name, SECONDS, None if name else OWN_VERIFIER_ROWS)
    log.warning("%s %s", describe_choice(name or verifier.call.name, why, unused), found.summary)
    learns_from_it = not setup.method.from_solutions and not is_users(setup.functions["reward"])
    if learns_from_it and (fault := found.fault(built_in=bool(name))):
        raise UserError(f"{fault} To train anyway, set check_data=false.")
    for warning in found.warnings:
        log.warning("%s", warning)
