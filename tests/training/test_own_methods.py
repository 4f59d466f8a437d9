import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import get_scheduler

import rlworkbench as rw
from rlworkbench import UserError
from rlworkbench.grpo.advantages import mean_normalised
from rlworkbench.policy import scoring
from rlworkbench.policy.scoring import plain_logits
from rlworkbench.training.methods import method_of
from rlworkbench.training.optimiser import schedule


def train(recipe, **options):
    return rw.train(recipe, progress=False, **options)


def normalised(rewards):
    return (rewards - rewards.mean(-1, keepdim=True)) / (rewards.std(-1, keepdim=True) + 1e-4)


def clipped(logp, old_logp, advantages):
    ratio = (logp - old_logp).exp()
    return -torch.minimum(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages)


def test_a_zero_advantage_learns_nothing(quick, caplog):
    run = train(quick, method=rw.Method("idle", advantage=torch.zeros_like))
    assert rw.load_policy(run.folder).checksum() == rw.load_policy("pocket").checksum()
    assert "No weight changed" in caplog.text


@pytest.mark.parametrize("own", [{"advantage": normalised}, {"token_loss": clipped}], ids=min)
def test_grpos_formula_equals_the_built_in(quick, finished, own):
    run = train(quick, method=rw.Method("mine", **own))
    for name in ("reward", "grad_norm", "validation_accuracy"):
        torch.testing.assert_close(
            *(torch.tensor(r.metrics[name]) for r in (run, finished)),
            atol=1e-4,
            rtol=0,
            equal_nan=True,
        )
    assert run.recipe["method"] == run.info["method"]["name"] == "mine"
    assert (
        f"def {next(iter(own.values())).__name__}(" in (run.folder / "code/method.py").read_text()
    )
    with pytest.raises(UserError, match="Pass it again"):
        rw.load_recipe(run.folder / "recipe.yaml")


def test_a_new_loss_term_counts_on_flat_groups_and_reports_its_own_metrics(quick):
    def advantage(rewards):
        assert rewards.shape == (8, 8)
        return rewards * 0, {"best": rewards.max()}

    def loss(logp, advantages, mask):
        return -advantages * logp + logp / mask, {"trained": mask}  # NaN on padding

    metrics = train(
        quick, method=rw.Method("mine", advantage, loss), reward=lambda: 3, steps=1
    ).metrics
    assert metrics[["flat_groups", "best", "trained", "policy_version"]].values.tolist() == [
        [1, 3, 1, 1]
    ]
    assert metrics["tokens_trained"][0] == metrics["tokens_sampled"][0]


@pytest.mark.parametrize("chunk", [scoring.CHUNK, 5000])
def test_the_entropy_and_the_reference_that_a_loss_asks_for(quick, chunk, monkeypatch):
    monkeypatch.setattr(scoring, "CHUNK", chunk)
    method = rw.Method("mine", token_loss=lambda entropy, reference_logp: entropy * reference_logp)
    learner = rw.Learner(quick, method=method, loss_type="sum", prompts_per_step=2)
    batch, policy = (
        learner.objective.prepare(learner.collector.collect(learner.selector)),
        learner.policy,
    )
    logits, place = plain_logits(policy, batch.rollouts)
    entropy = torch.distributions.Categorical(logits=logits).entropy()[place]
    expected = (entropy * batch.old_logprobs).sum() / len(batch.rollouts)
    gradients = torch.autograd.grad(expected, weights := [*policy.trainable().values()])
    assert learner.backward(learner.objective, batch)["loss"] == pytest.approx(
        expected.item(), rel=1e-4
    )
    torch.testing.assert_close([w.grad for w in weights], [*gradients], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"advantage": lambda rewards: rewards.mean(-1)}, r"\[8, 8\], not \[8\]"),
        ({"advantage": lambda rewards: rewards / rewards.std(-1, keepdim=True)}, "divide by 0"),
        ({"advantage": lambda rewards: (rewards, {"reward": 1})}, "called 'reward' already"),
        ({"token_loss": lambda logp: -logp.mean()}, r"shaped \[sample, token\]"),
        ({"token_loss": lambda old_logp: -old_logp}, "no gradient"),
        ({"token_loss": lambda logps: -logps}, "Did you mean 'logp'"),
        ({"token_loss": lambda logp, teacher_logp: logp}, "Set teacher_model"),
        ({"selector": lambda learner: []}, r"select\(\)"),
        ({"advantage": "centred"}, "needs a function"),
    ],
)
def test_mistakes_in_a_method_are_named(quick, own, message):
    with pytest.raises(UserError, match=message):
        train(quick, method=rw.Method("mine", **own))


