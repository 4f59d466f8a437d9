"""`train`: a learner's steps, kept in a folder, through interrupts and resumes."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from copy import deepcopy
from dataclasses import replace
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import Any

from safetensors import SafetensorError
from tqdm.auto import tqdm

from rlworkbench import pocket
from rlworkbench.core.errors import UserError, one_line
from rlworkbench.core.records import Status
from rlworkbench.core.store import default_folder, how_to_go_on, known_folder
from rlworkbench.core.user_functions import optional
from rlworkbench.policy import memory
from rlworkbench.recipe import Recipe
from rlworkbench.training import layout
from rlworkbench.training.interrupts import Interrupts
from rlworkbench.training.learner import Learner
from rlworkbench.training.metrics import nothing_to_learn, step_warnings
from rlworkbench.training.model_card import write_model_cards
from rlworkbench.training.process_group import ProcessGroup, join, require_a_gpu_each, together
from rlworkbench.training.recipe_files import RecipeLike, load_recipe
from rlworkbench.training.resuming import (
    describe,
    hashes_of,
    require_checkpoint,
    resumed,
    split_and_grade_as,
    user_code,
)
from rlworkbench.training.run import Run, load_run
from rlworkbench.training.setup import Setup
from rlworkbench.training.trackers import Trackers
from rlworkbench.training.writer import Best, Writer, load_checkpoint, open_writer, save_checkpoint

Callback = Callable[[dict[str, Any]], None]
FIRST_STEPS = 3  # after which a run says how long it will take
log = logging.getLogger(__name__)


def train(
    recipe: RecipeLike,
    *,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    accept_changed_code: bool = False,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
    **overrides: Any,
) -> Run:
    """Train, and return the run. Each callback gets every step's metrics.

    An interrupt finishes the current step, saves, and returns the run so far.
    Under `torchrun`, every process calls this. Only the first writes, and calls the callbacks.
    """
    first, folder = join()[0] == 0, None
    with together():
        settings = load_recipe(recipe, **overrides)
        require_a_gpu_each(settings.device)
        if first:  # a folder is refused before the wait for a model
            folder = known_folder(out, _folder_name(settings), layout.INFO, resume)
        earlier = load_run(folder) if folder and (folder / layout.INFO).exists() else None
        if earlier:
            require_checkpoint(earlier)
        session = Session(settings, callbacks, progress and first, earlier)
    processes, run = session.learner.process_group, None
    if processes:
        processes.require_one_model()
    if processes and not first:
        if (run := processes.serve()) is None:
            raise UserError("The first process stopped with an error.")
        return run
    with session.interrupts.caught():
        try:
            run = session.run(folder, resume, accept_changed_code)
        finally:
            if processes:
                processes.dismiss(run)
    del session, processes
    if settings.model not in pocket.NAMES:  # those are too small to be worth the wait
        memory.free_memory()
    return run


def _folder_name(recipe: Recipe) -> str:
    return f"{recipe.name}-seed{recipe.seed}"


class Session:
    """Everything that can be refused is built here, before a folder exists."""

    writer: Writer

    def __init__(
        self,
        recipe: Recipe,
        callbacks: Sequence[Callback],
        progress: bool,
        earlier: Run | None = None,
    ) -> None:
        self.callbacks, self.started = callbacks, time.monotonic()
        self.trackers = Trackers(recipe.report_to)
        self.learner = learner = Learner(recipe, progress=progress)
        self.recipe = learner.recipe
        if earlier:
            split_and_grade_as(earlier, learner)
        if join()[1] > 1:
            objectives = [learner.objective, learner.sft_objective]
            learner.sampler = learner.process_group = ProcessGroup(learner.sampler, objectives)
        # Each of these is made on first use, which is when it can be refused.
        _ = learner.objective, learner.collector, learner.selector, learner.evaluator
        self.best, self.interrupts, self.warned = Best(), Interrupts(), set[str]()
        self.samples, self.saved_step = 0, 0
        self.idle: list[dict[str, Any]] = []  # the last steps' metrics, while none teaches
        self.between_steps = True  # only then is there a state to save

    def run(
        self, folder: Path | None, resume: bool = False, accept_changed_code: bool = False
    ) -> Run:
        learner, code = self.learner, user_code(self.learner)
        trained = sum(w.numel() for g in learner.optimizer.param_groups for w in g["params"])
        info = describe(learner, trained) | {"code": hashes_of(code)}
        info |= {"advantage": learner.objective.describe_advantage(), "notices": learner.notices}
        info |= optional(learner.selector, "describe")
        if not folder or not (folder / layout.INFO).exists():
            if resume:
                log.warning("There is nothing to resume in %s, so the run starts afresh.", folder)
            info |= optional(learner.selector, "preflight")
        folder = folder or default_folder(_folder_name(self.recipe))
        with open_writer(folder, resume) as self.writer, closing(self.trackers):
            if (folder / layout.INFO).exists():
                old = load_run(folder)
                info = resumed(old, info, learner, accept_changed_code)
                self._restore()
                if info["status"] == "finished" and self._done() and old.steps == learner.steps:
                    return old
            self.writer.info = info
            error = None
            try:
                self.writer.begin(learner, code, learner.steps)
                self.trackers.start(self.writer)
                self._train()
            except BaseException as caught:  # whatever it is, what there is gets saved first
                error = caught
            with self.interrupts.deferred():
                self._stop(error)
        run = load_run(folder)
        for warning in run.warnings:
            if warning not in learner.notices:  # those were said at the start
                log.warning("%s", warning)
        return run

    def _train(self) -> None:
        learner, recipe = self.learner, self.recipe
        began, seconds = time.monotonic(), []
        record_start(
            Setup(recipe, learner.task) if learner.steps else learner, self.writer, learner.progress
        )
        scoring = time.monotonic() - began
        hidden = not learner.progress
        bar = tqdm(total=recipe.steps, initial=learner.steps, desc=recipe.name, disable=hidden)
        with bar, self.interrupts.deferred():
            while not self._done() and not self.interrupts.received:
                metrics = self._step()
                shown = "loss" if metrics["reward"] is None else "reward"
                bar.set_postfix({shown: metrics[shown]}, refresh=False)
                bar.update()
                seconds.append(metrics["seconds"])
                if len(seconds) == FIRST_STEPS and learner.progress:
                    self._say_how_long(fmean(seconds[1:]), scoring)  # the first step warms up
                for callback in self.callbacks:
                    callback(metrics)
                if learner.steps % recipe.checkpoint_every == 0 or self._done():
                    self._save_checkpoint()
        if self.interrupts.received:
            raise KeyboardInterrupt
        ends_early = self._is_stuck() and learner.steps < recipe.steps
        self.writer.update(stopped_early=nothing_to_learn(self.idle) if ends_early else "")
        record_end(learner, self.writer, self.best)

    def _say_how_long(self, step: float, scoring: float) -> None:
        """`scoring` is what the test split took. The validation split takes its share of that."""
        task, every = self.learner.task, self.recipe.eval_every
        steps = self.recipe.steps - self.learner.steps
        if budget := self.recipe.max_samples:
            steps = min(steps, (budget - self.samples) * self.learner.steps // max(1, self.samples))
        validations = steps // every * len(task.validation) / len(task.test) if every else 0
        if (seconds := steps * step + (1 + validations) * scoring) > 120:
            log.warning(
                "At %.3g s a step, this run needs about %.0f more minutes, with its scoring. "
                "An interrupt saves it, and it can be resumed.",
                step,
                seconds / 60,
            )

    def _is_stuck(self) -> bool:
        return len(self.idle) == self.recipe.patience

    def _done(self) -> bool:
        if self._is_stuck():
            return True
        budget = self.recipe.max_samples
        return self.learner.steps >= self.recipe.steps or bool(budget and self.samples >= budget)

    def _step(self) -> dict[str, Any]:
        learner, every = self.learner, self.recipe.eval_every
        plugs = [learner.selector, learner.collector, learner.on_policy]
        positions = deepcopy([optional(plug, "state_dict") for plug in plugs])
        version, self.between_steps = learner.policy.version, False
        try:
            groups, batch, metrics = learner.step()
        except BaseException:
            if learner.policy.version == version:  # no weight has moved, so the step can be undone
                for plug, position in zip(plugs, positions, strict=True):
                    optional(plug, "load_state_dict", position)
                self.between_steps = True
            raise
        has_no_advantage = learner.method.uses_advantage and not batch.advantages.any()
        is_idle = has_no_advantage or not metrics["grad_norm"]  # a KL penalty teaches nothing new
        self.idle = [*self.idle, metrics] if is_idle and self.recipe.patience else []
        if every and learner.steps % every == 0 and learner.task.validation:
            metrics["validation_accuracy"] = learner.evaluate("validation")
            self.best.observe(learner.steps, metrics["validation_accuracy"], learner.policy)
        tables = optional(learner.selector, "tables") | optional(learner.collector, "tables")
        self.writer.step(metrics, groups, batch, tables)
        self.samples, self.between_steps = self.samples + metrics["samples"], True
        self.trackers.log(metrics)
        for kind, warning in step_warnings(metrics, groups).items():
            if kind not in self.warned:
                self.warned.add(kind)
                log.warning("%s", warning)
        return metrics

    def _save_checkpoint(self) -> None:
        learner = self.learner
        state = {"step": learner.steps, "samples": self.samples, "seconds": self._seconds()}
        trained = {
            "loop": learner.state_dict(),
            "best": vars(self.best),
            "drawn": learner.on_policy.drawn,
        }
        save_checkpoint(self.writer.folder / layout.CHECKPOINT, state | trained)
        self.saved_step = learner.steps
        # A value that changes during the run, such as a counter, is the function's state.
        now, then = hashes_of(user_code(learner)), self.writer.info["code"]
        self.writer.update(code={path: then[path] for path in then if now.get(path) == then[path]})

    def _restore(self) -> None:
        if not (path := self.writer.folder / layout.CHECKPOINT).exists():
            return
        state, method = load_checkpoint(path), self.learner.method
        self.learner.on_policy.drawn = state["drawn"]
        self.learner.load_state_dict(state["loop"])
        self.learner.steps = self.saved_step = state["step"]
        self.samples, self.best = state["samples"], Best(**state["best"])
        self.started -= state["seconds"]
        for name in ("selector", "collector"):
            if getattr(method, name) and not state["loop"][name]:
                log.warning("The %s has no state_dict(), so whatever it remembered is lost.", name)

    def _seconds(self) -> float:
        return time.monotonic() - self.started

    def _stop(self, error: BaseException | None) -> None:
        """Save what there is. After an interrupt or an error, say how to go on."""
        learner, folder = self.learner, self.writer.folder
        try:
            if self.between_steps and (error or learner.steps != self.saved_step):
                self._save_checkpoint()
            if not error or self.saved_step:
                learner.policy.export(folder)
                self.best.export(folder, learner.policy, learner.steps)
                self.writer.update(model_is_current=True)
                write_model_cards(folder, self.writer.info, learner.steps, self.best.step)
            if not error:
                self.writer.update(status="finished", seconds=self._seconds())
                return
        except Exception as failure:
            error = error if isinstance(error, Exception) else failure
        interrupted = isinstance(error, KeyboardInterrupt)
        cannot_write = isinstance(error, OSError | SafetensorError)
        with suppress(OSError):
            self.writer.update(
                status="interrupted" if interrupted else "failed",
                may_be_mended=isinstance(error, Exception) and not cannot_write,
                seconds=self._seconds(),
            )
        advice = how_to_go_on(self.saved_step, "steps", folder)
        if cannot_write:
            raise UserError(f"A file could not be written ({one_line(error)}). {advice}") from error
        if isinstance(error, UserError):
            raise UserError(f"{str(error).rstrip('.')}. {advice}") from error
        log.warning("%s %s", "Interrupted." if interrupted else "Stopped by an error.", advice)
        if error and not interrupted:
            raise error


def record_start(untrained: Setup, writer: Writer, progress: bool) -> None:
    recipe = untrained.recipe
    if writer.info["heldout_before"] is None:
        _record(untrained, writer, "before", progress)
    if recipe.baseline_instruction and writer.info.get("heldout_prompt_only") is None:
        policy = untrained.policy  # the same weights, asked differently
        asked = replace(policy, chat=replace(policy.chat, instruction=recipe.baseline_instruction))
        _record(Setup(recipe, untrained.task, asked), writer, "prompt_only", progress)


def record_end(learner: Learner, writer: Writer, best: Best) -> None:
    recipe, every = learner.recipe, learner.recipe.eval_every
    if best.weights and (not every or learner.steps % every):
        # This stays out of the metrics and the checkpoint, so that going on later changes nothing.
        accuracy = learner.evaluate("validation")
        best.observe(learner.steps, accuracy, learner.policy)
        writer.update(validation_at_end=accuracy)
    for name, settings in learner.environment.controls.items():
        control = Setup(recipe.changed(**settings), learner.task, learner.policy)
        control.sampler = learner.sampler
        _record(control, writer, name, learner.progress)
    _record(learner, writer, "after", learner.progress)
    if learner.steps and not learner.policy.version:
        lack = learner.objective.needed_to_learn
        log.warning("No weight changed: no step had samples with %s.", lack)


def _record(setup: Setup, writer: Writer, name: str, progress: bool) -> None:
    result = setup.measure(setup.task.test, f"held-out ({name})" if progress else "")
    if result.rollouts and result.statuses[Status.infra_error] == len(result.rollouts):
        raise UserError(f"The evaluator never worked: {result.rollouts[0].verdict.evidence}")
    if name in ("before", "after"):
        figures = optional(setup.environment, "heldout_figures", setup, result)
        suffix = "_before" if name == "before" else ""
        writer.update(**{f"heldout_{figure}{suffix}": value for figure, value in figures.items()})
    writer.evaluation(name, result)
    is_control = name in setup.environment.controls
    cut_off = sum(rollout.truncated for rollout in result.rollouts)
    if cut_off > 0.9 * len(result.rollouts) and not is_control and not _has_room(setup):
        limits = (
            "max_completion_length or max_turns" if setup.has_tools else "max_completion_length"
        )
        log.warning("Nearly all held-out replies were cut off. Raise %s.", limits)


def _has_room(setup: Setup) -> bool:
    """If every exact answer fits, a reply that is cut off is wrong already."""
    if setup.checks[1] not in ("exact", "command"):
        return False
    written = (setup.policy.chat.written(p, p.answer) for p in setup.task.test)
    return all(len(r.response_ids) <= setup.recipe.max_completion_length for r in written)
