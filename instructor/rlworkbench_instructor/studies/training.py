"""Kinds of study that start from a recipe. Their openings all run on a pocket model."""

import hashlib
import random
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from rlworkbench import pocket
from rlworkbench.adakp.bench import HintBench, Selection
from rlworkbench.adakp.gate import Gate
from rlworkbench.adakp.method import gate
from rlworkbench.adakp.online import top_share
from rlworkbench.core.records import Problem
from rlworkbench.core.store import derive_seed, runs_folder
from rlworkbench.course.studies import RecordedRun
from rlworkbench.experiments.comparison import Comparison, compare
from rlworkbench.experiments.hacks import coin_flip
from rlworkbench.policy.hardware import threads_for
from rlworkbench.recipe import METHOD_SETTINGS, Recipe
from rlworkbench.rlvr.grader import find_rule
from rlworkbench.sdpo.ranking import Ranking, rank_templates
from rlworkbench.sdpo.template import RepromptTemplate
from rlworkbench.training.learner import Learner
from rlworkbench.training.methods import method_of
from rlworkbench.training.recipe_files import load_recipe
from rlworkbench.training.session import train
from rlworkbench_instructor.studies.recording import Recorded, as_csv


def _small(recipe: Recipe, seed: int) -> Recipe:
    changes: dict[str, Any] = {
        "seed": seed,
        "device": "cpu",
        "prompts_per_step": 4,
        "score_cache": False,
    }
    changes |= {"hint_samples": 4, "gate_problems": 3, "sft_steps": min(1, recipe.sft_steps)}
    if recipe.hints != "none":
        changes["train_problems"] = 4
    if recipe.model not in pocket.FOLDERS:
        changes |= {"model": "pocket", "max_completion_length": 8, "proxy_tokens": 8}
    return recipe.changed(**changes)


def _settings(recipe: Recipe) -> dict[str, Any]:
    """With its method's settings. What its plugs are called changes no result, and is left out.

    A plug that behaves differently changes the study's opening.
    """
    method = method_of(recipe).to_dict()
    kept = {name: method[name] for name in (*METHOD_SETTINGS, "advantage")}
    return recipe.to_dict() | kept


@dataclass(frozen=True)
class Study(Recorded):
    """Training runs: every arm with every seed."""

    kind = "comparison"
    recipe: str
    arms: Mapping[str, Mapping[str, Any]]
    settings: Mapping[str, Any] = field(default_factory=dict)
    seeds: tuple[int, ...] = (0, 1, 2, 3, 4)
    metrics: tuple[str, ...] = ("accuracy", "flat_groups", "entropy", "clipped", "samples")

    @property
    def recipes(self) -> dict[str, Recipe]:
        return {n: load_recipe(self.recipe, **{**self.settings, **a}) for n, a in self.arms.items()}

    def run(self, **options: Any) -> Comparison:
        return compare(self.recipe, self.arms, self.seeds, **{**self.settings, **options})

    def definition(self) -> dict[str, Any]:
        definition: dict[str, Any] = {"seeds": self.seeds}
        if folder := pocket.FOLDERS.get(load_recipe(self.recipe).model):
            weights = (folder / "model.safetensors").read_bytes()
            definition["pocket_sha256"] = hashlib.sha256(weights).hexdigest()
        return definition | {"recipes": {arm: _settings(r) for arm, r in self.recipes.items()}}

    def opening(self, seed: int) -> pd.DataFrame:
        """Two steps of every arm. A coin pays for the first, so that every arm has a gradient."""
        figures = ["reward", "entropy", "loss", "grad_norm", "tokens_trained"]
        arms = []
        for recipe in self.recipes.values():
            learner = Learner(_small(recipe, seed))
            learner.on_policy.grader = replace(learner.grader, rule=find_rule(coin_flip))
            first = learner.step()[2]
            learner.on_policy.grader = learner.grader
            arms.append(pd.DataFrame([first, learner.step()[2]])[figures].astype(float))
        return pd.concat(arms, axis="columns", ignore_index=True)

    def measure(self) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            comparison = self.run(out=folder)
            replies = comparison.replies.to_dict("records")
        curves = comparison.curves.reindex(columns=["arm", "seed", "step", *self.metrics])
        results = comparison.results.round(5).to_dict("records")
        return {"results": results, "curves": as_csv(curves), "replies": replies}


@dataclass(frozen=True)
class RunStudy(Recorded):
    """One long run, with the length and verdict of every sample. It goes on from its folder."""

    kind = "run"
    recipe: str
    replies: int = 12  # held-out problems whose text is kept

    def run(self) -> RecordedRun:
        return RecordedRun(**self._tables())

    def definition(self) -> dict[str, Any]:
        return {"recipes": {"run": _settings(load_recipe(self.recipe))}}

    def opening(self, seed: int) -> pd.DataFrame:
        return Study(self.name, self.recipe, {"run": {}}).opening(seed)

    def measure(self) -> dict[str, Any]:
        return {name: as_csv(table) for name, table in self._tables().items()}

    def _tables(self) -> dict[str, pd.DataFrame]:
        run = train(self.recipe, out=runs_folder() / "studies" / self.name, resume=True)
        heldout = pd.DataFrame(
            {
                "when": when,
                "problem": number,
                "kind": group.problem.kind,
                "status": rollout.verdict.status.value,
                "tokens": len(rollout.response_ids),
                "truncated": rollout.truncated,
                "prompt": group.problem.prompt if number < self.replies else "",
                "reply": rollout.text if number < self.replies else "",
            }
            for when in ("before", "after")
            for number, group in enumerate(run.evaluation(when).groups)
            for rollout in group.rollouts
        )
        figures = ["step", "accuracy", "length", "truncated", "flat_groups", "entropy", "seconds"]
        columns = ["step", "group", "status", "tokens", "truncated", "advantage"]
        return {"steps": run.metrics[figures], "samples": run.rollouts[columns], "heldout": heldout}