def test_a_method_in_a_file_beside_its_recipe(tmp_path, rlwb):
    source = "import rlworkbench as rw\nMine = rw.Method('plain', advantage=lambda r: r - {})\n"
    (tmp_path / "Own-ways.py").write_text(source.format(0.5))
    recipe = "extends: grpo-market\nmethod: Own-ways.py:Mine\nnum_generations: 1\neval_problems: 2"
    (tmp_path / "r.yaml").write_text(recipe)
    command = ["train", tmp_path / "r.yaml", "--out", tmp_path / "run", "--resume", "--steps"]
    assert rlwb(*command, 1)[0] == rlwb(*command, 2)[0] == 0
    run = rw.load_run(tmp_path / "run")
    assert run.info["method"]["name"] == "plain" and set(run.rollouts["advantage"]) == {-0.5, 0.5}
    (tmp_path / "Own-ways.py").write_text(source.format(0.7))
    status, _, said = rlwb(*command, 3)
    assert status == 2 and "method.advantage" in said


class Unsolved:
    def __init__(self, learner):
        self.problems, self.solved = learner.task.train, []

    def select(self, count):
        return [problem for problem in self.problems if problem.prompt not in self.solved][:count]

    def observe(self, groups):
        self.solved += [group.problem.prompt for group in groups if any(group.rewards)]

    def metrics(self):
        return {"solved_so_far": len(self.solved)}

    def state_dict(self):
        return {"solved": self.solved}

    def load_state_dict(self, state):
        self.solved = state["solved"]


class BetterHalf:
    def __init__(self, learner):
        self.learner = learner

    def collect(self, selector):
        batch = self.learner.sample(selector.select(8))
        means = self.learner.grade(batch).mean(-1)
        self.left_out = means.sort().values[:4].mean()
        return [batch.groups[place] for place in means.argsort(stable=True)[4:]]

    def metrics(self):
        return {"left_out": self.left_out}


@pytest.mark.slow
def test_a_selector_and_a_collector_plug_in_report_and_resume(quick, caplog):
    method = rw.Method("picky", selector=Unsolved, collector=BetterHalf)
    found = rw.compare(quick, seeds=[0, 1], workers=2, method=method, progress=False)
    whole = found.runs[quick.name][0]
    assert set(whole.metrics["samples"]) == {32} and whole.metrics["solved_so_far"].iloc[-1] > 1
    assert (whole.metrics["left_out"] < whole.metrics["reward"]).any()
    assert whole.groups.query("pass_rate > 0")["prompt"].is_unique
    assert "def select(self" in (whole.folder / "code/method.py").read_text()
    half = train(quick, method=method, steps=2)
    assert train(quick, method=method, out=half.folder, resume=True).rollouts.equals(whole.rollouts)
    assert "collector has no state_dict" in caplog.text
    assert train(quick, method=method, out=whole.folder, resume=True, steps=5).steps == 5


@pytest.mark.slow
def test_a_method_from_a_notebook_cell_runs_in_parallel_and_keeps_its_source(rlwb, tmp_path):
    from nbformat import v4, write

    cells = [
        "import rlworkbench as rw\nHALF = 0.5\ndef shifted(rewards):\n    return rewards - HALF",
        "how = dict(method=rw.Method('mine', shifted), steps=1, eval_problems=2, progress=False)\n"
        f"run = rw.compare('grpo-market', workers=2, out={str(tmp_path / 'out')!r}, **how)"
        ".runs['grpo-market'][0]\n"
        "how |= dict(out=run.folder, resume=True, steps=2)\n"
        "rw.claim('It resumes.', rw.train('grpo-market', **how).steps == 2)",
        "HALF = 0.4\nrw.train('grpo-market', **how)",
    ]
    write(v4.new_notebook(cells=[*map(v4.new_code_cell, cells)]), tmp_path / "mine.ipynb")
    result = rlwb("run", tmp_path / "mine.ipynb", "--out", tmp_path / "done", "--json")[1]
    (notebook,) = result["notebooks"]
    assert notebook["claims"][0]["holds"] and "method.advantage.HALF" in notebook["errors"][0]
    copies = [path.read_text() for path in tmp_path.glob("out/*/code/method.py")]
    assert len(copies) == 3 and all("rewards - HALF" in copy for copy in copies)


