"""`train`: one run from its recipe to its folder, through interrupts and resumes."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from rlworkbench.errors import UserError
from rlworkbench.evaluation.accuracy import Evaluation
from rlworkbench.folders import default_folder, require_free
from rlworkbench.methods.settings import DENOMINATORS, describe_advantage
from rlworkbench.plugins import function_name
from rlworkbench.policy.hardware import threads_for
from rlworkbench.records import Problem, Status
from rlworkbench.rewards.mapping import RewardMapping
from rlworkbench.rewards.tool_use import conduct, expert_calls
from rlworkbench.store import fingerprint
from rlworkbench.tasks.task import find_verifier
from rlworkbench.training import assembly, hinting, layout
from rlworkbench.training.best import Best
from rlworkbench.training.checkpoint import load_checkpoint, save_checkpoint
from rlworkbench.training.curriculum import Curriculum
from rlworkbench.training.heldout import measure, with_instruction
from rlworkbench.training.hinted import Hinted
from rlworkbench.training.metrics import step_metrics, teacher_metrics
from rlworkbench.training.plugs import Selector
from rlworkbench.training.recipe import Recipe, RecipeLike, load_recipe
from rlworkbench.training.resources import announce_memory
from rlworkbench.training.run import Run, load_run
from rlworkbench.training.team import Team, join, together
from rlworkbench.training.writer import Writer, open_writer

Callback = Callable[[dict[str, Any]], None]
log = logging.getLogger(__name__)
STALE = 0.2  # nats a token between sampler and trainer: far more than rounding explains


def train(
    recipe: RecipeLike,
    *,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
    **overrides: Any,
) -> Run:
    """Train, and return the run. Each callback gets every step's metrics.

    An interrupt finishes the current step, saves, and returns the run so far. A second one
    returns at once, and the run then resumes from its last checkpoint.

    Under `torchrun`, every process calls this. Only the first writes, and calls the callbacks.
    """
    first, folder = join()[0] == 0, Path(out).expanduser() if out else None
    with together():
        settings = load_recipe(recipe, **overrides)
        if folder and first:
            require_free(folder, layout.INFO, resume)  # before the wait for a model
        session = Session(settings, callbacks, progress and first)
    if not (team := session.loop.team):
        return lead(session, folder, resume)
    team.require_one_model()
    outcome: Run | None = None
    if first:
        try:
            return (outcome := lead(session, folder, resume))
        finally:
            team.dismiss(outcome)
    with threads_for(session.policy.model):
        outcome = team.serve()
    if outcome is None:
        raise UserError("The first process stopped with an error.")
    return outcome


def lead(session: "Session", folder: Path | None, resume: bool) -> Run:
    """The first process's part, or the only one's."""
    settings = session.recipe
    if not resume:
        session.preflight()
    folder = folder or default_folder(f"{settings.name}-seed{settings.seed}", resume)
    if resume and not (folder / layout.INFO).exists():
        log.warning("There is nothing to resume in %s, so the run starts from step 0.", folder)
        session.preflight()
    with open_writer(folder, resume) as writer, threads_for(session.policy.model):
        session.run(writer)
    return load_run(folder)


class Session:
    """Everything that can be refused is built here, before a folder exists."""

    def __init__(self, recipe: Recipe, callbacks: Sequence[Callback], progress: bool) -> None:
        self.started = time.monotonic()
        self.recipe, self.callbacks, self.progress = recipe, callbacks, progress
        task = assembly.task_of(recipe)
        self.grader = assembly.grader_of(recipe, task)
        self.evaluator = find_verifier(assembly.evaluator_of(recipe, task))
        self.grader.try_on(task.train[0], assembly.has_tools(recipe, task))
        announce_memory(recipe)
        self.policy = assembly.policy_of(recipe)
        self.sampler = assembly.sampler_of(recipe, self.policy)
        if join()[1] > 1:
            self.sampler = Team(self.sampler)
        self.agent = assembly.agent_of(recipe, task, self.policy)
        self.task = assembly.without_long_prompts(task, self.policy, recipe, self.agent)
        parts = recipe, self.task, self.policy
        selector: Selector = hinting.selector_of(*parts, self.grader.verifier, progress)
        if recipe.curriculum:
            splits = self.task.train, self.task.validation
            selector = Curriculum(*splits, self._measure, recipe.curriculum_every, recipe.seed)
        self.loop = assembly.loop_of(*parts, self.grader, selector, self.agent, self.sampler)
        self.warm_up = assembly.warm_up_of(self.loop, recipe, self.grader, self.agent)
        if isinstance(self.sampler, Team):
            self.sampler.objectives = [self.loop.objective, self.warm_up.objective]
            self.loop.team = self.warm_up.team = self.sampler
        self.gate: dict[str, Any] = {}
        self.step = self.samples = 0
        self.best, self.warned_of_gap = Best(), False
        for warning in (
            recipe.template.warnings_for(task.columns) if recipe.method == "sdpo" else ()
        ):
            log.warning("%s", warning)

    def preflight(self) -> None:
        parts = self.recipe, self.task, self.policy, self.grader.verifier
        self.gate = hinting.preflight(*parts, self.progress)

    def run(self, writer: Writer) -> None:
        writer.begin(self.recipe, self.task, self._description() | self.gate)
        if (path := writer.folder / layout.CHECKPOINT).exists():
            state = load_checkpoint(path)
            self.loop.load_state_dict(state["loop"])
            self.step, self.samples = state["step"], state["samples"]
            self.started -= state["seconds"]
            self.best = Best(**state.get("best", {}))
        if writer.info["status"] == "finished" and self._done():
            return
        writer.rewind(self.step)
        try:
            self._baselines(writer)
            self._steps(writer)
            self._validate_last_weights(writer)
            self._held_out(writer, "after")
            status = "finished"
            if self.step and not self.policy.version:
                lack = "a teacher" if self.recipe.method == "sdpo" else "different rewards"
                log.warning("No weight changed: no step had samples with %s.", lack)
        except KeyboardInterrupt:
            log.warning("Interrupted after step %d. Resume %s to go on.", self.step, writer.folder)
            status = "interrupted"
        except Exception:
            writer.update(status="failed", seconds=self._seconds())
            raise
        self.policy.export(writer.folder)
        self.best.export(writer.folder, self.recipe, self.step)
        writer.update(status=status, seconds=self._seconds())

    def _measure(self, problems: Sequence[Problem], label: str = "", **other: Any) -> Evaluation:
        policy, agent = other.get("policy", self.policy), other.get("agent", self.agent)
        return measure(
            policy,
            problems,
            self.evaluator,
            self.recipe,
            label * self.progress,
            agent,
            self.sampler,
        )

    def _done(self) -> bool:
        budget = self.recipe.max_samples
        return self.step >= self.recipe.steps or (budget is not None and self.samples >= budget)

    def _seconds(self) -> float:
        return time.monotonic() - self.started

    def _baselines(self, writer: Writer) -> None:
        if writer.info["heldout_before"] is None:
            self._held_out(writer, "before")
        if self.recipe.baseline_instruction and writer.info.get("heldout_prompt_only") is None:
            self._held_out(writer, "prompt_only", self.recipe.baseline_instruction)

    def _validate_last_weights(self, writer: Writer) -> None:
        """Kept out of the metrics and the checkpoint, so that going on later changes nothing."""
        every = self.recipe.eval_every
        if self.best.weights and (not every or self.step % every):
            result = self._measure(self.task.validation)
            self.best.observe(self.step, result.accuracy, self.policy)
            writer.update(validation_at_end=result.accuracy)

    def _held_out(self, writer: Writer, name: str, instruction: str = "") -> None:
        policy = with_instruction(self.policy, instruction) if instruction else self.policy
        result = self._measure(self.task.test, f"held-out ({name})", policy=policy)
        if result.rollouts and result.statuses[Status.infra_error] == len(result.rollouts):
            raise UserError(f"The evaluator never worked: {result.rollouts[0].verdict.evidence}")
        if self.agent and not instruction:
            self._conduct(writer, result, "" if name == "after" else f"_{name}")
        if self.agent and name == "after":
            off = replace(self.agent, rules=replace(self.agent.rules, use_tools=False))
            writer.evaluation("tools_off", self._measure(self.task.test, "tools off", agent=off))
        writer.evaluation(name, result)
        cut_off = sum(rollout.truncated for rollout in result.rollouts)
        if cut_off > 0.9 * len(result.rollouts) and not self._has_room_for_exact_answers():
            limits = "max_completion_length" + " or max_turns" * bool(self.agent)
            log.warning("Nearly all held-out replies were cut off. Raise %s.", limits)

    def _has_room_for_exact_answers(self) -> bool:
        """Then a reply that is cut off is wrong already, and more tokens would not help it."""
        if assembly.evaluator_of(self.recipe, self.task) not in ("exact", "command"):
            return False
        written = (self.policy.chat.written(p, p.answer) for p in self.task.test)
        return all(len(r.response_ids) <= self.recipe.max_completion_length for r in written)

    def _conduct(self, writer: Writer, result: Evaluation, suffix: str) -> None:
        """Where every test problem needs a tool, validation may have some that need none."""
        found = conduct(result.groups)
        easy = [problem for problem in self.task.validation if expert_calls(problem) == []]
        if easy and "needless_calls" not in found:
            found = conduct(self._measure(easy).groups) | found
        kept = found.keys() & {"invalid_calls", "needless_calls"}
        writer.update(**{f"heldout_{name}{suffix}": found[name] for name in sorted(kept)})

    def _steps(self, writer: Writer) -> None:
        recipe = self.recipe
        bar = tqdm(
            total=recipe.steps, initial=self.step, desc=recipe.name, disable=not self.progress
        )
        with bar, _deferred_interrupt() as interrupted:
            while not self._done() and not interrupted.is_set():
                metrics = self._one_step(writer)
                shown = "loss" if metrics["reward"] is None else "reward"
                bar.set_postfix({shown: metrics[shown]}, refresh=False)
                bar.update()
                try:
                    for callback in self.callbacks:
                        callback(metrics)
                except KeyboardInterrupt:  # between steps, so the state is whole
                    interrupted.set()
                if self.step % recipe.checkpoint_every == 0 or self._done() or interrupted.is_set():
                    state = {"step": self.step, "samples": self.samples, "seconds": self._seconds()}
                    path = writer.folder / layout.CHECKPOINT
                    parts = {"loop": self.loop.state_dict(), "best": vars(self.best)}
                    save_checkpoint(path, state | parts)
        if interrupted.is_set():
            raise KeyboardInterrupt

    def _one_step(self, writer: Writer) -> dict[str, Any]:
        start, recipe, step = time.monotonic(), self.recipe, self.step + 1
        loop = self.warm_up if step <= recipe.sft_steps else self.loop
        if recipe.sft_learning_rate is not None:
            rate = recipe.sft_learning_rate if loop is self.warm_up else recipe.learning_rate
            loop.optimizer.param_groups[0]["lr"] = rate
        written = loop is self.warm_up or recipe.method == "sft"
        groups, batch, figures = loop.step()
        metrics: dict[str, Any] = {"step": step, **step_metrics(groups, written), **figures}
        metrics |= {"policy_version": self.policy.version, "seconds": time.monotonic() - start}
        metrics |= teacher_metrics(groups, loop.objective, self.grader.verifier, recipe, step)
        if figures.get("sampler_gap", 0) > STALE and not self.warned_of_gap:
            self.warned_of_gap = True
            log.warning("vLLM disagrees with the trainer (see sampler_gap). Try sampler=builtin.")
        if isinstance(selector := self.loop.selector, Hinted):
            metrics |= selector.figures
            writer.hint_scores(step, selector.scores)
        if isinstance(selector, Curriculum):
            metrics |= selector.figures
        if recipe.eval_every and step % recipe.eval_every == 0 and self.task.validation:
            result = self._measure(self.task.validation)
            metrics["validation_accuracy"] = result.accuracy
            self.best.observe(step, result.accuracy, self.policy)
        writer.step(metrics, groups, batch)
        self.step, self.samples = step, self.samples + metrics["samples"]
        return metrics

    def _description(self) -> dict[str, Any]:
        recipe, task, rule = self.recipe, self.task, self.grader.rule
        splits = {name: getattr(task, name) for name in ("train", "validation", "test")}
        networks = self.loop.objective.networks().values()
        checks = {
            "verifier": assembly.verifier_of(recipe, task),
            "evaluator": assembly.evaluator_of(recipe, task),
        }
        return {
            "status": "running",
            "recipe": recipe.to_dict(),
            "method": asdict(recipe.settings),
            "advantage": describe_advantage(recipe.method, recipe.settings, recipe.distillation),
            "denominator": DENOMINATORS[recipe.settings.loss_type],
            "reward": {"label": rule.label}
            | (rule.model_dump(mode="json") if isinstance(rule, RewardMapping) else {}),
            **{k: v if isinstance(v, str) else function_name(v) for k, v in checks.items()},
            "splits": {
                name: {"problems": len(ps), "hash": fingerprint([(p.prompt, p.answer) for p in ps])}
                for name, ps in splits.items()
            },
            **hinting.description(recipe, task),
            "left_out": {"too_long": task.too_long, "also_in_test": task.overlap},
            "initial_weights": self.policy.fingerprint(),
            "vocabulary": assembly.vocabulary_of(self.policy),
            "parameters_trained": sum(p.numel() for n in networks for p in n.trainable().values()),
            "device": str(self.policy.device),
            "sampler": "vllm" if assembly.uses_vllm(recipe, self.policy) else "builtin",
            "processes": join()[1],
            "software": {name: version(name) for name in ("rlworkbench", "torch", "transformers")},
            "heldout_before": None,
            "heldout_after": None,
            "seconds": 0.0,
        }


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Turn the first Ctrl-C into a flag, so that it cannot land in the middle of an update."""
    flag = threading.Event()

    def handler(*_: Any) -> None:
        if flag.is_set():
            raise KeyboardInterrupt
        flag.set()

    if threading.current_thread() is not threading.main_thread():
        yield flag
        return
    previous = signal.signal(signal.SIGINT, handler)
    try:
        yield flag
    finally:
        signal.signal(signal.SIGINT, previous)
