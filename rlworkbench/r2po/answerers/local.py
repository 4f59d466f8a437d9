"""A transformers model in this process. It gives its reasons freely, and then a valid list."""

from collections.abc import Sequence

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Problem
from rlworkbench.policy import hardware, room
from rlworkbench.policy.constrained import Constrained
from rlworkbench.policy.memory import passing_bytes, size_of, smaller_models, text_config
from rlworkbench.policy.model import load_policy
from rlworkbench.policy.vllm_engine import close_engine
from rlworkbench.r2po.prompts import MARKER, Request
from rlworkbench.r2po.replies import Reply
from rlworkbench.r2po.settings import Asking
from rlworkbench.r2po.worlds.policies import Space

_ALPHABET = "0123456789-., []"
_CACHED = 12_288  # tokens allowed for the prompts of one call, which share their start


def list_pattern(space: Space) -> str:
    """Exactly the valid lists. The bracket is not forced, since "[-" may be one token."""
    top = int(space.high)
    number = f"[0-{top}]" if space.whole else rf"-?(?:[0-{top - 1}]\.[0-9]|{top}\.0)"
    return rf" \[(?:{number}, ){{{space.count - 1}}}{number}\]"


def estimate(model: str, machine: hardware.Machine, dtype: str = "auto") -> room.Estimate:
    config, width = text_config(model), machine.width(dtype)
    weights = width * size_of(model).parameters
    reading = _CACHED * hardware.cache_bytes(config, width) + 1024 * passing_bytes(config, width)
    return room.Estimate.on(machine, {"weights": weights, "sampling": reading}, 0, weights)


def largest_that_fits(model: str, machine: hardware.Machine, dtype: str = "auto") -> str | None:
    if estimate(model, machine, dtype).fits:
        return model
    return next((m for m in smaller_models(model) if estimate(m, machine, dtype).fits), None)


def _require_room(model: str, how: Asking) -> None:
    if hardware.machine(how.device).kind == "cpu":
        return
    close_engine()
    room.make_room()
    machine = hardware.machine(how.device, count_held=True)
    if (other := largest_that_fits(model, machine, how.dtype)) != model:
        anyway = f"the environment variable {room.UNCHECKED}=1"
        room.refuse(estimate(model, machine, how.dtype), {"llm": other} if other else None, anyway)


class Local:
    def __init__(self, model: str, how: Asking) -> None:
        self.name, self.how = model, how
        _require_room(model, how)
        options = {"enable_thinking": False}  # the reasons are too short to think in
        self.policy = load_policy(
            model, device=how.device, dtype=how.dtype, chat_template_kwargs=options, inference=True
        )
        self.decoder = Constrained(self.policy, _ALPHABET)

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        prompts = [self.policy.chat.encode(Problem(request.prompt, "")) for request in requests]
        space = requests[0].world.space
        needed = max(map(len, prompts)) + self.how.reason_tokens + 6 * space.count + 16
        if needed > self.policy.context_length:
            raise UserError(
                f"A call needs {needed:,} tokens, and {self.name} holds "
                f"{self.policy.context_length:,}. Lower history or steps_shown."
            )
        texts = self.decoder.complete(
            prompts,
            [request.seed for request in requests],
            1.0 if self.how.temperature is None else self.how.temperature,
            free_tokens=self.how.reason_tokens,
            marker=MARKER,
            pattern=list_pattern(space),
        )
        return [*map(Reply, texts)]
