"""`rlwb doctor`: what this machine can run, found by trying where that is quick."""

import os
import platform
from importlib.util import find_spec

import typer

from rlworkbench.cli.options import Json, emit
from rlworkbench.core.errors import one_line
from rlworkbench.course.launch import lessons


def doctor(as_json: Json = False) -> None:
    """Show what this machine can run. It uses no network."""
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
    checks: list[dict[str, object]] = []
    lines = []
    for name, test in (needed | optional).items():
        try:
            ok, detail = test()
        except Exception as error:  # a broken installation is what this command is for
            ok = False
            detail = one_line(error)
        checks.append({"name": name, "ok": ok, "detail": detail, "required": name in needed})
        lines.append(f"{'ok' if ok else '--'}  {name}: {detail}")
    emit(as_json, {"checks": checks}, *lines)
    raise typer.Exit(0 if all(check["ok"] for check in checks if check["required"]) else 1)


def _gigabytes() -> float:
    import psutil

    return float(psutil.virtual_memory().total) / 2**30


def _machine() -> tuple[bool, str]:
    from importlib.metadata import version

    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers"))
    python = platform.python_version()
    return True, f"{os.cpu_count()} cores, {_gigabytes():.0f} GB; Python {python}, {libraries}"


def _notebooks() -> tuple[bool, str]:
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
    estimate, explanation = explain_memory("grpo-gsm8k")
    size = f"{card.total_memory / 2**30:.0f} GB"
    return estimate.fits, f"{card.name}, {size}; {sampler}. For grpo-gsm8k: {explanation}"


def _gsm8k() -> tuple[bool, str]:
    from rlworkbench.tasks.gsm8k import local_folder

    if (folder := local_folder()) is None:
        return True, "downloads on first use; for a local copy, set RLWB_GSM8K_DIR"
    is_there = (folder / "train.jsonl").exists()
    return is_there, f"{folder}" + ("" if is_there else " has no train.jsonl")


def _sandbox() -> tuple[bool, str]:
    from rlworkbench.core.sandbox.programs import NoSandbox, require_sandbox

    try:
        sandbox = require_sandbox()
    except NoSandbox as refusal:
        return False, f"code from a model or a student is refused. {refusal}"
    if sandbox is None:
        return False, "RLWB_SANDBOX=plain, so other people's code can reach your files"
    return True, f"code from a model or a student runs inside {sandbox.__name__}"
