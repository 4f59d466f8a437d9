import pytest
import torch

import rlworkbench as rw
from rlworkbench.core.records import Group, Problem, Reward, Rollout
from rlworkbench.grpo.objective import PolicyGradient
from rlworkbench.policy import vllm_sampler
from rlworkbench.policy.memory import size_of
from rlworkbench.policy.sampler import TransformersSampler
from rlworkbench.policy.scoring import token_logprobs
from rlworkbench.recipe import Recipe
from rlworkbench.training.methods import METHODS


@pytest.mark.parametrize(
    "recipe", ["grpo-gsm8k", "adakp-gsm8k", "sft-gsm8k", "agent-debugging", "sdpo-code"]
)
def test_the_gpu_recipes_fit_every_preset(recipe):
    assert all(rw.estimate_memory(recipe, preset=p).fits for p in ("16GB", "24gb", "80gb"))


def test_an_estimate_counts_the_weights_and_says_what_does_not_fit(rlwb):
    assert size_of("Qwen/Qwen3-4B").parameters == 4_022_468_096  # as its model card has it
    large = ["--model", "Qwen/Qwen2.5-7B-Instruct"]
    status, found, _ = rlwb("memory", "sdpo-code", *large, "--preset", "16gb", "--json")
    assert (status, found["fits"]) == (1, False)
    assert found["parts"]["weights and optimiser"] > 2 * 7.6e9 / 2**30
    assert rlwb("memory", "sdpo-code", "--preset", "80gb")[0] == 0


def test_a_run_with_a_preset_starts_with_its_estimate(rlwb):
    status, _, said = rlwb(
        "train", "grpo-market", "--steps", 0, "--set", "preset=24gb", "--set", "eval_problems=1"
    )
    assert status == 0 and "Memory estimate" in said


@pytest.mark.parametrize(
    ("owner", "method", "setting"),
    [
        (PolicyGradient, "loss", "micro_batch_tokens"),
        (TransformersSampler, "_rollouts", "generation_batch_size"),
    ],
)
def test_out_of_memory_names_a_setting_and_the_run_resumes(
    quick, tmp_path, monkeypatch, owner, method, setting
):
    def fail_from_step_3(metrics):
        if metrics["step"] == 3:
            monkeypatch.setattr(owner, method, lambda *_: torch.empty(2**60, dtype=torch.uint8))

    how = {"out": tmp_path / "run", "progress": False}
    with pytest.raises(rw.UserError, match=f"Out of memory.*Lower {setting}"):
        rw.train(quick, callbacks=[fail_from_step_3], **how)
    monkeypatch.undo()
    seen = []
    run = rw.train(quick, resume=True, callbacks=[seen.append], **how, **{setting: 64})
    assert run.status == "finished" and [metrics["step"] for metrics in seen] == [4]


def test_without_vllm_the_built_in_sampler_trains_and_says_so(quick, finished, monkeypatch, caplog):
    monkeypatch.delenv(vllm_sampler.PYTHON, raising=False)
    monkeypatch.setattr(vllm_sampler, "find_spec", lambda _: None)
    run = rw.train(quick, sampler="vllm", progress=False)
    assert (
        caplog.text.count("The built-in sampler is in use") == 1
        and run.info["sampler"] == "builtin"
    )
    assert run.metrics["reward"].tolist() == finished.metrics["reward"].tolist()


def test_an_engine_that_cannot_start_gives_its_reason(quick, monkeypatch):
    monkeypatch.setenv(vllm_sampler.PYTHON, "no-such-python")
    with pytest.raises(rw.UserError, match=r"vLLM failed.*no-such-python.*sampler=builtin"):
        rw.train(quick, sampler="vllm", progress=False)
    rw.close_engine()


def test_another_samplers_tokens_get_truncated_importance_weights(policy):
    with torch.no_grad():
        own = token_logprobs(policy, [Rollout((5,), (6, 7, 8), (), ())])[0]
    theirs = tuple((own - torch.tensor([0.5, 1.0, 5.0]).log()).tolist())
    rollouts = (Rollout((5,), (6, 7, 8), theirs, (1, 1, 1), reward=Reward(r)) for r in (0.0, 1.0))
    objective = PolicyGradient(policy, METHODS["rloo"], Recipe(max_completion_length=3), 100)
    objective.importance_cap = 2.0
    batch = objective.prepare([Group(Problem("?", "1"), (*rollouts,))])
    assert (2 * batch.weights[0]).tolist() == pytest.approx([0.5, 1.0, 2.0], abs=1e-4)
    assert torch.allclose(batch.old_logprobs[0], own, atol=1e-5)  # so the gap is not clipped too
