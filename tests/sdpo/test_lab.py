import json
import re
import threading
from pathlib import Path

import ipywidgets as widgets
import pytest

import rlworkbench as rw
from rlworkbench.sdpo.presets import PRESETS
from rlworkbench.tasks import market
from rlworkbench.ui.jobs import Latest

pytestmark = pytest.mark.slow


@pytest.fixture
def lab():
    made = opened()
    yield made
    made.wait()


def opened(*arguments, **settings):
    small = {"count": 4, "steps": 1, "prompts_per_step": 2, "eval_problems": 2}
    made = rw.reprompt_lab(*arguments, **small | settings)
    made.wait()
    return made


def press(lab, label, wait=True):
    def buttons(box):
        for child in getattr(box, "children", ()):
            yield from [child] if isinstance(child, widgets.Button) else buttons(child)

    next(button for button in buttons(lab) if button.description == label).click()
    if wait and hasattr(lab, "wait"):
        lab.wait()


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
    lab.problem.value = 1
    assert "gpt2" in lab.in_use.value and "wording" not in lab.in_use.value
    asked = lab.bench.problems[1].prompt
    assert asked in (problems[0].prompt, "2+2?", "3+3?") and asked in shown(lab)[0]


def test_edits_survive_a_restart_even_half_typed_and_can_still_be_undone(lab):
    lab.editors["A"].fields["reprompt_template"].value = "{promt} Hm."
    lab.editors["B"].start.value = "retry-dialogue"
    again = opened()
    assert again.editors["A"].fields["reprompt_template"].value == "{promt} Hm."
    assert again.template("B") == PRESETS["retry-dialogue"]
    press(again.editors["A"], "Undo")
    assert again.template("A") == opened().template("A") == PRESETS["default"]
    assert opened(template="bare").template("B") == PRESETS["feedback-only"]  # another lab


@pytest.mark.parametrize("damage", ["{", '{"version": 1, "now": 3, "earlier": []}'])
def test_a_damaged_draft_is_set_aside(lab, damage):
    lab.drafts.mkdir(parents=True, exist_ok=True)
    (lab.drafts / "A.json").write_text(damage)
    assert "could not be read" in opened().editors["A"].note.value
    assert [path.read_text() for path in lab.drafts.glob("*.unread")] == [damage]


def test_a_format_1_draft_opens(tmp_path):
    (tmp_path / "A.json").write_text((Path(__file__).parents[1] / "data/draft-v1.json").read_text())
    assert opened(drafts=tmp_path).template("A").render("Q", "S") == "Q Mine."


def test_a_preset_does_not_wipe_edits(lab):
    editor = lab.editors["A"]
    for typed in ("{prompt} M", "{prompt} Mine."):
        editor.fields["reprompt_template"].value = typed
    mine = lab.template("A")
    for preset in ("bare", "system-help"):
        editor.start.value = preset
        assert lab.template("A") == PRESETS[preset]
    editor.start.value = "yours"
    assert lab.template("A") == mine
    for before in (PRESETS["system-help"], PRESETS["bare"], mine, PRESETS["default"]):
        press(editor, "Undo")
        assert lab.template("A") == before


def test_turns_are_edited_as_turns_and_shown_as_the_teacher_reads_them(lab):
    editor = lab.editors["A"]
    for label in ("Edit as turns", "Add a turn", "Add a turn"):
        press(editor, label)
    first, second, *_ = editor.fields["reprompt_template"].children
    first.children[1].value, second.children[1].value = "{prompt}", "{response}"
    assert [turn.role for turn in lab.template().reprompt_template] == ["user", "assistant", "user"]
    preview = shown(lab)[0]
    assert preview.index(">assistant<") < preview.index('title="response"')
    press(second, "✕")
    assert len(lab.template().reprompt_template) == 2


def test_an_exported_folder_opens_and_trains_and_turns_are_not_flattened(lab, tmp_path):
    lab.editors["A"].start.value = "retry-dialogue"
    press(lab, "Export")
    folder = tmp_path / "runs/template"
    assert str(folder) in lab.status.value and "No export to TRL or verl" in lab.result.value
    assert [path.name for path in folder.iterdir()] == ["rlworkbench.yaml"]
    lab.editors["B"].file.value = str(folder)
    press(lab.editors["B"], "Open")
    assert lab.template("B") == rw.load_recipe("sdpo-hard", template=str(folder)).template
    assert lab.template("B") == PRESETS["retry-dialogue"]


def test_a_ranking_has_a_verdict_and_is_marked_once_its_template_changes(lab):
    lab.editors["B"].fields["reprompt_template"].value = "{prompt} Hm."
    lab.count.value = 24
    press(lab, "Rank A and B")
    assert "A beats B" in lab.status.value and not lab.outdated.value
    lab.editors["B"].fields["max_reprompt_len"].value = 99
    assert "template B changed" in lab.outdated.value
    press(lab.editors["B"], "Undo")
    assert not lab.outdated.value


