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
    made = rw.reprompt_lab(
        *arguments or ["pocket"], **small | {"other": "feedback-only"} | settings
    )
    made.wait()
    return made


def press(lab, label, wait=True):
    def buttons(box):
        for child in getattr(box, "children", ()):
            yield from [child] if isinstance(child, widgets.Button) else buttons(child)

    next(button for button in buttons(lab) if button.description == label).click()
    if wait and hasattr(lab, "wait"):
        lab.wait()


def said(lab, page):
    """Its status, and its result."""
    return lab.actions[page].status.text.value + lab.actions[page].shown.value


def shown(lab, side="A"):
    lab.wait()
    return lab.edit.previews[side].value, lab.edit.heat_maps[side].value


def test_an_edit_redraws_its_side_with_one_pass_of_the_model(lab):
    before, other, passes = shown(lab), shown(lab, "B"), []
    lab.bench.model.policy.model.register_forward_hook(lambda *_: passes.append(1))
    lab.edit.editors["A"].fields["reprompt_template"].value = "{prompt} Hm."
    after = shown(lab)
    assert " Hm." in after[0] and "never sees" in after[0] and after[1] != before[1]
    assert shown(lab, "B") == other and len(passes) == 1


def test_the_preview_does_not_wait_for_the_model(lab):
    with lab.bench.model.lock:
        old = lab.edit.heat_maps["A"].value
        lab.edit.editors["A"].fields["reprompt_template"].value = "{prompt} Hm."
        assert " Hm." in lab.edit.previews["A"].value and lab.edit.heat_maps["A"].value == old
    assert shown(lab)[1] != old


def test_a_misspelling_is_shown_and_the_lab_recovers(lab):
    field, before = lab.edit.editors["A"].fields["reprompt_template"], shown(lab)
    good, field.value = field.value, "{promt}"
    assert "Did you mean {prompt}?" in shown(lab)[0] and "<span" not in shown(lab)[1]
    press(lab, "Start training")
    assert "Did you mean" in said(lab, "Train") and lab.run is None
    field.value = good
    assert shown(lab) == before


def test_an_edited_response_is_graded_again_and_edited_feedback_is_used(lab):
    lab.edit.response.value = lab.edit.group.problem.solution
    assert "(correct)" in lab.edit.sample.label and lab.edit.feedback.value == ""
    assert "no teacher" in shown(lab, "B")[0]
    lab.edit.feedback.value = "kite $9"
    assert "kite $9" in shown(lab, "B")[0]
    lab.edit.response.value = "x" * 5000
    assert "does not fit" in lab.edit.grading.value


def test_text_stays_text(lab):
    attack = '"><script>alert(1)</script>'
    lab.edit.response.value = attack
    lab.edit.feedback.value = lab.edit.editors["B"].fields["feedback_template"].value = attack
    lab.chosen.value = "B"
    press(lab, "Save the template")
    press(lab, "Rank A and B")
    html = "".join([*shown(lab, "B"), said(lab, "Export"), said(lab, "Rank")])
    assert "<script" not in html and "&lt;script&gt;" in html


def test_rank_train_and_export_use_the_edited_template(lab, tmp_path):
    lab.edit.editors["B"].fields["max_reprompt_len"].value = 77
    lab.chosen.value = "B"
    press(lab, "Rank A and B")
    assert "control: shuffled" in said(lab, "Rank") and {"A", "B"} < set(lab.ranking.names)
    press(lab, "Start training")
    assert lab.run.recipe["template"]["max_reprompt_len"] == 77 and lab.run.status == "finished"
    press(lab, "Save the template")
    assert rw.RepromptTemplate.load(tmp_path / "runs/template/verl.yaml") == lab.template("B")
    assert "control: shuffled" in said(lab, "Rank") and "after training" in said(lab, "Train")


def test_your_own_problems_survive_a_model_switch_and_a_bad_name(tiny_model):
    problems = [market.basket("tea"), ("2+2?", "4"), {"question": "3+3?", "answer": 6}]
    lab = rw.reprompt_lab("pocket", problems, max_completion_length=4)
    assert "In use: pocket" in lab._in_use.value and "not to its wording" in lab._in_use.value
    lab.model.value = "./nowhere"
    press(lab, "Load model")
    assert "No model at" in lab.status.text.value and "In use: pocket" in lab._in_use.value
    lab.model.value = str(tiny_model("gpt2"))
    press(lab, "Load model")
    lab.edit.problem.value = 2
    assert "gpt2" in lab._in_use.value and "wording" not in lab._in_use.value
    asked = lab.bench.problems[1].prompt
    assert asked in (problems[0].prompt, "2+2?", "3+3?") and asked in shown(lab)[0]


