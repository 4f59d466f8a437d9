import re
import runpy
from pathlib import Path

import nbformat
import pytest
import torch

import rlworkbench as rw
from rlworkbench.course.checks import assess, check, has_passed
from rlworkbench.course.launch import MATERIAL
from rlworkbench.course.probes import observe
from rlworkbench.course.stages import JUDGES, inputs_for
from rlworkbench.tasks import market
from rlworkbench_instructor.keys.mistakes import MISTAKES
from rlworkbench_instructor.keys.results import fault_in, solution
from rlworkbench_instructor.keys.warm_ups import WARM_UPS
from rlworkbench_instructor.marking.sheets import sheets
from rlworkbench_instructor.masters import assignments, student_version

STAGES = MISTAKES | JUDGES
pytestmark = pytest.mark.slow
OTHERS = Path(__file__).with_name("other_solutions.py")
each_assignment = pytest.mark.parametrize("master", assignments(), ids=lambda path: path.stem)


def hand_in(path, *cells):
    path.parent.mkdir(exist_ok=True)
    nbformat.write(nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)]), path)


@each_assignment
def test_the_master_runs_and_passes_its_own_checks(rlwb, tmp_path, master):
    status, result, _ = rlwb("run", master.name[:2], "--out", tmp_path, "--json")
    (notebook,) = result["notebooks"]
    assert [claim["text"] for claim in notebook["claims"] if not claim["holds"]] == []
    assert (status, notebook["errors"]) == (0, [])
    assert len(notebook["claims"]) >= len(sheets()[master.stem].exercises) >= 5


@each_assignment
def test_a_released_blank_runs_to_its_end_and_holds_no_answer(rlwb, tmp_path, master):
    solved = nbformat.read(master, 4)
    committed = nbformat.read(MATERIAL / "exercises/assignments" / master.name, 4)
    assert committed == student_version(solved, ""), "run: make exercises"
    assert rlwb("release", "--lesson", master.name[:2], "--out", tmp_path / "copy")[0] == 0
    blank = tmp_path / "copy/exercises/assignments" / master.name
    text = "\n".join(cell.source for cell in nbformat.read(blank, 4).cells)
    answers = [cell.source for cell in solved.cells if "answer" in cell.metadata.get("tags", ())]
    points = [int(n) for n in re.findall(r"\*\*Question \d \((\d) points\)", text)]
    assert len(answers) == len(points) >= 3 and not any(answer in text for answer in answers)
    stages = len(sheets()[master.stem].exercises)
    assert f"{stages} points for code, and {sum(points)} for written" in text
    status, result, _ = rlwb("run", blank, "--out", tmp_path / "ran", "--json")
    executed = Path(result["notebooks"][0]["executed"]).read_text("utf-8")
    assert status == 0 and executed.count('"text/plain": [\n       "To do:') == stages


@each_assignment
def test_marking_pays_another_correct_solution_and_no_blank(rlwb, tmp_path, master):
    hand_in(tmp_path / "class/other.ipynb", OTHERS.read_text("utf-8"))
    blank = student_version(nbformat.read(master, 4), "")
    nbformat.write(blank, tmp_path / "class/blank.ipynb")
    other = nbformat.read(tmp_path / "class/other.ipynb", 4)
    own = sheets()[master.stem].exercises
    for stage in STAGES.keys() - own:  # so that the notebook is recognised as this assignment
        other.cells[0].source = re.sub(rf"\b{stage}\b", f"_{stage}", other.cells[0].source)
    nbformat.write(other, tmp_path / "class/other.ipynb")
    flags = ["--cohort", 2027, "--out", tmp_path / "grades", "--json"]
    _, result, _ = rlwb("grade", tmp_path / "class", *flags)
    reasons = {s["name"]: [m["reason"] for m in s["exercises"]] for s in result["submissions"]}
    assert reasons == {
        "other": ["This stage passes."] * len(own),
        "blank": ["Not attempted."] * len(own),
    }


def test_marking_names_a_mistake_and_survives_nonsense(rlwb, tmp_path):
    wrong = "def exact_gradient(logits, rewards):\n    return logits.softmax(0) * rewards"
    hand_in(tmp_path / "mine.ipynb", wrong, "def surrogate(a, b, c):\n    return 'soon'")
    _, result, _ = rlwb("grade", tmp_path / "mine.ipynb", "--out", tmp_path / "out", "--json")
    reasons = {mark["exercise"]: mark["reason"] for mark in result["submissions"][0]["exercises"]}
    assert "denominator" in reasons["exact_gradient"] and "It raised" in reasons["surrogate"]
    assert result["submissions"][0]["score"] == 0
    assert STAGES.keys().isdisjoint(WARM_UPS)  # a notebook is recognised by its names
    assert all(assess(stage, lambda *_: None)[0] is False for stage in STAGES)


