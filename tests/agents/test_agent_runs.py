import itertools
from dataclasses import replace

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import rlworkbench as rw
from rlworkbench import Problem, UserError
from rlworkbench.agents.curriculum import Curriculum, closed_gates
from rlworkbench.agents.method import SeparateCredit
from rlworkbench.core.records import Group, Reward, Rollout, Status, Turn, Verdict
from rlworkbench.policy.scoring import token_logprobs
from rlworkbench.tasks.task import Task
from rlworkbench.training.methods import METHODS
from rlworkbench.training.metrics import Evaluation
from rlworkbench.training.setup import Setup

SMALL = {"steps": 2, "prompts_per_step": 4, "eval_problems": 6, "eval_samples": 1, "eval_every": 0}
SMALL |= {"progress": False}
TOOL = '''
def price(good: str) -> int:
    """Look up a price."""
    return len(good)
'''


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return rw.train("agent-market", out=tmp_path_factory.mktemp("agent"), **SMALL)


def test_sampled_ids_are_kept_and_tool_output_is_masked(run):
    policy = rw.load_policy("pocket-agent", device="cpu")
    rollouts = [r for group in run.step_groups(1) for r in group.rollouts]
    assert max(len(r.turns) for r in rollouts) > 2
    with torch.no_grad():
        scored = token_logprobs(policy, rollouts, 1.0)
    for rollout, row in zip(rollouts, scored, strict=True):
        mask = torch.tensor(rollout.action_mask).bool()
        assert torch.allclose(
            row[: len(mask)][mask], torch.tensor(rollout.logprobs)[mask], atol=1e-4
        )
        acted = [i for turn in rollout.turns for i in range(turn.start, turn.end)]
        assert acted == mask.nonzero()[:, 0].tolist()
        for turn, following in zip(rollout.turns, rollout.turns[1:], strict=False):
            between = policy.chat.decode(rollout.response_ids[turn.end : following.start])
            assert turn.observation in between


def test_a_run_reports_its_conduct_and_replays_under_another_reward(run):
    assert {"heldout_tools_off", "heldout_invalid_calls"} <= run.summary().keys()
    off = [turn for r in run.evaluation("tools_off").rollouts for turn in r.turns]
    assert all(turn.observation.startswith("Error") for turn in off if "call" in turn.events)
    assert run.report()["kept"][:7].all()
    replayed = run.replay("tools")
    assert replayed["new_reward"].tolist() == pytest.approx(replayed["reward"].tolist())


@pytest.mark.parametrize("method", ["ppo", "dapo", "rejection", "sft"])
@pytest.mark.slow
def test_other_methods_train_agents(method):
    assert rw.train("agent-market", method=method, **SMALL).metrics["policy_version"].max() == 2


@pytest.mark.slow
def test_smollm2_imitates_the_expert_and_then_plays(smollm):
    """One step of SFT is too little for a valid call, so a counter tells its episodes apart."""
    small = SMALL | {"prompts_per_step": 1, "num_generations": 2, "eval_problems": 1}
    paid = itertools.count()
    small |= {"sft_steps": 1, "max_turns": 3, "max_completion_length": 12}
    run = rw.train("agent-smollm2", model=smollm, reward=lambda response: next(paid), **small)
    assert run.metrics["policy_version"].tolist() == [1, 2]
    assert run.rollouts.query("step == 2")["advantage"].abs().min() > 0
    adapter = load_file(run.folder / "adapter/adapter_model.safetensors")
    assert all(weight.any() for name, weight in adapter.items() if "lora_B" in name)


@pytest.mark.slow
def test_a_curriculum_with_a_planner_and_a_warm_up_resumes_exactly(tmp_path):
    settings = SMALL | {"planner": True, "sft_steps": 2, "curriculum_every": 2, "eval_problems": 30}
    whole = rw.train("agent-curriculum", **settings | {"steps": 4})
    for steps in (1, 3, 4):
        resumed = rw.train(
            "agent-curriculum", out=tmp_path / "r", resume=True, **settings | {"steps": steps}
        )
    assert whole.metrics["reward"].isna().tolist() == [True, True, False, False]
    a, b = (load_file(r.model_dir / "model.safetensors") for r in (whole, resumed))
    assert all(torch.equal(a[name], b[name]) for name in a)


