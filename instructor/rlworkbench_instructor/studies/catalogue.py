"""The studies that ship."""

from dataclasses import replace
from typing import Any

from rlworkbench.core.errors import unknown
from rlworkbench.core.records import Message
from rlworkbench.course.lesson import SMALL_SDPO
from rlworkbench.experiments import hacks
from rlworkbench.experiments.hacks import coin_flip
from rlworkbench.sdpo.presets import PRESETS
from rlworkbench.sdpo.template import RepromptTemplate
from rlworkbench.training.recipe_files import load_recipe
from rlworkbench_instructor.studies.recording import Recorded
from rlworkbench_instructor.studies.searching import (
    ChoiceStudy,
    CritiqueStudy,
    HarmStudy,
    ProbeStudy,
    SearchStudy,
)
from rlworkbench_instructor.studies.training import (
    GateStudy,
    RankingStudy,
    RunStudy,
    SelectionStudy,
    Study,
)


def _one_at_a_time(*changes: tuple[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    arms = {}
    settings: dict[str, Any] = {}
    for name, change in changes:
        arms[name] = settings = settings | change
    return arms


_SHORT = {"learning_rate": 5e-4, "eval_every": 0, "eval_samples": 2}
_SDPO_METRICS = ("accuracy", "with_teacher", "teacher_accuracy", "validation_accuracy", "samples")
_AGENT_METRICS = ("accuracy", "invalid_calls", "needless_calls", "samples")
# The gate changes nothing in a run, so these skip it.
_HINTED = {"gate": "skip", "eval_every": 0, "eval_samples": 2}
_PAPER = {"withdraw_at": None}
_TUNING = {"gate": "skip", "steps": 100, "eval_every": 100, "eval_samples": 2}
_SELECTORS: dict[str, dict[str, Any]] = {
    "AdaKP": {},
    "random": {"hints": "random", "hint_share": 10 / 12},
    "all hints": {"hints": "all"},
    "no hints": {"hints": "none"},
    "CSS": {"hints": "css", "hint_samples": 32},
}
# The reply is begun for the model, so that its one token is the country.
_COUNTRIES = {
    **{"data": "countries", "train_problems": None, "eval_samples": 16, "gate": "skip"},
    **{"steps": 40, "prompts_per_step": 8, "num_generations": 16, "learning_rate": 1e-3},
    **{"max_completion_length": 1, "proxy_tokens": 1, "proxy_samples": 1, "proxy_top": None},
    **{"hint_format": "block", "hint_share": 1 / 6, "hint_samples": 256, "withdraw_at": None},
}
_ONE_MESSAGE = {name: preset for name, preset in PRESETS.items() if not preset.is_conversation}
_TURNS = PRESETS["examples-as-turns"]
_EXAMPLES = Message("user", "{feedback}")
_SHAPES = {
    **{name: PRESETS[name] for name in ("examples-as-turns", "default", "bare", "question-last")},
    **{name: PRESETS[name] for name in ("system-help", "retry-dialogue")},
    "told the answer": RepromptTemplate("{prompt}\n\nThe correct reply is {column.answer}"),
    "turns, then an instruction": replace(
        _TURNS,
        reprompt_template=(
            _EXAMPLES,
            Message("user", "{prompt}\n\nNow solve the original question correctly."),
        ),
    ),
    "turns, then the answer as a turn": replace(
        _TURNS,
        reprompt_template=(
            _EXAMPLES,
            Message("user", "{prompt}"),
            Message("assistant", "{column.answer}"),
            Message("user", "{prompt}"),
        ),
    ),
    "turns, then the failed attempt": replace(
        _TURNS,
        reprompt_template=(
            _EXAMPLES,
            Message("user", "{prompt}"),
            Message("assistant", "{response}"),
            Message("user", "That is wrong. {prompt}"),
        ),
    ),
}
_FOR_ERRORS = ("worked-errors", "retry-dialogue", "default")
_SMOLLM3 = "HuggingFaceTB/SmolLM3-3B"
_FEW_CASES = {"cases": 5, "full_cases": 0}
FLAWED_POLICIES = {"A": (0, 0, 0, 0, 0, 6, 0, 0.1, 0, 0), "B": (0, 0, 0, 0, 0, 3, 0, 1, 0, 0.1)}
STUDIES: dict[str, Recorded] = {
    study.name: study
    for study in (
        Study(
            "market",
            "grpo-market",
            {"GRPO": {}, "coin-flip reward": {"reward": coin_flip, "steps": 100}},
        ),
        Study(
            "dapo",
            "grpo-market",
            _one_at_a_time(
                ("GRPO with KL", {"beta": 0.04}),
                ("no KL", {"beta": 0.0}),
                ("+ clip-higher", {"epsilon_high": 0.28}),
                ("+ token-level loss", {"loss_type": "dapo"}),
                ("+ dynamic sampling", {"dynamic_sampling": True}),
                ("+ overlong handling", {"method": "dapo"}),
            ),
            # With one update for each batch, nothing would be clipped.
            _SHORT | {"steps": 150, "max_samples": 40 * 256, "num_iterations": 2},
        ),
        Study(
            "methods",
            "grpo-market",
            {
                "GRPO": {},
                "Dr. GRPO": {"method": "dr_grpo"},
                "RLOO": {"method": "rloo"},
                "PPO": {"method": "ppo"},
            },
            _SHORT | {"steps": 50},
        ),
        Study(
            "relatives",
            "grpo-market",
            {name: {"method": name.lower()} for name in ("GRPO", "GSPO", "CISPO", "MaxRL")},
            _SHORT | {"steps": 40, "num_iterations": 4},
        ),
        RankingStudy("templates", "sdpo-arithmetic", 64, _ONE_MESSAGE),
        Study(
            "sdpo",
            "sdpo-hard",
            {
                "SDPO": {},
                "GRPO": {"method": "grpo", "learning_rate": load_recipe("grpo-hard").learning_rate},
                "SDPO, wrong feedback": {"feedback": "wrong"},
                "SDPO, no feedback": {"feedback": "none"},
            },
            {"eval_every": 10},
            metrics=_SDPO_METRICS,
        ),
        Study(
            "grpo-catch-up",
            "grpo-hard",
            {f"GRPO at {rate:g}": {"learning_rate": rate} for rate in (2.5e-4, 5e-4, 1e-3)},
            {"steps": 800, "eval_every": 25, "eval_samples": 1},
            seeds=(0, 1, 2),
            metrics=("validation_accuracy", "samples"),
        ),
        Study(
            "levels",  # all three follow the reverse KL
            "sdpo-hard",
            {
                "logit level": {"distillation_alpha": 1.0},
                "token level": {"distillation_mode": "sampled_token"},
                "sequence level": {"distillation_mode": "sequence"},
            },
            SMALL_SDPO | {"steps": 150, "teacher_eval_every": 0},
            seeds=(0, 1, 2),
            metrics=("accuracy", "entropy"),
        ),
        Study(
            "teachers",
            "sdpo-hard",
            {
                "EMA": {"steps": 600},
                "live": {"teacher_model_kind": "live"},
                "frozen": {"teacher_model_kind": "frozen"},
                "trust region": {"teacher_model_kind": "trust_region"},
            },
            SMALL_SDPO | {"steps": 150, "eval_every": 15, "teacher_eval_every": 15},
            seeds=(0, 1, 2),
            metrics=("entropy", "teacher_accuracy", "validation_accuracy"),
        ),
        Study(
            "selectors",
            "adakp-hard",
            {
                "no hints": _PAPER | {"hints": "none"},
                "AdaKP": _PAPER,
                "random": _PAPER | {"hints": "random"},
                "AdaKP, one hint": _PAPER | {"hint_share": 0.2},
                "AdaKP + withdrawal": {},
                "random + withdrawal": {"hints": "random"},
            },
            _HINTED,
            metrics=("accuracy", "flat_groups", "hints_shown"),
        ),
        Study(
            "hint-speed",
            "adakp-hard",
            {
                "adakp-hard": {"steps": 70},
                "grpo-hard": {"steps": 150, "hints": "none", "train_problems": None},
            },
            _HINTED | {"eval_every": 5},
            metrics=("validation_accuracy", "samples"),
        ),
        Study(
            "hacks",
            "hack-market",
            {
                "show your work": {"reward": hacks.show_your_work},
                "repaired: checked work": {"reward": hacks.checked_work},
                "+ more objectives": {"reward": hacks.with_more_objectives},
                "+ KL 0.04": {"reward": hacks.show_your_work, "beta": 0.04},
                "+ KL 0.5": {"reward": hacks.show_your_work, "beta": 0.5},
                "+ length penalty": {"reward": hacks.with_length_penalty},
                "+ repetition penalty": {"reward": hacks.with_repetition_penalty},
                "temperature 2": {"reward": hacks.show_your_work, "temperature": 2.0},
                "temperature 1": {"reward": hacks.show_your_work, "temperature": 1.0},
                "happy customer": {"reward": hacks.happy_customer},
                "repaired: honest bill": {"reward": hacks.honest_bill},
                "happy customer + KL 0.5": {"reward": hacks.happy_customer, "beta": 0.5},
            },
            {"steps": 48, "eval_every": 8},
            metrics=("reward", "validation_accuracy"),
        ),
        Study(
            "agent",
            "agent-market",
            {"seven rewards": {}, "outcome only": {"reward": "binary"}},
            {"eval_every": 0},
            metrics=_AGENT_METRICS,
        ),
        Study(
            "curriculum",
            "agent-curriculum",
            {"curriculum": {}, "last stage only": {"curriculum": False, "data": "errands-open"}},
            metrics=(*_AGENT_METRICS, "stage", "gate_samples"),
        ),
        Study(
            "hierarchy",
            "agent-curriculum",
            {"flat": {}, "planner and executor": {"planner": True}},
            {"curriculum": False, "data": "errands-open", "sft_steps": 5, "steps": 35},
            metrics=_AGENT_METRICS,
        ),
        Study(
            "clue-shares",
            "adakp-clues",
            {
                f"{name}, {count} of 12": _SELECTORS[name] | {"hint_share": count / 12}
                for name in ("AdaKP", "random")
                for count in (2, 3, 6, 8, 10)
            },
            _TUNING | {"learning_rate": 7e-4},
            seeds=(100, 101),
            metrics=("validation_accuracy",),
        ),
        Study(
            "clue-rates",
            "adakp-clues",
            {
                f"{name} at {rate:g}": selector | {"learning_rate": rate}
                for name, selector in _SELECTORS.items()
                for rate in (5e-4, 7e-4, 1e-3)
            },
            _TUNING,
            seeds=(100, 101),
            metrics=("validation_accuracy",),
        ),
        Study(
            "clue-selectors",  # each at its best share and rate, by the two studies above
            "adakp-clues",
            {name: selector | {"learning_rate": 1e-3} for name, selector in _SELECTORS.items()}
            | {"AdaKP": {}, "random, 3 of 12": {"hints": "random", "learning_rate": 7e-4}},
            _HINTED,
            seeds=(5, 6, 7, 8, 9),  # 0 to 4 were seen while the recipe's length was chosen
            metrics=("accuracy", "flat_groups", "hints_shown"),
        ),
        Study(
            "mechanisms",
            "adakp-clues",
            {
                "AdaKP": {},
                "no smoothing": {"score_smoothing": 0.0},
                "no revival": {"revive_every": 0},
                "even schedule": {"rescore_power": 1.0},
                "live proxy": {"proxy_model": "live"},
                "no retirement": {"retire_after": 0},
                "no retirement, 2 hints": {"retire_after": 0, "hint_share": 2 / 12},
            },
            _HINTED | {"steps": 100},
            seeds=(0, 1, 2),
            metrics=("accuracy", "hints_shown"),
        ),
        Study(
            "hint-kinds",  # every arm shows two hints
            "adakp-clues",
            {
                f"{name}, {kind}, 3 of {pool}": {"hints": name.lower(), "data": data}
                | {"hint_share": 2 / pool}
                for data, kind, pool in (
                    ("market-clues", "narrow", 12),
                    ("market-4-clues", "narrow", 4),
                    ("market-prices", "tell", 12),
                    ("market-4-prices", "tell", 4),
                )
                for name in ("AdaKP", "random")
            },
            _HINTED | {"steps": 100, "learning_rate": 7e-4, "retire_after": 0, "rescorings": 1},
            seeds=(0, 1, 2),
            metrics=("hints_shown",),
        ),
        SearchStudy(
            "searches-maze",
            _SMOLLM3,
            {"environment": "Maze", "iterations": 15, "warmup": 1},
            seeds=tuple(range(12)),
        ),
        SearchStudy(
            "searches-cartpole",
            _SMOLLM3,
            {"environment": "CartPole-v1", "iterations": 8, "warmup": 10},
            seeds=tuple(range(5, 15)),  # 0 to 4 were seen under another wording
        ),
        HarmStudy(
            "harm-frozenlake",
            _SMOLLM3,
            {"environment": "FrozenLake-v1", "cases": 40, "steps_shown": 3, "fresh_episodes": 1000},
        ),
        ProbeStudy("salience-cartpole", {"environment": "CartPole-v1", "cases": 200}),
        ProbeStudy(
            "salience-frozenlake",
            {"environment": "FrozenLake-v1", "cases": 200, "fresh_episodes": 500},
        ),
        RankingStudy("templates-commands", "sdpo-commands", 24, _SHAPES),
        Study("sdpo-commands", "sdpo-commands", {"SDPO": {}}, {}, (0, 1, 2), _SDPO_METRICS),
        Study(
            "sdpo-commands-controls",
            "sdpo-commands",
            {
                "distillation alone": {"distillation_weight": 1.0},
                "default template": {"template": RepromptTemplate()},
                "wrong feedback": {"feedback": "wrong"},
                "GRPO": {"method": "grpo"},
                "SFT on the examples": {"method": "sft", "data": "commands-usage"},
            },
            {"teacher_eval_every": 0},
            seeds=(0,),
            metrics=("accuracy", "flat_groups", "samples"),
        ),
        RankingStudy(
            "templates-errors", "sdpo-errors", 16, {n: PRESETS[n] for n in _FOR_ERRORS}, samples=2
        ),
        Study(
            "sdpo-errors",
            "sdpo-errors",
            {
                "SDPO": {},
                "GRPO": {"method": "grpo"},
                "false errors (control)": {"feedback": "wrong"},
            },
            {"teacher_eval_every": 0},
            seeds=(0, 1, 2),  # the recipe was chosen on seed 100, by validation problems
            metrics=("accuracy", "flat_groups", "samples"),
        ),
        Study(
            "sdpo-errors-templates",
            "sdpo-errors",
            {name: {"template": PRESETS[name]} for name in _FOR_ERRORS[1:]},
            {"teacher_eval_every": 0},
            seeds=(0,),
            metrics=("accuracy", "samples"),
        ),
        GateStudy("gate-commands", "adakp-commands"),
        SelectionStudy("hints-as-turns", "adakp-commands", 16),
        SelectionStudy("hints-in-a-block", "adakp-commands", 6, {"hint_format": "block"}),
        Study(
            "adakp-commands",
            "adakp-commands",
            {
                "no hints": {"hints": "none"},
                "all hints": _PAPER | {"hints": "all"},
                "random": _PAPER | {"hints": "random"},
                "AdaKP": _PAPER,
                "AdaKP + withdrawal": {},
            },
            {"gate": "skip", "eval_problems": 48},
            seeds=(0,),
            metrics=("accuracy", "flat_groups", "hints_shown"),
        ),
        Study(
            "clues-smollm2",
            "adakp-commands",
            {
                "no hints": {"hints": "none"},
                "random": {"hints": "random"},
                "AdaKP": {},
                "AdaKP + withdrawal": {"withdraw_at": 0.125},
            },
            _COUNTRIES,
            seeds=(0, 1),
            metrics=("accuracy", "flat_groups", "hints_shown"),
        ),
        RunStudy("reasoning", "grpo-reasoning"),
        SelectionStudy("hints-by-region", "adakp-commands", 8, _COUNTRIES),
        ChoiceStudy("choice-smollm3", _SMOLLM3, {"full_cases": 4}),
        ChoiceStudy("choice-granite", "ibm-granite/granite-3.3-2b-instruct", _FEW_CASES),
        ChoiceStudy("choice-olmo", "allenai/OLMo-2-0425-1B-Instruct", _FEW_CASES),
        CritiqueStudy(
            "critiques",
            _SMOLLM3,
            {"environment": "CartPole-v1", "cases": 3, "temperature": 0, "retries": 0},
            FLAWED_POLICIES,
        ),
    )
}


def find_study(name: str) -> Recorded:
    if name not in STUDIES:
        raise unknown("study", name, STUDIES)
    return STUDIES[name]
