"""A method is a value: a name, its functions, and its settings. What is left out is GRPO's."""

import inspect
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, ClassVar

from rlworkbench import topics
from rlworkbench.core.errors import UserError, require_known
from rlworkbench.core.user_functions import function_name
from rlworkbench.grpo.advantages import ESTIMATORS, group_normalised
from rlworkbench.grpo.losses import DENOMINATORS, PROPORTIONAL, grpo_loss
from rlworkbench.recipe import METHOD_SETTINGS, SDPO_SETTINGS, Recipe

# What a token loss may ask for. The tensors are [sample, token], and zero outside the mask.
ALWAYS_THERE = ("logp", "old_logp", "advantages", "mask")
TENSORS = (*ALWAYS_THERE, "reference_logp", "teacher_logp", "entropy", "rewards")
# With teacher="reprompt", it may also ask for these. The last two have a third axis: the choices.
WITH_A_REPROMPT = ("has_teacher", "teacher_entropy", "divergence", "topk_logp", "teacher_topk_logp")
SETTINGS = ("epsilon", "epsilon_high", "entropy_coef")
_LARGEST = dict.fromkeys([*SETTINGS, "beta"], math.inf) | dict.fromkeys(
    ["overlong_buffer", "gamma", "lam"], 1.0
)


@dataclass(frozen=True)
class Footprint:
    """What a method keeps in memory, for the planner to count."""

    trained: int = 1  # networks, each with its optimiser's state
    frozen: int = 0  # copies of the initial model, besides a KL term's reference
    averaged: int = 0  # copies of the trained weights
    rereads: bool = False  # whether a teacher reads each reply again, after a longer prompt
    blends: bool = False  # whether that teacher is two passes, whose logits are mixed


@dataclass(frozen=True)
class Method:
    """A way to learn: an advantage, a token loss, and any plugs. What is left out is GRPO's.

    docs/extending.md describes each field. `given` names those that its author set.
    """

    name: str
    advantage: Callable[..., Any] = group_normalised  # from rewards, by group and sample
    token_loss: Callable[..., Any] = grpo_loss
    _: KW_ONLY
    teacher: str | None = None  # "reprompt": the model itself, reading SDPO's reprompts
    selector: Callable[..., Any] | None = None  # each of these three makes a plug from the learner
    collector: Callable[..., Any] | None = None
    environment: Callable[..., Any] | None = None  # plays episodes, in place of single replies
    objective: Any = None  # a subclass of PolicyGradient, for what needs more than two functions
    configure: Callable[["Method", Recipe], "Method"] | None = None  # fits it to a recipe
    start: Callable[..., None] | None = None  # called with the learner, before its first step
    reads: tuple[str, ...] = ()  # the recipe's settings that only its plugs read
    from_solutions: bool = False  # it learns from written solutions, and samples nothing
    ignores_rewards: bool = False
    footprint: Footprint = Footprint()
    loss_type: str = "grpo"
    epsilon: float = 0.2
    epsilon_high: float | None = None  # None: the same as epsilon
    beta: float = 0.04
    entropy_coef: float = 0.01
    use_bias_correction_kl: bool = False
    dynamic_sampling: bool = False
    mask_truncated_completions: bool = False
    overlong_buffer: float = 0.0  # as a share of max_completion_length
    gamma: float = 1.0
    lam: float = 0.95
    given: ClassVar[frozenset[str]]

    def __new__(cls, *_: Any, **named: Any) -> "Method":
        method = super().__new__(cls)
        object.__setattr__(method, "given", frozenset(named))
        return method

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise UserError('A method starts with its name: Method("mine", advantage=...).')
        makers = (self.selector, self.collector, self.environment, self.configure, self.start)
        plugs = [plug for plug in makers if plug is not None]
        for function in (self.advantage, self.token_loss, *plugs):
            if not callable(function):
                raise UserError(f"The method {self.name} needs a function, not {function!r:.60}.")
        require_known("loss_type", [self.loss_type], DENOMINATORS)
        if self.teacher is not None:
            require_known("teacher", [str(self.teacher)], topics.TEACHERS)
        elif wanted := [name for name in self.needs if name in WITH_A_REPROMPT]:
            raise UserError(f'{self.name} asks for {wanted[0]}, which needs teacher="reprompt".')
        require_known("argument of a token loss", self.needs, self.offered)
        for name, parameter in inspect.signature(self.token_loss).parameters.items():
            has_default = parameter.default is not parameter.empty
            if name in SETTINGS and has_default and name not in self.given:
                object.__setattr__(self, name, parameter.default)  # so that the run records it
                object.__setattr__(self, "given", self.given | {name})
        for name, most in _LARGEST.items():
            value = self.upper_epsilon if name == "epsilon_high" else getattr(self, name)
            if not isinstance(value, int | float) or not 0 <= value <= most:
                raise UserError(f"{self.name} needs {name} from 0 to {most:g}, not {value!r}.")

    @property
    def offered(self) -> tuple[str, ...]:
        """What its token loss may ask for."""
        return TENSORS + SETTINGS + (WITH_A_REPROMPT + SDPO_SETTINGS if self.teacher else ())

    @cached_property
    def needs(self) -> tuple[str, ...]:
        """What the token loss asks for. A parameter of its own keeps its default."""
        names: list[str] = []
        for name, parameter in inspect.signature(self.token_loss).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                names += ALWAYS_THERE
            elif name in self.offered or parameter.default is parameter.empty:
                names.append(name)
        return tuple(names)

    @property
    def upper_epsilon(self) -> float:
        return self.epsilon if self.epsilon_high is None else self.epsilon_high

    @property
    def uses_advantage(self) -> bool:
        """Whether `advantage` is called. Some objectives work out their own."""
        has_its_own = self.objective and self.objective.advantage_name
        return "advantages" in self.needs and not has_its_own and not self.ignores_rewards

    @property
    def needs_teacher_model(self) -> bool:
        return "teacher_logp" in self.needs and not self.teacher

    @property
    def has_reference(self) -> bool:
        return bool(self.beta) or "reference_logp" in self.needs

    @property
    def skips_flat_groups(self) -> bool:
        """Only under a loss that is known to be 0 where the advantage is."""
        is_whole_loss = self.objective is None or self.objective.keeps_token_loss
        return is_whole_loss and self.token_loss in PROPORTIONAL and not self.has_reference

    @property
    def compares_samples(self) -> bool:
        """Of an advantage that is the user's own, this is not known."""
        return self.advantage in ESTIMATORS.values()

    @property
    def advantage_name(self) -> str:
        if self.objective and self.objective.advantage_name:
            return str(self.objective.advantage_name)
        names = {function: name for name, function in ESTIMATORS.items()}
        return names[self.advantage] if self.compares_samples else function_name(self.advantage)

    def to_dict(self) -> dict[str, Any]:
        """Its settings, and the names of its functions."""
        names = ("name", "token_loss", "selector", "collector", "objective", *METHOD_SETTINGS)
        values = {name: getattr(self, name) for name in names}
        plain = {name: function_name(v) if callable(v) else v for name, v in values.items()}
        return plain | {"advantage": self.advantage_name}
