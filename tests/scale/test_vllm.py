"""A real engine: `make test-vllm`. Tests that can share one stand together."""

import subprocess
import sys
from dataclasses import replace

import nbformat
import psutil
import pytest
import torch

import rlworkbench as rw
from rlworkbench.adakp.proxy import uncertainty
from rlworkbench.core.records import Rollout, Sampling
from rlworkbench.policy.hardware import choose_device
from rlworkbench.policy.model import Reference
from rlworkbench.policy.sampler import TransformersSampler
from rlworkbench.policy.scoring import Predictions, entropy, scored
from rlworkbench.policy.vllm_sampler import VllmSampler, why_unavailable
from rlworkbench.tasks import market

pytestmark = [pytest.mark.vllm, pytest.mark.slow]
ON_VLLM = {"sampler": "vllm", "device": "auto", "dtype": "float32", "progress": False}
TOLERANCE = {"float32": 1e-3, "bfloat16": 0.1}


@pytest.fixture(autouse=True)
def _needs_an_engine(lacking):
    if reason := why_unavailable(choose_device("auto").type):
        lacking("vllm", reason)


def prompts_for(policy):
    return [policy.chat.encode(problem) for problem in market.baskets()[0][:16]]


def gap(policy, rollouts, temperature=1.0):
    """The mean distance between the engine's log-probabilities and the trainer's."""
    own = torch.cat([row.cpu() for row in scored(policy, rollouts, 4096, temperature)])
    return float((own - torch.tensor([p for r in rollouts for p in r.logprobs])).abs().mean())


def entropy_gap(policy, top):
    """Between the proxy's entropy from the engine's top L, and from the trainer's, on one text."""
    prompts, gaps = prompts_for(policy), []
    for prompt, seen in zip(
        prompts, VllmSampler(policy).sample_with_top(prompts, Sampling(12), 0, top), strict=True
    ):
        with torch.no_grad():
            read = Predictions.in_chunks_of(None, policy, [Rollout(prompt, seen.ids, (), ())], 1.0)
        rows, size = read.rows[read.place[0]].cpu(), policy.config.vocab_size
        assert seen.top.shape == (len(seen.ids), top)
        theirs, ours = (
            uncertainty(g, size) for g in (seen, replace(seen, top=rows.topk(top).values))
        )
        assert theirs.entropy - 0.05 < entropy(rows).mean() < theirs.entropy + theirs.bound + 0.05
        gaps.append(abs(theirs.entropy - ours.entropy))
    return sum(gaps) / len(gaps)


@torch.no_grad()
def large_update(policy):
    for weight in policy.trainable().values():
        weight += (0.15 if policy.adapter else 0.02) * torch.randn_like(weight)
    policy.version += 1


def check_fresh_and_frozen(policy, tolerance):
    sampler, prompts, frozen = VllmSampler(policy), prompts_for(policy), Reference(policy)
    for _ in range(3):
        rollouts = sampler.sample(prompts, Sampling(20, 0.6), 0)
        found = gap(policy, rollouts, 0.6), entropy_gap(policy, 50), entropy_gap(policy, 2)
        print(f"version {policy.version}: gaps {found}")
        assert max(found) < tolerance
        large_update(policy)
        assert gap(policy, rollouts, 0.6) > max(
            0.01, 3 * found[0]
        )  # so stale weights would be seen
    with frozen.active() as initial:
        rollouts = VllmSampler(initial).sample(prompts, Sampling(20), 0)
        assert gap(initial, rollouts) < tolerance
    assert gap(policy, rollouts) > max(0.01, tolerance)
    assert gap(policy, sampler.sample(prompts, Sampling(20), 0)) < tolerance


def test_full_fine_tuning_reaches_the_engine_and_a_frozen_model_stays_frozen():
    check_fresh_and_frozen(rw.load_policy(dtype="float32"), TOLERANCE["float32"])


def test_a_group_is_varied_seeded_and_stops_as_the_built_in_samplers_does():
    policy = rw.load_policy(dtype="float32")
    prompts = [policy.chat.encode(market.basket("tea", "jam"))] * 256
    first, again = (VllmSampler(policy).sample(prompts, Sampling(24), 1) for _ in range(2))
    assert [r.text for r in first] == [r.text for r in again] and len({r.text for r in first}) > 3
    seeds = [*range(16)] * 2  # one for each prompt
    paired = [r.text for r in VllmSampler(policy).sample(prompts[:32], Sampling(24), seeds)]
    assert paired[:16] == paired[16:] and len(set(paired)) > 1
    built_in = TransformersSampler(policy).sample(prompts, Sampling(24), 1)
    right = [
        sum(r.text == market.basket("tea", "jam").solution for r in rs) for rs in (first, built_in)
    ]
    assert right[0] == pytest.approx(right[1], abs=45)
    assert all(r.truncated for r in VllmSampler(policy).sample(prompts[:4], Sampling(3), 1))


def test_the_pocket_model_learns_and_runs_share_one_engine():
    def engines():
        return {
            p.pid
            for p in psutil.Process().children(recursive=True)
            if "vllm" in str(p.cmdline()).lower()
        }

    small = {"data": "market-staples", "steps": 20, "prompts_per_step": 8, "learning_rate": 8e-4}
    run = rw.train("grpo-market", **small, eval_samples=1, eval_every=0, **ON_VLLM)
    print(run.summary(), run.metrics[["sampler_gap", "sampler_gap_max"]].max())
    assert run.info["sampler"] == "vllm" and run.heldout_after > run.heldout_before + 0.2
    assert 0 < run.metrics["sampler_gap"].max() < TOLERANCE["float32"]
    running, brief = engines(), {"steps": 3, "prompts_per_step": 4, "eval_problems": 4} | ON_VLLM
    hinted = rw.train("adakp-hard", train_problems=4, gate="skip", **brief)
    taught = rw.train("sdpo-hard", teacher_eval_every=1, **brief)
    assert len(hinted.hint_scores) and taught.metrics["teacher_accuracy"].notna().all()
    assert max(r.metrics["sampler_gap"].max() for r in (hinted, taught)) < TOLERANCE["float32"]
    assert running and engines() == running
    rw.close_engine()
    assert not psutil.wait_procs([psutil.Process(p) for p in running if psutil.pid_exists(p)], 10)[
        1
    ]


def test_lora_reaches_the_engine_and_frozen_scoring_has_the_adapter_off():
    dtype = "bfloat16" if torch.cuda.is_available() else "float32"  # as LoRA's GPU kernels need
    check_fresh_and_frozen(rw.load_policy(lora_rank=4, dtype=dtype), TOLERANCE[dtype])
    run = rw.train(
        "grpo-market", lora_rank=4, steps=3, eval_problems=2, **ON_VLLM | {"dtype": dtype}
    )
    assert run.metrics["sampler_gap"].max() < TOLERANCE[dtype]
    rw.close_engine()


def test_a_pretrained_model_agrees_too(smollm):
    check_fresh_and_frozen(rw.load_policy(smollm, dtype="float32"), TOLERANCE["float32"])
    rw.close_engine()


def test_the_engine_starts_inside_jupyter(tmp_path):
    source = f"""import rlworkbench as rw
run = rw.train("grpo-market", steps=1, eval_problems=2, **{ON_VLLM})
assert run.info["sampler"] == "vllm" and run.metrics["sampler_gap"][0] > 0"""
    cells = [nbformat.v4.new_code_cell(source) for _ in range(2)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "mine.ipynb")
    subprocess.run(
        [sys.executable, "-m", "rlworkbench", "run", "mine.ipynb"], cwd=tmp_path, check=True
    )