@given(st.lists(st.booleans(), min_size=2, max_size=16).filter(any))
def test_maxrl_averages_over_the_successes_less_a_baseline(passed):
    rewards = torch.tensor(passed, dtype=torch.float64)
    expected = rewards / rewards.sum() - 1 / len(passed)
    torch.testing.assert_close(mean_normalised(rewards) / len(passed), expected, atol=1e-4, rtol=0)


def test_gspo_does_not_clip_rounding_in_bfloat16(quick):
    learner = rw.Learner(quick, method="gspo", dtype="bfloat16", data="market-staples")
    batch = learner.objective.prepare(learner.on_policy.collect(learner.selector))
    first, second = (learner.improve(learner.objective, batch)["clipped"] for _ in range(2))
    assert first == 0 < second


@pytest.mark.slow
def test_an_entropy_bonus_keeps_the_model_unsure(quick):
    plain, unsure = (
        train(
            quick, method="entropy_bonus", entropy_coef=coef, steps=12, learning_rate=1e-3
        ).metrics
        for coef in (0.0, 1.0)
    )
    assert unsure["exact_entropy"].tail(3).mean() > 1.3 * plain["exact_entropy"].tail(3).mean()


@pytest.mark.slow
def test_a_student_learns_from_another_model_and_no_reward(quick, tiny_model):
    teacher = train("sft-market", data="market", steps=30, eval_problems=2).folder
    how = {"method": "distillation", "reward": lambda: 0, "num_generations": 1, "eval_every": 0}
    how |= {"prompts_per_step": 64, "steps": 30, "learning_rate": 1e-3, "eval_problems": 100}
    taught, alone = (train(quick, teacher_model=model, **how) for model in (teacher, "pocket"))
    assert taught.heldout_after > alone.heldout_after + 0.3
    assert taught.rollouts["advantage"].head(64).mean() < 0
    with pytest.raises(UserError, match="its teacher"):
        train(quick, teacher_model="pocket", out=taught.folder, resume=True, **how)
    with pytest.raises(UserError, match="another tokenizer"):
        train(quick, teacher_model="pocket-agent", **how)


@given(st.sampled_from(["constant", "linear", "cosine"]), st.integers(0, 12), st.integers(1, 30))
def test_schedules_equal_transformers(kind, warmup, steps):
    optimiser = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 1.0)
    theirs = get_scheduler(
        kind.replace("constant", "constant_with_warmup"), optimiser, warmup, steps
    )
    how = rw.Recipe(steps=steps, lr_scheduler_type=kind, warmup_steps=warmup)
    for done in range(steps):
        assert schedule(how, done) == pytest.approx(theirs.lr_lambdas[0](done))


def test_the_rate_is_logged_and_a_schedule_resumes_but_is_not_stretched(quick):
    def stop(metrics):
        if metrics["step"] == 2:
            raise KeyboardInterrupt

    how = {
        "learning_rate": 1e-3,
        "warmup_steps": 2,
        "lr_scheduler_type": "linear",
        "weight_decay": 0.1,
    }
    half = train(quick, callbacks=[stop], **how)
    with pytest.raises(UserError, match="steps=4"):
        train(quick, out=half.folder, resume=True, steps=8, **how)
    run = train(quick, out=half.folder, resume=True, **how)
    assert list(run.metrics["learning_rate"]) == pytest.approx([0, 5e-4, 1e-3, 5e-4])
    assert run.metrics["grad_norm"].equals(train(quick, **how).metrics["grad_norm"])


def test_weight_decay_shrinks_matrices_and_leaves_norms(quick):
    plain, decayed = (rw.Learner(quick, learning_rate=1e-2, weight_decay=d) for d in (0.0, 5.0))
    initial = {name: weight.clone() for name, weight in plain.policy.trainable().items()}
    plain.step(), decayed.step()
    for name, weight in decayed.policy.trainable().items():
        lost = 0.05 * initial[name] if weight.ndim > 1 else 0
        torch.testing.assert_close(weight, plain.policy.trainable()[name] - lost)


