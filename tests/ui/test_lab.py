import threading

import ipywidgets as widgets
import pytest

import rlworkbench as rw
from rlworkbench.tasks import market
from rlworkbench.ui.background import Latest

pytestmark = pytest.mark.slow


@pytest.fixture
def lab():
    made = rw.reprompt_lab(count=4, steps=1, prompts_per_step=2, eval_problems=2)
    made.wait()
    yield made
    made.wait()


def press(lab, label):
    def buttons(box):
        for child in getattr(box, "children", ()):
            yield from [child] if isinstance(child, widgets.Button) else buttons(child)

    next(button for button in buttons(lab) if button.description == label).click()


def shown(lab, side="A"):
    lab.wait()
    return lab.previews[side].value, lab.heat_maps[side].value


def test_an_edit_redraws_its_side_with_one_pass_of_the_model(lab):
    before, other, passes = shown(lab), shown(lab, "B"), []
    lab.bench.policy.model.register_forward_hook(lambda *_: passes.append(1))
    lab.editors["A"].fields["reprompt_template"].value = "{prompt} Hm."
    after = shown(lab)
    assert " Hm." in after[0] and "never sees" in after[0] and after[1] != before[1]
    assert shown(lab, "B") == other and len(passes) == 1


def test_the_preview_does_not_wait_for_the_model(lab):
    with lab.bench.lock:
        old = lab.heat_maps["A"].value
        lab.editors["A"].fields["reprompt_template"].value = "{prompt} Hm."
        assert " Hm." in lab.previews["A"].value and lab.heat_maps["A"].value == old
    assert shown(lab)[1] != old


def test_a_misspelling_is_shown_and_the_lab_recovers(lab):
    field, before = lab.editors["A"].fields["reprompt_template"], shown(lab)
    good, field.value = field.value, "{promt}"
    assert "Did you mean {prompt}?" in shown(lab)[0] and shown(lab)[1] == ""
    press(lab, "Train")
    assert "Did you mean" in lab.status.value and lab.run is None
    field.value = good
    assert shown(lab) == before


def test_an_edited_response_is_graded_again_and_edited_feedback_is_used(lab):
    lab.response.value = lab.group.problem.solution
    assert ": correct:" in lab.sample.label and lab.feedback.value == ""
    assert "no teacher" in shown(lab, "B")[0]
    lab.feedback.value = "kite $9"
    assert "kite $9" in shown(lab, "B")[0]
    lab.response.value = "x" * 5000
    assert "does not fit" in lab.status.value


def test_text_stays_text(lab):
    attack = '"><script>alert(1)</script>'
    lab.response.value = attack
    lab.feedback.value = lab.editors["B"].fields["feedback_template"].value = attack
    lab.chosen.value = "B"
    press(lab, "Export")
    html = "".join([*shown(lab, "B"), lab.result.value])
    assert "<script" not in html and "&lt;script&gt;" in html


def test_rank_train_and_export_use_the_edited_template(lab, tmp_path):
    lab.editors["B"].fields["max_reprompt_len"].value = 77
    lab.chosen.value = "B"
    press(lab, "Rank A and B")
    assert "control: shuffled" in lab.result.value and {"A", "B"} < set(lab.ranking.names)
    press(lab, "Train")
    assert lab.run.recipe["template"]["max_reprompt_len"] == 77 and lab.run.status == "finished"
    press(lab, "Export")
    assert rw.RepromptTemplate.load(tmp_path / "runs/template/verl.yaml") == lab.template("B")


def test_your_own_problems_survive_a_model_switch_and_a_bad_name(tiny_model):
    problems = [market.basket("tea"), ("2+2?", "4"), {"question": "3+3?", "answer": 6}]
    lab = rw.reprompt_lab("pocket", problems, max_completion_length=4)
    assert "In use: pocket" in lab.in_use.value and "not to its wording" in lab.in_use.value
    lab.model.value = "./nowhere"
    press(lab, "Load model")
    assert "No model at" in lab.status.value and "In use: pocket" in lab.in_use.value
    lab.model.value = str(tiny_model("gpt2"))
    press(lab, "Load model")
    lab.problem.value = 2
    assert "gpt2" in lab.in_use.value and "wording" not in lab.in_use.value
    assert "3+3?" in shown(lab)[0]


def test_background_work_keeps_the_newest_job_and_reports_errors():
    worker, started, go, done = Latest(), threading.Event(), threading.Event(), []
    worker.submit(lambda: started.set() or go.wait())
    started.wait()
    for number in range(3):
        worker.submit(lambda number=number: done.append(number) or 1 / 0)
    go.set()
    with pytest.raises(ZeroDivisionError):
        worker.wait()
    assert done == [2]