def test_edits_survive_a_restart_even_half_typed_and_can_still_be_undone(lab):
    lab.edit.editors["A"].fields["reprompt_template"].value = "{promt} Hm."
    lab.edit.editors["B"].start.value = "retry-dialogue"
    again = opened()
    assert again.edit.editors["A"].fields["reprompt_template"].value == "{promt} Hm."
    assert again.template("B") == PRESETS["retry-dialogue"]
    press(again.edit.editors["A"], "Undo")
    assert again.template("A") == opened().template("A") == PRESETS["default"]
    assert opened(template="bare").template("B") == PRESETS["feedback-only"]  # another lab


@pytest.mark.parametrize("damage", ["{", '{"version": 1, "now": 3, "earlier": []}'])
def test_a_damaged_draft_is_set_aside(lab, damage):
    lab.drafts.mkdir(parents=True, exist_ok=True)
    (lab.drafts / "A.json").write_text(damage)
    assert "could not be read" in opened().edit.editors["A"].note.value
    assert [path.read_text() for path in lab.drafts.glob("*.unread")] == [damage]


def test_a_format_1_draft_opens(tmp_path):
    (tmp_path / "A.json").write_text((Path(__file__).parents[1] / "data/draft-v1.json").read_text())
    assert opened(drafts=tmp_path).template("A").render("Q", "S") == "Q Mine."


def test_a_preset_does_not_wipe_edits(lab):
    editor = lab.edit.editors["A"]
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
    editor = lab.edit.editors["A"]
    for label in ("Make it a conversation", "Add a turn", "Add a turn"):
        press(editor, label)
    first, second, *_ = editor.fields["reprompt_template"].children[0].children
    first.children[1].value, second.children[1].value = "{prompt}", "{response}"
    assert [turn.role for turn in lab.template().reprompt_template] == ["user", "assistant", "user"]
    preview = shown(lab)[0]
    assert preview.index(">assistant<") < preview.index('title="response"')
    press(second, "✕")
    assert len(lab.template().reprompt_template) == 2


def test_an_exported_folder_opens_and_trains_and_turns_are_not_flattened(lab, tmp_path):
    lab.edit.editors["A"].start.value = "retry-dialogue"
    press(lab, "Save the template")
    folder = tmp_path / "runs/template"
    assert str(folder) in said(lab, "Export") and "no file for TRL" in said(lab, "Export")
    assert [path.name for path in folder.iterdir()] == ["rlworkbench.yaml"]
    press(lab, "Save the template")  # as a double click does
    assert not folder.with_name("template-2").exists()
    lab.edit.editors["B"].file.value = str(folder)  # as Enter does
    assert lab.template("B") == rw.load_recipe("sdpo-hard", template=str(folder)).template
    assert lab.template("B") == PRESETS["retry-dialogue"]


def test_a_ranking_has_a_verdict_and_is_marked_once_its_template_changes(lab):
    lab.edit.editors["B"].fields["reprompt_template"].value = "{prompt} Hm."
    page = lab.actions["Rank"]
    page.count.value = 24
    press(lab, "Rank A and B")
    verdict = page.shown.value.partition("</p>")[0]
    assert verdict.index("no reprompt: A.") < verdict.index("A beats B") and not page.outdated.value
    assert lab.ranking.replies["reply"][0] in page.shown.value
    lab.edit.editors["B"].fields["max_reprompt_len"].value = 99
    assert "template B changed" in page.outdated.value
    press(lab.edit.editors["B"], "Undo")
    assert not page.outdated.value


def test_a_double_click_trains_once(lab, tmp_path):
    press(lab, "Start training", wait=False)
    press(lab, "Start training")
    assert [path.parent for path in tmp_path.glob("runs/*/run.json")] == [lab.run.folder]


@pytest.mark.parametrize("name", ["Rank", "Search"])
def test_stop_ends_the_work_and_gives_the_controls_back(lab, name):
    page = lab.actions[name]
    with lab.bench.model.lock:  # so that the job cannot finish first
        page.go.click()
        assert page.count.disabled and lab.actions["Train"].go.disabled
        press(page, "Stop", wait=False)
    assert lab.ranking is None and lab.search is None
    assert "Stopped." in said(lab, name) and not page.count.disabled
    press(lab, "Rank A and B")
    assert lab.ranking is not None


