"""What this machine can run, found by trying where that is quick."""

import os
import platform
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec

import psutil

from rlworkbench.core.errors import one_line


@dataclass(frozen=True)
class Finding:
    name: str
    ok: bool
    detail: str
    required: bool


def examine() -> list[Finding]:
    needed = {
        "machine": _machine,
        "notebooks": _notebooks,
        "verifier": _verifier,
        "pocket tier": _pocket,
    }
    optional = {
        "laptop tier": _laptop,
        "gpu tier": _gpu,
        "GSM8K": _gsm8k,
        "code isolation": _sandbox,
    }
    return [_attempt(name, test, name in needed) for name, test in (needed | optional).items()]


def _attempt(name: str, test: Callable[[], tuple[bool, str]], required: bool) -> Finding:
    try:
        return Finding(name, *test(), required)
    except Exception as error:  # a broken installation is what this command is for
        return Finding(name, False, one_line(error), required)


def _gigabytes() -> float:
    return float(psutil.virtual_memory().total) / 2**30


def _machine() -> tuple[bool, str]:
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers"))
    python = platform.python_version()
    return True, f"{os.cpu_count()} cores, {_gigabytes():.0f} GB; Python {python}, {libraries}"


def _notebooks() -> tuple[bool, str]:
    from rlworkbench.course.launch import lessons

    needed = ("jupyterlab", "ipykernel", "ipywidgets", "plotly", "papermill")
    if missing := [name for name in needed if not find_spec(name)]:
        return False, f"not installed: {', '.join(missing)}"
    return bool(lessons()), f"{len(lessons())} lessons; open them with `rlwb lab`"


def _verifier() -> tuple[bool, str]:
    from rlworkbench.rlvr.verifiers.answer import check_answer

    verdict = check_answer(r"\boxed{x+x}", "2x")
    return verdict.status == "correct", verdict.evidence


def _pocket() -> tuple[bool, str]:
    from rlworkbench.training.scoring import score_model

    score = score_model("pocket", "market", eval_problems=4, device="cpu")
    return score.answered > 0, f"the shipped model wrote: {score.rollouts[0].text}"


def _laptop() -> tuple[bool, str]:
    from huggingface_hub import try_to_load_from_cache

    from rlworkbench.training.recipe_files import load_recipe

    model = load_recipe("grpo-arithmetic").model
    cached = isinstance(try_to_load_from_cache(model, "model.safetensors"), str)
    if _gigabytes() < 7:
        return False, "needs 8 GB of memory"
    return True, f"{model} " + ("is downloaded" if cached else "downloads on first use (270 MB)")


def _gpu() -> tuple[bool, str]:
    import torch

    from rlworkbench.policy.hardware import available_devices
    from rlworkbench.policy.vllm_sampler import why_unavailable
    from rlworkbench.training.memory_planner import explain_memory

    if "cuda" not in (devices := available_devices()):
        trial = "; on this Mac's GPU the gpu tier runs short trials" if "mps" in devices else ""
        return False, f"no CUDA GPU; training can use: {', '.join(devices)}{trial}"
    card = torch.cuda.get_device_properties(0)
    sampler = why_unavailable("cuda") or "vLLM is installed"
    found, said = explain_memory("grpo-gsm8k")
    size = f"{card.total_memory / 2**30:.0f} GB"
    return found.fits, f"{card.name}, {size}; {sampler}. For grpo-gsm8k: {said}"


def _gsm8k() -> tuple[bool, str]:
    from rlworkbench.tasks.gsm8k import local_folder

    if (folder := local_folder()) is None:
        return True, "downloads on first use; for a local copy, set RLWB_GSM8K_DIR"
    found = (folder / "train.jsonl").exists()
    return found, f"{folder}" + ("" if found else " has no train.jsonl")


def _sandbox() -> tuple[bool, str]:
    from rlworkbench.core.sandbox.programs import NoSandbox, require_sandbox

    try:
        sandbox = require_sandbox()
    except NoSandbox as refusal:
        return False, f"code from a model or a student is refused. {refusal}"
    if sandbox is None:
        return False, "RLWB_SANDBOX=plain, so other people's code can reach your files"
    return True, f"code from a model or a student runs inside {sandbox.__name__}"