@pytest.mark.parametrize(
    ("settings", "ignored"),
    [
        ({"distillation_topk": 5, "lam": 0.5}, "distillation_topk, lam"),
        ({"method": "cispo", "epsilon": 0.1, "epsilon_high": 2.0}, "epsilon"),
        ({"method": "sdpo", "epsilon": 0.1, "feedback": "none"}, "epsilon"),
        ({"entropy_coef": 0.1, "teacher_model": "pocket"}, "entropy_coef, teacher_model"),
        ({"hint_share": 0.5}, "hint_share"),
        ({"method": "ppo", "lam": 0.5, "epsilon": 0.1, "distillation_topk": 100}, ""),
    ],
    ids=json.dumps,
)
def test_a_setting_that_the_method_ignores_gets_one_warning(settings, ignored, caplog):
    rw.load_recipe(rw.load_recipe("grpo-market", **settings), seed=1)
    assert [said.split(": ")[1] for said in caplog.messages] == ([f"{ignored}."] if ignored else [])


def test_the_later_of_a_method_and_a_setting_wins(quick, tmp_path):
    method = rw.Method("anchored", beta=0.04)  # which is the default, and still a choice
    assert method_of(rw.load_recipe("grpo-market", method=method)).beta == 0.04
    assert method_of(rw.load_recipe("grpo-market", method=method, beta=0.5)).beta == 0.5
    assert method_of(rw.load_recipe("grpo-market", method=rw.Method("plain"))).beta == 0
    (tmp_path / "m.py").write_text("import rlworkbench as rw\nm = rw.Method('m', beta=0.04)")
    (tmp_path / "r.yaml").write_text("extends: grpo-market\nmethod: m.py:m\neval_problems: 2")
    run = rw.train(rw.load_recipe(tmp_path / "r.yaml"), steps=1, progress=False)
    assert run.info["method"]["beta"] == 0.04 and "kl" in run.metrics
    assert method_of(rw.Learner(run.folder / "recipe.yaml").recipe).beta == 0.04


@pytest.mark.parametrize(("named", "used"), [({"epsilon": 0.05}, 0.05), ({}, 0.1)])
def test_a_loss_trains_with_the_setting_that_the_run_records(quick, named, used):
    def loss(logp, advantages, epsilon=0.1):
        return -advantages * logp, {"seen": torch.full_like(logp, epsilon)}

    run = rw.train(quick, method=rw.Method("m", token_loss=loss, **named), steps=1, progress=False)
    assert run.metrics["seen"][0] == pytest.approx(used) == run.info["method"]["epsilon"]


@pytest.mark.parametrize("bad", [{"epsilon": -1}, {"beta": float("nan")}, {"gamma": 2}])
def test_a_setting_out_of_range_is_refused(bad):
    with pytest.raises(rw.UserError, match=f"needs {next(iter(bad))} from 0"):
        rw.Method("m", **bad)


def test_a_loss_that_changes_its_arguments_in_place_changes_nothing_else(quick):
    def loss(logp, old_logp, advantages):
        logp -= old_logp
        return -advantages * logp.exp()

    metrics = rw.Learner(quick, method=rw.Method("m", token_loss=loss, beta=0.1)).step()[2]
    assert metrics["kl"] == pytest.approx(0, abs=1e-6) and metrics["grad_norm"] > 0


@pytest.mark.parametrize("name", ["kl", "loss", "grad_norm"])
def test_a_metric_is_never_dropped_for_its_name(quick, name):
    method = rw.Method("m", token_loss=lambda logp: (logp, {name: logp}), beta=0.1)
    with pytest.raises(rw.UserError, match=f"metric called '{name}'"):
        rw.Learner(quick, method=method).step()


@pytest.mark.parametrize("name", ["picks", "rollouts", "../picks"])
def test_a_plugs_table_is_kept_unless_its_name_is_taken(quick, name):
    def selector(learner):
        order = learner.plain_selector()
        order.tables = lambda: {name: [{"position": order.position}]}
        return order

    settings = {"method": rw.Method("mine", selector=selector), "steps": 2, "progress": False}
    if name != "picks":
        with pytest.raises(rw.UserError, match="A table cannot be called"):
            rw.train(quick, **settings)
        return
    run = rw.train(quick, **settings)
    assert run.table("picks").values.tolist() == [[1, 8], [2, 16]]
    with pytest.raises(rw.UserError, match="picks"):
        run.table("pciks")
