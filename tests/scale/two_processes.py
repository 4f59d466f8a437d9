"""Run by torchrun for test_processes.py. The first process writes what it found."""

import json
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file

import rlworkbench as rw
from rlworkbench.training.process_group import join
from rlworkbench.training.session import Session

FOLDER, DEVICE, FIRST = Path(sys.argv[1]), sys.argv[2], join()[0] == 0
SMALL = {"prompts_per_step": 5, "eval_problems": 4, "eval_samples": 1, "eval_every": 0}
SMALL |= {"device": DEVICE, "dtype": "float32"}


def gradient_gap(**settings):
    """Between two processes and one, on the same batch, after some shared updates."""
    learner = Session(rw.load_recipe("grpo-market", **SMALL | settings), (), False).learner
    if not FIRST:
        return learner.process_group.serve()
    learner.step(), learner.step()
    batch = learner.objective.prepare(learner.collector.collect(learner.selector))
    weights = [p for group in learner.optimizer.param_groups for p in group["params"]]
    team, found = learner.process_group, []
    for learner.process_group in (team, None):
        loss = learner.backward(learner.objective, batch)["loss"]
        found.append((loss, torch.cat([p.grad.flatten() for p in weights])))
        learner.optimizer.zero_grad()
    team.dismiss(None)
    (shared_loss, shared), (loss, alone) = found
    return max(float((shared - alone).norm() / alone.norm()), abs(shared_loss - loss))


def paired_samples_that_differ():
    """Between two processes and one, when each prompt has its own seed."""
    learner = Session(rw.load_recipe("grpo-market", **SMALL), (), False).learner
    team = learner.process_group
    if not FIRST:
        return team.serve()
    prompts = [learner.policy.chat.encode(problem) for problem in learner.task.train[:6]]
    shared, alone = (
        [rollout.text for rollout in sampler.sample(prompts, learner.recipe.sampling, range(6))]
        for sampler in (team, team.sampler)
    )
    team.dismiss(None)
    return sum(ours != theirs for ours, theirs in zip(shared, alone, strict=True))


def fails(response):
    raise rw.UserError("The reward gave up.")


def outcome(**settings):
    try:
        return rw.train("grpo-market", progress=False, **SMALL | {"steps": 2} | settings).status
    except rw.UserError as error:
        return str(error)


found = {
    "grpo": gradient_gap(beta=0.1),
    "dapo with LoRA": gradient_gap(method="dapo", lora_rank=4),
    "entropy bonus": gradient_gap(method="entropy_bonus"),
    "ppo": gradient_gap(method="ppo"),
    "sdpo": gradient_gap(method="sdpo"),
    "one group": gradient_gap(method="sdpo", prompts_per_step=1),
    "paired samples": paired_samples_that_differ(),
}
ends = {
    "all flat": outcome(reward=lambda response: 1.0),
    "a failing reward": outcome(reward=fails),
    "one process fails": outcome(model="pocket" if FIRST else "./nothing"),
    "hints": outcome(hints="adakp", data="market-hard", gate="skip", train_problems=8),
    "an agent": outcome(model="pocket-agent", data="errands", sft_steps=1),
}
how = SMALL | {"progress": False, "method": "sdpo"}
whole = rw.train("grpo-market", steps=4, **how)
for steps in (2, 4):
    parts = rw.train("grpo-market", steps=steps, out=FOLDER / "parts", resume=True, **how)
if FIRST:
    a, b = (load_file(run.model_dir / "model.safetensors") for run in (whole, parts))
    drift = max(float((a[name] - b[name]).abs().max()) for name in a)
    credited = float(whole.rollouts["advantage"].dropna().ne(0).mean())
    results = {"gaps": found, "ends": ends, "drift": drift, "credited": credited}
    (FOLDER / "found.json").write_text(json.dumps(results))
