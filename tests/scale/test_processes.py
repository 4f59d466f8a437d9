"""Two real processes, started as users start them."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rlworkbench as rw
from rlworkbench.training.process_group import shares

TORCHRUN = ["torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]


def launch(*command):
    return subprocess.Popen(
        [sys.executable, "-m", *map(str, command)], stdout=subprocess.PIPE, text=True
    )


def finish(process):
    try:
        output = process.communicate(timeout=900)[0]
    finally:
        process.terminate()
    assert process.returncode == 0
    return output


@pytest.fixture
def port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(1, 50))), st.integers(1, 5))
def test_shares_keep_groups_whole_and_lose_nothing(rows, count):
    prompts, costs = [(prompt,) for prompt, _ in rows], [cost for _, cost in rows]
    found = shares(prompts, costs, count)
    assert len(found) == count and sorted(i for some in found for i in some) == [*range(len(rows))]
    assert sum(len({prompts[i] for i in some}) for some in found) == len(set(prompts))
    assert sum(map(bool, found)) == min(count, len(set(prompts)))


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_two_processes_give_one_gradient_never_hang_and_resume(tmp_path, port, device):
    if device == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA GPUs")
    script = Path(__file__).with_name("two_processes.py")
    finish(launch(*TORCHRUN, f"--master-port={port}", script, tmp_path, device))
    found = json.loads((tmp_path / "found.json").read_text())
    assert found["gaps"] == pytest.approx(dict.fromkeys(found["gaps"], 0), abs=1e-4)
    assert found["ends"].pop("a failing reward") == "The reward gave up."
    assert found["ends"].pop("one process fails").startswith("In process 1: No model at")
    assert set(found["ends"].values()) == {"finished"}
    assert found["drift"] <= (0 if device == "cpu" else 1e-3) and found["credited"] > 0.95


@pytest.mark.slow
def test_two_nodes_learn_and_accelerate_resumes_their_run(tmp_path, port):
    job = ["-m", "rlworkbench", "train", "grpo-market", "--out", tmp_path / "run", "--json"]
    job += ["--data=market-staples", "--set=learning_rate=8e-4", "--set=eval_samples=1"]
    node = [*TORCHRUN, "--nproc-per-node=1", "--nnodes=2", f"--master-port={port}"]
    nodes = [launch(*node, f"--node-rank={rank}", *job, "--steps=15") for rank in (0, 1)]
    first, second = map(finish, nodes)
    result = json.loads(first)
    assert second == "" and result["heldout_after"] > result["heldout_before"] + 0.2
    how = ["--multi_gpu", "--num_processes=2", f"--main_process_port={port}"]
    finish(launch("accelerate.commands.launch", *how, *job, "--steps=17", "--resume"))
    run = rw.load_run(tmp_path / "run")
    assert (run.steps, run.info["processes"], run.status) == (17, 2, "finished")