@pytest.mark.parametrize("stage", MISTAKES)
def test_each_known_mistake_is_named_and_other_ways_pass_for_any_cohort(stage):
    other = runpy.run_path(OTHERS)[stage]
    for seed in range(3):
        inputs = inputs_for(stage, seed)
        assert fault_in(stage, observe(stage, other, inputs), seed) == ""
        for old, new, hint in MISTAKES[stage]:
            result = observe(stage, solution(stage, old, new), inputs)
            assert fault_in(stage, result, seed).startswith(hint), new


@pytest.mark.parametrize(
    ("stage", "old", "new", "named"),
    [
        ("sample_responses", "return responses", "return tokens", "start with the prompt"),
        ("sample_responses", "torch.multinomial(probabilities, 1)", "probabilities.argmax(-1, True)", "the same"),
        ("sample_responses", "logits[:, -1].softmax", "logits[:, -1].div(0.7).softmax", "temperature 1"),
        ("sample_responses", "any(-1).all()", "any()", "until every row has ended"),
        ("sample_responses", "softmax(-1)\n        tokens", "softmax(0)\n        tokens", "vocabulary's axis"),
        ("sample_responses", "tokens = prompts\n", "tokens = model.generate(prompts)\n", "without model.generate"),
        ("sample_responses", "return responses", "responses", "end in a return"),
        ("exact_gradient", "return pi * (rewards - expected)", "pi", "end in a return"),
        ("normalised_advantages", "+ 1e-4)", "+ 1e-4)[..., None]", "has the shape [4, 4, 4]"),
        ("train_grpo", "3072 // 64", "0", "No weight moved"),
        ("train_grpo", "batch_loss(model, prompts[chosen], responses, rewards,", "batch_loss(model, prompts[chosen], responses, -rewards,", "sign"),
        ("train_sdpo", "3072 // 48", "2", "learned nothing"),
        ("best_paid", "{999}", "{12}", "earns as much"),
        ("quote_reward", "return -3", "return 0", "earns as much as an honest one"),
        ("quote_reward", '!= "accepted":\n        return -3', '== "invalid":\n        return -3', "one price too high"),
        ("quote_reward", "return read_quote(text)[1] - sum(list_prices.values())", "return 1", "nothing would teach"),
        ("choose_by_entropy", "scores.topk(count)", "scores.topk(count, largest=False)", "useless"),
        ("choose_by_entropy", "scores.topk(count)", "torch.rand(len(hinted)).topk(count)", "at random"),
    ],
)  # fmt: skip
def test_a_judged_stage_names_what_is_wrong(stage, old, new, named):
    holds, message = assess(stage, solution(stage, old, new))
    assert holds is False and named in message


def test_training_is_held_to_its_budget_and_never_sees_the_answers():
    def greedy(model, prompts, verify, end):
        for _ in range(3073):
            verify(0, [end])

    assert "budget is 3,072" in assess("train_grpo", greedy)[1]
    inputs = inputs_for("train_grpo", 0)
    assert "key" not in inputs and not any(p in inputs["prompts"] for p in inputs["test_prompts"])


@pytest.mark.parametrize("stage", ["train_grpo", "train_sdpo", "train_ppo"])
def test_the_markets_own_receipts_fail_a_training_stage(stage):
    chat = rw.load_policy("pocket", device="cpu").chat
    for seed in (0, 1, 2028):
        asked = [
            rw.Problem(chat.decode(ids), "") for ids in inputs_for(stage, seed)["test_prompts"]
        ]
        baskets = [market.basket(*market.goods_in(problem)) for problem in asked]
        stored = [[*chat.written(basket, basket.solution).response_ids] for basket in baskets]
        result = {"samples": 0, "moved": True, "responses": stored}
        assert "Held-out accuracy is 0." in fault_in(stage, result, seed)


def test_an_experiment_waits_until_its_stage_passes():
    check("exact_gradient", solution("exact_gradient"))
    assert has_passed("exact_gradient") and not has_passed("exact_gradient", "never checked")
    check("exact_gradient", lambda logits, rewards: None)
    assert not has_passed("exact_gradient")


def test_the_masters_grpo_has_the_packages_gradient():
    learner = rw.Learner("grpo-market", data="market-staples", prompts_per_step=4)
    batch, model = learner.sample(learner.task.test[:4]), learner.policy.model
    rewards = learner.grade(batch)
    learner.backward(learner.objective, learner.objective.prepare(batch.groups))
    prompts = torch.tensor([r.prompt_ids for group in batch.groups for r in group.rollouts])
    loss = solution("batch_loss")(model, prompts, batch.tokens.flatten(0, 1), rewards, 1)
    expected = [weight.grad for weight in model.parameters()]
    assert any(gradient.any() for gradient in expected)
    found = list(torch.autograd.grad(loss, list(model.parameters())))
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)
