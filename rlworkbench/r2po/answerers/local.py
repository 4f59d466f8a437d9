"""A transformers model in this process. It gives its reasons freely, and then a valid list."""

from collections.abc import Sequence

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Problem
from rlworkbench.policy.constrained import Constrained
from rlworkbench.policy.model import load_policy
from rlworkbench.r2po.prompts import MARKER, Request
from rlworkbench.r2po.replies import Reply
from rlworkbench.r2po.settings import Asking
from rlworkbench.r2po.worlds.policies import Space

_ALPHABET = "0123456789-., []"


def list_pattern(space: Space) -> str:
    """Exactly the valid lists. The bracket is not forced, since "[-" may be one token."""
    top = int(space.high)
    number = f"[0-{top}]" if space.whole else rf"-?(?:[0-{top - 1}]\.[0-9]|{top}\.0)"
    return rf" \[(?:{number}, ){{{space.count - 1}}}{number}\]"


class Local:
    def __init__(self, model: str, how: Asking) -> None:
        self.name, self.how = model, how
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
            self.how.temperature,
            free_tokens=self.how.reason_tokens,
            marker=MARKER,
            pattern=list_pattern(space),
        )
        return [*map(Reply, texts)]