def test_stopping_training_saves_the_run(lab):
    lab.actions["Train"].steps.value = 500
    press(lab, "Start training", wait=False)
    press(lab, "Stop")
    assert lab.run.status == "interrupted" and lab.run.model_dir.exists()


def test_unreadable_responses_get_a_warning_and_another_verifier_reads_them():
    problems = [(f"What is the capital of {name}?", "Paris") for name in ("France", "Gaul", "Lys")]
    lab = opened("pocket", problems, num_generations=1)
    assert lab.bench.verifier == "phrase"
    lab.verifier.value = "answer"
    lab.wait()
    lab.edit.response.value = "The capital of France is Paris."
    assert (
        "1 invalid" in lab.edit.grading.value and "could not read 1 of 1" in lab.edit.trouble.value
    )
    lab.verifier.value = "phrase"
    lab.wait()
    lab.edit.response.value = "The capital of France is Paris."
    assert "1 correct" in lab.edit.grading.value and "could not read" not in lab.edit.trouble.value
    press(lab, "Start training")
    assert lab.run.info["evaluator"] == "phrase"
    assert opened("pocket", problems, num_generations=1).bench.verifier == "phrase"


def test_what_a_search_found_goes_into_the_other_editor_and_can_be_undone(lab):
    for editor in lab.edit.editors.values():
        editor.fields["reprompt_template"].value = "{prompt} Hm."
    before, page = lab.template("B"), lab.actions["Search"]
    page.count.value, page.budget.value = 24, 3
    press(lab, "Find a better template")
    assert "found beats start" in said(lab, "Search") and lab.template("B") == before
    press(lab, "Use what was found as B")
    assert lab.template() == lab.template("B") == lab.search.template != lab.template("A")
    press(lab.edit.editors["B"], "Undo")
    assert lab.template("B") == before


def test_a_change_of_the_set_up_changes_nothing_else_and_the_call_wins(lab, tiny_model):
    lab.edit.problem.value, lab.actions["Train"].steps.value = 3, 7
    attempts, recipe = [r.text for r in lab.edit.group.rollouts], lab.bench.recipe
    lab.verifier.value = "exact"
    lab.wait()
    assert lab.bench.recipe == recipe.changed(verifier="exact")
    assert [r.text for r in lab.edit.group.rollouts] == attempts
    assert lab.actions["Train"].steps.value == 7
    assert opened().bench.verifier == "exact" and "verifier" in opened().edit.first_step.value
    assert opened(verifier="answer").bench.verifier == "answer"

    lab.model.value = model = str(tiny_model("gpt2"))
    press(lab, "Load model")
    assert (lab.bench.recipe.model, lab.bench.recipe.data) == (model, recipe.data)
    assert opened(None, "market").bench.recipe.model == model
    assert opened("pocket").bench.recipe.model == "pocket"


def test_a_saved_server_is_not_asked_until_it_is_loaded(tmp_path):
    set_up = {"version": 1, "earlier": [], "now": {"chosen": {"model": "m@http://"}}}
    (tmp_path / "set-up.json").write_text(json.dumps(set_up))
    lab = opened(None, "market", drafts=tmp_path)
    assert lab.bench.recipe.model == "pocket" and "press Load model" in lab.status.text.value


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
        return lab.edit.editors["A"].fields["reprompt_template"]

    labs = [opened(drafts=tmp_path) for _ in range(2)]
    for number in range(2):
        for name, lab in zip(("first", "second"), labs, strict=True):
            lab.edit.editors["A"].load(rw.RepromptTemplate(f"{{prompt}} {name} {number}"))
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
    assert lab.bench.verifier == "phrase" and "could not read" not in lab.edit.trouble.value
    lab.edit.response.value = f"It is {lab.edit.group.problem.answer}."
    assert "This one is correct" in lab.edit.grading.value
    lab.actions["Train"].steps.value = 1
    press(lab, "Start training")
    assert lab.run.heldout_before >= 0.5 and lab.run.heldout_after >= lab.run.heldout_before - 0.25
    assert "on 8 test problems" in said(lab, "Train")
    assert "from the reward alone" in said(lab, "Train")
