"""The built-in methods. Each is a `Method`, like one of your own."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from rlworkbench.core.errors import UserError, unknown
from rlworkbench.core.user_files import load, resolve
from rlworkbench.grpo.advantages import group_centred, leave_one_out, mean_normalised
from rlworkbench.grpo.losses import PerToken, Reported, cispo_loss, grpo_loss, gspo_loss
from rlworkbench.grpo.method import Method
from rlworkbench.grpo.ppo import PPO
from rlworkbench.grpo.supervised import RejectionSampling, Supervised
from rlworkbench.sdpo.losses import credit, token_level
from rlworkbench.sdpo.objective import SelfDistillation


def with_entropy_bonus(
    logp: PerToken,
    old_logp: PerToken,
    advantages: PerToken,
    entropy: PerToken,
    epsilon: float,
    epsilon_high: float,
    entropy_coef: float,
) -> Reported:
    """GRPO's loss, less a bonus for staying unsure (Williams and Peng 1991)."""
    losses, figures = grpo_loss(logp, old_logp, advantages, epsilon, epsilon_high)
    return losses - entropy_coef * entropy, figures | {"exact_entropy": entropy}


def towards_a_teacher(logp: PerToken, teacher_logp: PerToken) -> Reported:
    """The reverse KL to another model, on the student's own samples (Agarwal et al. 2024)."""
    return token_level(logp, teacher_logp), {"credit": credit(logp, teacher_logp)}


METHODS = {
    method.name: method
    for method in (
        Method("grpo"),
        Method("dr_grpo", advantage=group_centred, loss_type="dr_grpo", beta=0.0),
        Method(
            "dapo",
            loss_type="dapo",
            beta=0.0,
            epsilon_high=0.28,
            dynamic_sampling=True,
            mask_truncated_completions=True,
            overlong_buffer=0.2,
        ),
        Method("rloo", advantage=leave_one_out, loss_type="sum", beta=0.0),
        Method("gspo", token_loss=gspo_loss, epsilon=3e-4, epsilon_high=4e-4, beta=0.0),
        Method("cispo", token_loss=cispo_loss, loss_type="dapo", epsilon_high=5.0, beta=0.0),
        Method("maxrl", advantage=mean_normalised, loss_type="dapo", beta=0.0),
        Method("entropy_bonus", token_loss=with_entropy_bonus, beta=0.0),
        Method("distillation", token_loss=towards_a_teacher, loss_type="dapo", beta=0.0),
        Method("ppo", objective=PPO, loss_type="dapo", beta=0.0),
        Method("rejection", objective=RejectionSampling, loss_type="dapo", beta=0.0),
        Method("sdpo", objective=SelfDistillation, loss_type="dapo", beta=0.0),
        Method("sft", objective=Supervised, loss_type="dapo", beta=0.0),
    )
}


def find_method(spec: Any) -> Method:
    """From a built-in's name, `file.py:name`, or the value itself."""
    if isinstance(spec, Method):
        return spec
    if not isinstance(spec, str):
        raise UserError(f"A method is a name or an rw.Method(name, ...), not {spec!r:.60}.")
    if ".py" in spec:
        file = Path(spec.rpartition(":")[0]).expanduser().absolute()
        return _from_file(spec, file, file.read_bytes() if file.is_file() else b"")
    if resolve(spec) not in METHODS:
        raise unknown("method", spec, METHODS)
    return METHODS[spec]


@lru_cache(maxsize=8)
def _from_file(spec: str, *_its_place_and_text: object) -> Method:
    """So that the file is run again only when it changes."""
    return load(spec, lambda value: isinstance(value, Method), "method")
