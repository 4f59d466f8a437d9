"""Search for a better teacher. Each candidate is stored when it is scored, so a search resumes."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from rlworkbench import pocket
from rlworkbench.core import store
from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Group
from rlworkbench.recipe import Recipe
from rlworkbench.sdpo import candidates
from rlworkbench.sdpo.bench import Bench, Problems, lab_recipe
from rlworkbench.sdpo.candidates import Candidate, ending_with, gold_shown, with_system
from rlworkbench.sdpo.feedback import find_feedback
from rlworkbench.sdpo.models import find_model
from rlworkbench.sdpo.presets import PRESETS, TemplateLike, find_template
from rlworkbench.sdpo.ranking import (
    CHANCE,
    STUDENT,
    Ranking,
    Templates,
    Watcher,
    by_name,
    rank_on,
    require_counts,
)
from rlworkbench.sdpo.template import RepromptTemplate
from rlworkbench.sdpo.trial import Trial
from rlworkbench.training.recipe_files import RecipeLike
from rlworkbench.training.resuming import hashes_of, user_code

VERSION = 1
INFO, FOLDER_NAME = "template-search.json", "template-search"
FOUND, START = "found", "start"
LEAST_ACCURACY = 0.05  # below this, a right sample is luck, and the right token's chance decides
OWN_PROPOSALS = 2  # by the model itself, when no proposer is named
_SCORES = ("accuracy", CHANCE, "answer_logp", "cut_off", "had_teacher")
Row = dict[str, Any]  # a scored candidate, as it is stored


@dataclass(frozen=True, repr=False)
class TemplateSearch:
    """What a search found, and how that does on problems which did not choose it."""

    found: bool  # whether it leads the start and having no reprompt, on test problems
    template: RepromptTemplate  # what was found, or else the start
    feedback: str | None  # the source that it needs, if that is not the recipe's
    verdict: str
    tried: pd.DataFrame  # in order, with each one's scores
    replies: pd.DataFrame  # one by each candidate's teacher, to each problem that chose
    ranking: Ranking  # on test problems
    cost: str
    folder: Path

    def __repr__(self) -> str:
        ranking = self.ranking
        lines = [self.cost, self.tried.to_string(index=False, float_format="{:.3f}".format)]
        lines += ["", "On test problems:", ranking.table().to_string(index=False), ranking.note]
        lines += [*ranking.warnings, "", f"Replies by the teacher '{ranking.templates[0]}':"]
        for row in ranking.replies.query("template == @ranking.templates[0]").head(3).itertuples():
            lines.append(f"  {row.question!r:.80} -> {row.reply!r:.100} ({row.status})")
        return "\n".join([*lines, "", self.verdict])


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
    candidates: Templates = (),
    sources: Sequence[str] = candidates.SOURCES,
    proposer: str | None = None,
    folder: str | PathLike[str] | None = None,
    resume: bool = False,
    **settings: Any,
) -> TemplateSearch:
    """Try your `candidates`, and `budget` more, besides `start`, which by default is the recipe's.

    They are compared on `count` validation problems, and the best is reported on test problems.
    `sources` are other kinds of feedback to try, and `proposer` is a model that writes wordings.
    """
    loaded = lab_recipe(recipe, model, problems, **settings)
    first = loaded.template if start is None else find_template(start)
    own = by_name(candidates)
    known = store.known_folder(folder, FOLDER_NAME, INFO, resume)
    searcher = Search(Bench(loaded), first, count, samples, own, sources, proposer)
    return searcher.run(budget, known, resume, progress)


class Search:
    """Each change is tried on the best candidate so far, and kept if it helps."""

    def __init__(
        self,
        bench: Bench,
        start: RepromptTemplate,
        count: int = 32,
        samples: int = 4,
        own: Mapping[str, RepromptTemplate] | None = None,
        sources: Sequence[str] = candidates.SOURCES,
        proposer: str | None = None,
    ) -> None:
        require_counts(count, samples)
        if len(bench.task.test) < 2:
            raise UserError("A search reports on test problems, so it needs 10 problems or more.")
        self.bench, self.count, self.samples, self.own = bench, count, samples, own or {}
        self.start = self.best = Candidate(START, start)
        self.sources = {s: find_feedback(s, bench.verifier, bench.task.train) for s in sources}
        self.proposer_name = proposer
        self.proposer = find_model(Recipe(model=proposer)) if proposer else bench.model
        self.rows: list[Row] = []
        self.proposals: list[str] = []
        # All that a stored score depends on.
        self.definition = bench.recipe.changed(template=start).to_dict() | {
            "data": store.fingerprint([vars(problem) for problem in bench.problems]),
            "code": store.fingerprint(hashes_of(user_code(bench.setup))),
            "count": count,
            "samples": samples,
        }

    def run(
        self,
        budget: int,
        folder: Path | None = None,
        resume: bool = False,
        progress: bool = False,
        watch: Watcher | None = None,
    ) -> TemplateSearch:
        if budget < 1:
            raise UserError("A search needs a budget of at least one template.")
        bench = self.bench
        with bench.model.working():
            # Validation problems, and training ones if those are few.
            groups = bench.attempts(bench.problems[: self.count], "choosing")
            failures = len(Trial(bench, groups, self.samples).groups)
            self.folder = folder = folder or store.default_folder(FOLDER_NAME)
            with store.claimed(folder, INFO, resume):
                self._choose(groups, 1 + len(self.own) + budget, progress, watch)
            tested = bench.attempts(bench.task.test[: self.count], "reporting")
            finalists = {FOUND: self.best, START: self.start}
            if self.best is self.start:
                del finalists[FOUND]
            entries = {name: (self._trial(tested, c), c.template) for name, c in finalists.items()}
            ranking = rank_on(entries, progress, watch)
        cost = (
            f"Tried {len(self.rows) - 1} candidates, each with {self.samples} answers to "
            f"{failures} problems that are not test problems. They are stored in {folder}."
        )
        return self._result(ranking, cost)

    # Choosing

    def _trial(self, groups: Sequence[Group], candidate: Candidate) -> Trial:
        """A new one each time, so that every candidate is sampled with the same random numbers."""
        return Trial(self.bench, groups, self.samples, self.sources.get(candidate.feedback or ""))

    def _choose(
        self, groups: Sequence[Group], most: int, progress: bool, watch: Watcher | None
    ) -> None:
        stored = self._load()
        seen = set()  # what the teachers read
        with tqdm(total=most, desc="search", disable=not progress, leave=False) as bar:
            for candidate in self._candidates():
                trial = self._trial(groups, candidate)
                teach = partial(trial.true, candidate.template)
                if (prompts := trial.prompts(teach)) in seen:
                    continue
                seen.add(prompts)
                key = store.fingerprint([asdict(candidate.template), candidate.feedback])
                with store.resumable(len(stored), "candidates", self.folder):
                    if watch:
                        watch(candidate.change, len(self.rows), most)
                    if key not in stored:
                        stored[key] = _scored(trial, candidate)
                        self._save(stored)
                is_better = not self.rows or _merit(stored[key]) > _merit(self._best_row)
                self.rows.append(stored[key] | {"change": candidate.change, "kept": is_better})
                if is_better:
                    self.best = candidate
                bar.update()
                if len(self.rows) == most:
                    return

    @property
    def _best_row(self) -> Row:
        return next(row for row in reversed(self.rows) if row["kept"])

    def _candidates(self) -> Iterator[Candidate]:
        yield self.start
        yield from (Candidate(f"yours: {name}", template) for name, template in self.own.items())
        yield from (Candidate(f"shape: {name}", PRESETS[name]) for name in candidates.SHAPES)
        shape = self.best.template
        for source in self.sources:
            template = PRESETS["examples-as-turns"] if source == "examples" else shape
            yield Candidate(f"feedback: {source}", template, source)
        if self.proposer_name:
            yield from self._proposed(100)
        elif self.bench.recipe.model not in pocket.NAMES:  # which can write only receipts
            yield from self._proposed(OWN_PROPOSALS)
        for line in candidates.ENDINGS:
            yield self._reworded("ending", ending_with, line)
        for line in candidates.SYSTEM_LINES:
            yield self._reworded("system", with_system, line)
        for name in candidates.OTHER_SHAPES:
            yield Candidate(f"shape: {name}", PRESETS[name], self.best.feedback)

    def _reworded(
        self, label: str, add: Callable[[str, RepromptTemplate], RepromptTemplate], line: str
    ) -> Candidate:
        return replace(self.best, change=f"{label}: {line}", template=add(line, self.best.template))

    def _proposed(self, count: int) -> Iterator[Candidate]:
        for number in range(count):
            if number == len(self.proposals):  # those of a resumed search are there already
                failures = [r for r in self._best_row["replies"] if r["status"] != "correct"]
                if not failures:
                    return
                turned = failures[number % len(failures) :] + failures[: number % len(failures)]
                seed = store.derive_seed(self.bench.recipe.seed, "proposal", number)
                line = candidates.propose(self.proposer, turned, self.proposals, seed)
                self.proposals.append(line)
            if line := self.proposals[number]:
                yield self._reworded("proposed", with_system if number % 2 else ending_with, line)

    def _load(self) -> dict[str, Row]:
        if not (path := self.folder / INFO).exists():
            return {}
        content = store.read_json(path, VERSION)
        if not {"definition", "proposals", "candidates"} <= content.keys():
            raise UserError(f"{path} is damaged. Search again in another folder.")
        now = json.loads(json.dumps(self.definition, default=str))  # as it would be stored
        store.require_same(self.folder, content["definition"], now, may_change=("steps", "device"))
        self.proposals = content["proposals"]
        return dict(content["candidates"])

    def _save(self, stored: Mapping[str, Row]) -> None:
        content = {"definition": self.definition, "proposals": self.proposals}
        store.write_json(self.folder / INFO, VERSION, content | {"candidates": stored})

    # Reporting

    def _result(self, ranking: Ranking, cost: str) -> TemplateSearch:
        leader = START if self.best is self.start else FOUND
        rivals = [name for name in (START, STUDENT) if name != leader]
        unbeaten = [name for name in rivals if not ranking.leads(leader, name)]
        found = leader == FOUND and not unbeaten
        if found:
            verdict = [
                f"Found a better teacher ({self.best.change}).",
                f"On test problems, {ranking.verdict(FOUND, START)}",
                ranking.against_controls(FOUND),
            ]
            if self.best.feedback:
                verdict.append(f"It needs the setting feedback={self.best.feedback}.")
        elif leader == FOUND:
            verdict = [
                f"Nothing was found. The best candidate ({self.best.change}) does not clearly "
                f"lead these on test problems: {', '.join(unbeaten)}."
            ]
        else:
            verdict = ["Nothing was found: no candidate did better than the start."]
        if not found and ranking.leads(START, STUDENT):
            verdict.append("The start already leads having no reprompt, so train with that.")
        elif not found:
            verdict += self._advice(ranking, leader)
        if whose := self.rows[0]["gold"] if not found else self._best_row["gold"]:
            verdict.append(_gold_warning(whose, found, self.rows))
        chosen = self.best if found else self.start
        columns = ["change", *_SCORES[:-1], "gold", "kept"]
        replies = [{"change": r["change"], **reply} for r in self.rows for reply in r["replies"]]
        return TemplateSearch(
            found=found,
            template=chosen.template,
            feedback=chosen.feedback,
            verdict=" ".join(verdict),
            tried=pd.DataFrame(self.rows)[columns].astype(dict.fromkeys(_SCORES[:-1], float)),
            replies=pd.DataFrame(replies),
            ranking=ranking,
            cost=cost,
            folder=self.folder,
        )

    def _advice(self, ranking: Ranking, leader: str) -> list[str]:
        """The causes that the scores show, each with what to try."""
        best, advice = self._best_row, []
        if best["cut_off"] > 0.5:
            advice.append(
                f"{best['cut_off']:.0%} of its replies were cut off: raise max_completion_length, "
                "or ask for a short reply."
            )
        if self.rows[0]["had_teacher"] < 0.5:
            advice.append("Most failures get no help from the start: set `feedback`.")
        if ranking.difference(leader, STUDENT).mean > LEAST_ACCURACY:
            problems = len(ranking.values(leader))
            advice.append(f"Its lead may be luck on {problems} problems: use more.")
        else:
            advice.append(
                "This model makes little of the help: read its replies, and try feedback that "
                "names the mend, worked examples in a candidate of your own, or a larger model."
            )
        return advice


def _scored(trial: Trial, candidate: Candidate) -> Row:
    teach = partial(trial.true, candidate.template)
    means = pd.DataFrame(trial.score(teach, credit=False))[list(_SCORES)].astype(float).mean()
    return {
        "change": candidate.change,
        "template": asdict(candidate.template),
        "feedback": candidate.feedback,
        **{name: None if pd.isna(mean) else mean for name, mean in means.items()},
        "gold": gold_shown(trial, candidate.template),
        "replies": trial.examples(teach),
    }


def _merit(row: Row) -> tuple[float, float, float]:
    accuracy = row["accuracy"]
    return (accuracy if accuracy >= LEAST_ACCURACY else 0.0, row[CHANCE] or 0.0, accuracy)


def _gold_warning(whose: str, found: bool, rows: Sequence[Row]) -> str:
    who = "This teacher" if found else "The start"
    which = (
        "the problem's own gold answer" if whose == "its own" else "other problems' gold answers"
    )
    text = f"{who} is shown {which}, so compare it with SFT on those answers."
    if without := [row for row in rows if not row["gold"]]:
        best = max(without, key=_merit)
        text += f" The best without them ({best['change']}) had accuracy {best['accuracy']:.2f}."
    return text