@dataclass(frozen=True)
class RankingStudy(Recorded):
    """Templates, ranked on a recipe's model and problems. The controls follow the first."""

    kind = "ranking"
    recipe: str
    count: int
    templates: Mapping[str, RepromptTemplate]
    samples: int = 4

    def run(self) -> Ranking:
        return rank_templates(
            self.templates, recipe=self.recipe, count=self.count, samples=self.samples
        )

    def definition(self) -> dict[str, Any]:
        recipes = {
            n: load_recipe(self.recipe, template=t).to_dict() for n, t in self.templates.items()
        }
        return {"problems": self.count, "samples": self.samples, "recipes": recipes}

    def opening(self, seed: int) -> pd.DataFrame:
        recipe = _small(load_recipe(self.recipe), seed)
        ranking = rank_templates(self.templates, recipe=recipe, count=3, samples=1, progress=False)
        return ranking.scores.drop(columns=["chance_at_mistake", "answer_logp", "cut_off"])

    def measure(self) -> dict[str, Any]:
        ranking = self.run()
        return {"model": ranking.model, "scores": as_csv(ranking.scores)}


@dataclass(frozen=True)
class GateStudy(Recorded):
    """AdaKP's gate, on a recipe's model and problems."""

    kind = "gate"
    recipe: str

    def run(self) -> Gate:
        return gate(self.recipe, progress=True)

    def definition(self) -> dict[str, Any]:
        return {"recipes": {"gate": load_recipe(self.recipe).to_dict()}}

    def opening(self, seed: int) -> pd.DataFrame:
        return gate(_small(load_recipe(self.recipe), seed)).points

    def measure(self) -> dict[str, Any]:
        result = self.run()
        return {
            "costs": result.costs,
            "points": result.points.to_csv(index=False, lineterminator="\n"),
        }


@dataclass(frozen=True)
class SelectionStudy(Recorded):
    """Accuracy with the proxy's hints, and with other choices of them."""

    kind = "selection"
    recipe: str
    count: int
    settings: Mapping[str, Any] = field(default_factory=dict)

    tables = ("accuracies", "hints", "entropies")

    def run(self) -> Selection:
        return try_selections(HintBench(load_recipe(self.recipe, **self.settings)), self.count)

    def definition(self) -> dict[str, Any]:
        recipe = load_recipe(self.recipe, **self.settings)
        return {"problems": self.count, "recipes": {"selection": recipe.to_dict()}}

    def opening(self, seed: int) -> pd.DataFrame:
        return try_selections(
            HintBench(_small(load_recipe(self.recipe, **self.settings), seed)), 1
        ).hints

    def measure(self) -> dict[str, Any]:
        selection = self.run()
        return {name: as_csv(getattr(selection, name)) for name in self.tables}


def try_selections(bench: HintBench, count: int) -> Selection:
    """On test problems, with the chosen hints in the prompt. Random takes as many as the proxy."""
    problems, recipe = bench.task.test[:count], bench.recipe
    rng = random.Random(recipe.seed)
    from_one_response = replace(bench.proxy, recipe=recipe.changed(proxy_samples=1))
    accuracies, hints = [], []
    with threads_for(bench.policy.model):
        single = [scored.values for scored in from_one_response.score(problems, recipe.seed)]
        for number, problem in enumerate(problems):
            (scored,) = bench.proxy.score([problem], recipe.seed)
            scores = scored.values
            best = tuple(top_share(scores, recipe.hint_share))
            arms = {
                "no hints": (),
                "all hints": tuple(scores),
                "proxy": best,
                "proxy, one response": tuple(top_share(single[number], recipe.hint_share)),
                "random": tuple(rng.sample(list(scores), len(best))),
            }
            subsets = [*arms.values(), *((hint,) for hint in scores)]
            seed = derive_seed(recipe.seed, number)
            (accuracy,) = bench.trials.accuracies([problem], [subsets], seed)
            accuracies.append({arm: accuracy[subset] for arm, subset in arms.items()})
            hints += [
                (number, problem.prompt, hint, score, single[number][hint], accuracy[(hint,)])
                for hint, score in scores.items()
            ]
        entropies = _sampled_entropies(bench, problems[0])
    columns = ["problem", "prompt", "hint", "score", "score_from_one", "alone"]
    return Selection(pd.DataFrame(accuracies), pd.DataFrame(hints, columns=columns), entropies)


def _sampled_entropies(bench: HintBench, problem: Problem) -> pd.DataFrame:
    """The responses that made one problem's scores, with each entropy as read and as it is."""
    rows = []
    for hint, responses in bench.proxy.responses(problem, bench.recipe.seed).items():
        for number, response in enumerate(responses):
            rows += [
                (problem.prompt, hint, number, row.token, row.low, row.exact)
                for row in bench.by_token(response).itertuples()
            ]
    return pd.DataFrame(rows, columns=["prompt", "hint", "response", "token", "entropy", "exact"])
