"""Search for a better reprompt template: first its shape, and then its wording."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from statistics import fmean
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Ids, Message
from rlworkbench.policy.hardware import threads_for
from rlworkbench.sdpo.bench import Bench, Problems, lab_recipe
from rlworkbench.sdpo.presets import PRESETS, TemplateLike, find_template
from rlworkbench.sdpo.ranking import Ranking, Trial, Watcher, rank_on, require_counts
from rlworkbench.sdpo.template import RepromptTemplate
from rlworkbench.training.recipe_files import RecipeLike

FOUND, START = "found", "start"
SHAPES = (
    "examples-as-turns", "question-last", "system-help", "retry-dialogue", "sibling-as-turn",
    "bare", "default",
)  # fmt: skip


def _ending_with(line: str, template: RepromptTemplate) -> RepromptTemplate:
    if isinstance(template.reprompt_template, str):  # which TRL and verl can still express
        return replace(template, reprompt_template=f"{template.reprompt_template}\n\n{line}")
    *earlier, last = template.reprompt_template
    ending = Message("user", f"{last.content}\n\n{line}")
    return replace(template, reprompt_template=(*earlier, ending))


def _with_system(line: str, template: RepromptTemplate) -> RepromptTemplate:
    turns = template.reprompt_template
    if isinstance(turns, str):
        turns = (Message("user", turns),)
    if turns[0].role == "system":
        turns = (Message("system", f"{turns[0].content}\n\n{line}"), *turns[1:])
    else:
        turns = (Message("system", f"{{system}} {line}"), *turns)
    return replace(template, reprompt_template=turns)


# Each is tried on the best template so far, and kept if it helps.
WORDINGS: dict[str, Callable[[RepromptTemplate], RepromptTemplate]] = {
    "system: copy the pattern": partial(_with_system, "Follow the pattern of the examples."),
    "ending: answer only": partial(_ending_with, "Reply with the answer only."),
    "system: answer only": partial(_with_system, "Reply with the answer and nothing else."),
    "ending: same format": partial(_ending_with, "Reply in the same format."),
    "heading: examples": partial(replace, feedback_template="\n\nExamples:\n{feedback_raw}\n\n"),
    "feedback beside a sibling": partial(replace, environment_feedback_only_without_solution=False),
    "ending: one line": partial(_ending_with, "Use this to answer in one short line."),
    "heading: remember": partial(
        replace, feedback_template="\n\nRemember this:\n{feedback_raw}\n\n"
    ),
    "ending: step by step": partial(_ending_with, "Think step by step."),
}


@dataclass(frozen=True, repr=False)
class TemplateSearch:
    """What a search found, and how that does on problems which did not choose it."""

    template: RepromptTemplate  # the best on the problems that chose it
    tried: pd.DataFrame  # in order: change, accuracy, kept
    ranking: Ranking  # of "found", "start" and the controls, on test problems
    cost: str

    def __repr__(self) -> str:
        lines = [self.cost, self.tried.to_string(index=False), "", "On test problems:"]
        return "\n".join([*lines, repr(self.ranking), self.ranking.verdict(FOUND, START)])


def search_templates(
    start: TemplateLike | None = None,
    *,
    recipe: RecipeLike | None = None,
    model: str | PathLike[str] | None = None,
    problems: Problems | None = None,
    budget: int = 12,
    count: int = 32,
    samples: int = 4,
    progress: bool = True,
    **settings: Any,
) -> TemplateSearch:
    """Try up to `budget` templates besides `start`, which by default is the recipe's.

    They are compared on `count` validation problems, and the best is reported on test problems.
    """
    loaded = lab_recipe(recipe, model, problems, **settings)
    first = loaded.template if start is None else find_template(start)
    return search(Bench(loaded), first, budget, count, samples, progress)


def search(
    bench: Bench,
    start: RepromptTemplate,
    budget: int = 12,
    count: int = 32,
    samples: int = 4,
    progress: bool = False,
    watch: Watcher | None = None,
) -> TemplateSearch:
    """As `search_templates`, on a bench that is already loaded."""
    require_counts(count, samples)
    if budget < 1:
        raise UserError("A search needs a budget of at least one template.")
    if len(bench.task.test) < 2:
        raise UserError("A search reports on test problems, so it needs 10 problems or more.")
    choosing = bench.problems[:count]  # validation problems, and training ones if those are few
    best, best_accuracy = start, -1.0
    tried: dict[tuple[Ids, ...], dict[str, Any]] = {}  # by what the teachers read

    def candidates() -> Iterator[tuple[str, RepromptTemplate]]:
        yield START, start
        yield from ((f"shape: {name}", PRESETS[name]) for name in SHAPES)
        yield from ((name, reword(best)) for name, reword in WORDINGS.items())

    with bench.lock, threads_for(bench.policy.model):
        trial = Trial(bench, bench.attempts(choosing, "choosing"), samples)
        for change, template in tqdm(candidates(), "search", disable=not progress, leave=False):
            prompts = trial.prompts_for_failures(partial(trial.true, template))
            if prompts in tried:  # the teacher could not tell it from an earlier one
                continue
            if len(tried) > budget:
                break
            if watch:
                watch(change, len(tried), budget + 1)
            accuracy = fmean(trial.accuracies(prompts))
            is_better = accuracy > best_accuracy
            tried[prompts] = {"change": change, "accuracy": accuracy, "kept": is_better}
            if is_better:
                best, best_accuracy = template, accuracy
        tested = bench.attempts(bench.task.test[:count], "reporting")
        ranking = rank_on(bench, tested, {FOUND: best, START: start}, samples, progress, watch)
    cost = (
        f"Tried {len(tried) - 1} of a budget of {budget} templates, each with {samples} answers to "
        f"{len(trial.groups)} problems that are not test problems."
    )
    return TemplateSearch(best, pd.DataFrame(tried.values()), ranking, cost)