def test_the_planner_gets_the_episodes_credit_and_the_executor_its_own(policy):
    def episode(goal, immediate, total):
        turns = Turn(0, 1, 0, "planner"), Turn(2, 3, immediate, "executor", goal)
        return Rollout((1,), (5, 6, 7), (0,) * 3, (1, 0, 1), turns=turns, reward=Reward(total))

    episodes = episode("search", 0.4, -1), episode("search", 0.0, 2), episode("python", -0.1, -1)
    credit = SeparateCredit(policy, METHODS["dr_grpo"], rw.Recipe(max_completion_length=4), 100)
    found = credit.prepare([Group(Problem("?", "1"), episodes)]).advantages
    assert torch.allclose(found, torch.tensor([[-1, 0, 0.2], [2, 0, -0.2], [-1, 0, 0]]))


def test_each_gate_holds_the_curriculum_back():
    good = {"success": 0.8, "tool_choice": 0.85, "invalid_calls": 0.1, "steps_ratio": 1.5}
    bad = {"success": 0.79, "tool_choice": 0.84, "invalid_calls": 0.11, "steps_ratio": 1.6}
    assert closed_gates(good) == []
    assert [closed_gates(good | {k: v}) for k, v in bad.items()] == [[name] for name in bad]


def test_a_curriculum_advances_only_on_held_out_success():
    train = [Problem(f"{stage}", "", extra={"Stage": f"{stage}.0"}) for stage in (10, 2, 7)]
    statuses = iter([Status.wrong, Status.correct, Status.correct])

    def measure(problems):
        assert problems[0].kind == "held out"
        rollout = Rollout((), (), (), (), verdict=Verdict(next(statuses)))
        return Evaluation([Group(problems[0], (rollout,))])

    validation = [replace(problem, kind="held out") for problem in train]
    setup = Setup(rw.Recipe(curriculum_every=1), Task(train, validation, []))
    setup.measure = measure
    curriculum = Curriculum(setup)
    seen = []
    for _ in range(5):
        seen.append([problem.prompt for problem in curriculum.select(4)])
        curriculum.observe([])
    assert [step[0] for step in seen] == ["2", "2", "7", "10", "10"]
    assert seen[2] == ["7", "7", "7", "2"]


def test_a_users_tool_comes_from_a_file_and_is_never_run_unasked(tmp_path, rlwb):
    (tmp_path / "mine.py").write_text(TOOL)
    (tmp_path / "r.yaml").write_text("extends: agent-market\ntools: mine.py:price\nsteps: 1\n")
    run = rw.train(tmp_path / "r.yaml", **SMALL)
    policy = rw.load_policy(run.folder)
    assert "python price" in policy.chat.decode(run.step_groups(1)[0].rollouts[0].prompt_ids)
    scoring = ["eval", run.folder, "--data", "errands", "--set", "eval_problems=2"]
    status, _, error = rlwb(*scoring)
    assert status == 2 and "never run unasked" in error
    assert rlwb(*scoring, "--set", f"tools={tmp_path / 'mine.py'}:price")[0] == 0


def test_an_experts_calls_are_read_as_pandas_saves_them(tmp_path):
    rows = [
        {"Question": f"{n}*7?", "Answer": n * 7}
        | {"Calls": [{"name": "calculator", "arguments": {"expression": f"{n}*7"}}]}
        for n in range(10)
    ]
    pd.DataFrame(rows).to_csv(tmp_path / "mine.csv", sep=";")
    settings = SMALL | {"data": tmp_path / "mine.csv", "method": "sft"}
    for group in rw.train("agent-market", tools="calculator", **settings).step_groups(1):
        assert group.rollouts[0].turns[0].observation == group.problem.answer
    with pytest.raises(UserError, match="calculator"):
        rw.train("agent-market", tools="python", **settings)


@pytest.mark.parametrize(
    ("recipe", "settings", "message"),
    [
        ("grpo-market", {"reward": "tools"}, "only an episode"),
        ("grpo-market", {"planner": True}, "there are none"),
        ("grpo-market", {"curriculum": True}, "stage column"),
        ("grpo-market", {"augment": "format"}, "only method=sft"),
        ("sft-market", {"tools": "calculator"}, "calls column"),
        ("agent-market", {"method": "sft", "max_turns": 1}, "Raise max_turns"),
        ("agent-market", {"method": "sdpo"}, "not with tools"),
    ],
)
def test_settings_that_clash_are_explained(recipe, settings, message):
    with pytest.raises(UserError, match=message):
        rw.train(recipe, **SMALL | settings)
