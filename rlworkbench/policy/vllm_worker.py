"""The vLLM engine's process. It imports nothing of ours, so another environment can run it.

Every request names the engine, weights and adapter that it wants, so a restart loses nothing.
"""

import json
import os
import signal
import sys
from typing import Any


class Engine:
    """vLLM, started by the first request."""

    def __init__(self) -> None:
        self.llm: Any = None
        self.weights = ""  # the folder of those that are loaded
        self.adapter = 0  # the number of the last one used, or 0 for none

    def answer(self, request: dict[str, Any]) -> list[dict[str, Any]]:
        """One sample for each prompt of the request."""
        from vllm import SamplingParams
        from vllm.lora.request import LoRARequest

        number, path = request["adapter"] or (0, "")
        self._load(request["options"], request["weights"], number)
        # The engine caches adapters by name and id, so new weights get new ones.
        adapter = LoRARequest(f"policy-{number}", number, path) if number else None
        parameters = [SamplingParams(seed=seed, **request["sampling"]) for seed in request["seeds"]]
        prompts = [{"prompt_token_ids": ids} for ids in request["prompts"]]
        results = self.llm.generate(prompts, parameters, lora_request=adapter, use_tqdm=False)
        return [_plain(result.outputs[0], request["sampling"]["logprobs"]) for result in results]

    def _load(self, options: dict[str, Any], weights: str, adapter: int) -> None:
        from vllm import LLM

        if self.llm is None:
            # The model's path is in the key of vLLM's compile cache. A relative one never changes.
            os.chdir(os.path.dirname(weights))
            self.llm = LLM(os.path.basename(weights), **options)
        elif weights != self.weights:
            self.llm.collective_rpc("reload_weights", kwargs={"weights_path": weights})
        changed = self.weights and (weights, adapter) != (self.weights, self.adapter)
        if changed and not self.llm.reset_prefix_cache():
            raise RuntimeError("the prefix cache of the old weights could not be cleared")
        self.weights, self.adapter = weights, adapter


def _plain(output: Any, top: int) -> dict[str, Any]:
    """The sampled token comes back beside the `top` likeliest, even if it is not among them."""
    pairs = list(zip(output.token_ids, output.logprobs, strict=True))
    return {
        "ids": [token for token, _ in pairs],
        "logprobs": [row[token].logprob for token, row in pairs],
        "top": [sorted((e.logprob for e in row.values()), reverse=True)[:top] for _, row in pairs],
    }


def main() -> None:
    """Answer a line of JSON with a line of JSON, until the parent goes."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # vLLM and its children log to standard output
    engine = Engine()
    print("null", file=replies, flush=True)
    try:
        for line in sys.stdin:
            print(json.dumps(engine.answer(json.loads(line)[0])), file=replies, flush=True)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    os.killpg(0, signal.SIGKILL)  # its own group: the parent has gone, or the engine has failed


if __name__ == "__main__":
    main()