def test_a_double_click_trains_once(lab, tmp_path):
    press(lab, "Train", wait=False)
    press(lab, "Train")
    assert [path.parent for path in tmp_path.glob("runs/*/run.json")] == [lab.run.folder]


@pytest.mark.parametrize("label", ["Rank A and B", "Find a better template"])
def test_stop_ends_the_work_and_gives_the_controls_back(lab, label):
    with lab.bench.lock:  # so that the job cannot finish first
        press(lab, label, wait=False)
        assert lab.count.disabled and lab.editors["A"].start.disabled
        press(lab, "Stop", wait=False)
    assert lab.ranking is None and lab.search is None
    assert "Stopped." in lab.status.value and not lab.count.disabled
    press(lab, "Rank A and B")
    assert lab.ranking is not None


def test_stopping_training_saves_the_run(lab):
    lab.steps.value = 500
    press(lab, "Train", wait=False)
    press(lab, "Stop")
    assert lab.run.status == "interrupted" and lab.run.model_dir.exists()


def test_unreadable_responses_get_a_warning_and_another_verifier_reads_them():
    problems = [(f"What is the capital of {name}?", "Paris") for name in ("France", "Gaul", "Lys")]
    lab = opened("pocket", problems, num_generations=1)
    assert lab.bench.verifier == "phrase"
    lab.verifier.value = "answer"
    lab.wait()
    lab.response.value = "The capital of France is Paris."
    assert "1 invalid" in lab.grading.value and "could not read 1 of 1" in lab.grading.value
    lab.verifier.value = "phrase"
    lab.wait()
    lab.response.value = "The capital of France is Paris."
    assert "1 correct" in lab.grading.value and "could not read" not in lab.grading.value
    press(lab, "Train")
    assert lab.run.info["evaluator"] == "phrase"
    assert opened("pocket", problems, num_generations=1).bench.verifier == "phrase"


def test_a_search_puts_what_it_found_in_the_other_editor(lab):
    lab.editors["A"].fields["reprompt_template"].value = "{prompt} Hm."
    lab.count.value, lab.budget.value = 24, 3
    press(lab, "Find a better template")
    assert lab.template() == lab.template("B") == lab.search.template != lab.template("A")
    assert "found beats start" in lab.status.value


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


def test_two_labs_keep_both_drafts_and_their_undo(tmp_path):
    def typed(lab):
        return lab.editors["A"].fields["reprompt_template"]

    labs = [opened(drafts=tmp_path) for _ in range(2)]
    for number in range(2):
        for name, lab in zip(("first", "second"), labs, strict=True):
            lab.editors["A"].load(rw.RepromptTemplate(f"{{prompt}} {name} {number}"))
            lab.wait()
    stored = [file.read_text() for file in sorted(tmp_path.glob("A*.json"), reverse=True)]
    assert [re.findall(r"(?:first|second) \d", text) for text in stored] == [
        ["first 1", "first 0"],
        ["second 1", "second 0"],
    ]
    again = opened(drafts=tmp_path)
    assert typed(again).value == "{prompt} second 1"
    press(again, "Undo")
    assert typed(again).value == "{prompt} first 1"


def test_a_folder_of_drafts_runs_no_code(tmp_path):
    (tmp_path / "m.py").write_text(
        f"open({str(tmp_path / 'ran')!r}, 'w')\ndef f(response): return 1"
    )
    chosen = dict.fromkeys(["reward", "verifier", "feedback", "method"], f"{tmp_path}/m.py:f")
    set_up = {"version": 1, "earlier": [], "now": {"chosen": chosen | {"max_completion_length": 9}}}
    (tmp_path / "set-up.json").write_text(json.dumps(set_up))
    assert opened(drafts=tmp_path).tokens.value == 9 and not (tmp_path / "ran").exists()


def test_a_file_of_questions_trains_with_no_setting_changed(smollm):
    lab = rw.reprompt_lab(smollm, Path(__file__).parents[1] / "data/capitals.csv")
    assert lab.bench.verifier == "phrase" and "could not read" not in lab.grading.value
    lab.response.value = f"It is {lab.group.problem.answer}."
    assert "This one is correct" in lab.grading.value
    lab.steps.value = 1
    press(lab, "Train")
    assert lab.run.heldout_before >= 0.5 and lab.run.heldout_after >= lab.run.heldout_before - 0.25
    assert "<td>8</td>" in re.sub(r"<td [^>]*>", "<td>", lab.result.value)
    assert "from the reward alone" in lab.result.value
