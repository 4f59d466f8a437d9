import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

import rlworkbench as rw
from rlworkbench import r2po
from rlworkbench.r2po.choice import EVIDENCE, Choices, case_evidence, choice_prompt
from rlworkbench.r2po.local_model import Chooser
from rlworkbench.r2po.settings import ChoiceSettings

SETTINGS = ChoiceSettings.checked(environment="CartPole-v1", dtype="float32")
DATA = Path(__file__).parents[1] / "data"


@pytest.fixture
def model(tiny_model):
    return str(tiny_model("llama", intermediate_size=32, max_position_embeddings=4096))


def test_the_conditions_differ_in_their_episodes_alone():
    shown = case_evidence(SETTINGS, 0)
    statistics = shown["statistics"]
    assert all(statistics in text for name, text in shown.items() if name != "bad_policy")
    assert "failure.\nstep" in shown["worst"] and "success 0" in shown["bad_policy"]
    assert "failure.\nstep" not in shown["median"] + shown["three_without_worst"]
    assert shown["worst_unnamed"] == shown["worst"].replace(
        "Its worst episode", "One of its episodes"
    )
    for one, other in [("worst", "median"), ("three", "three_without_worst")]:
        assert shown[one].count("\nstep ") == shown[other].count("\nstep ")
    for one, other in [("three", "three_worst_last"), ("worst", "worst_then_statistics")]:
        assert shown[one] != shown[other] and sorted(shown[one]) == sorted(shown[other])


@pytest.mark.slow
def test_the_chance_is_what_plain_transformers_gives(smollm):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    rows = Chooser(smollm, SETTINGS).chances({"typed": "It fell."})
    tokenizer = AutoTokenizer.from_pretrained(smollm)
    plain = AutoModelForCausalLM.from_pretrained(smollm, dtype=torch.float32)
    for row in rows[:2]:
        question = choice_prompt(SETTINGS.get_environment(), "It fell.", 0, row["change_is"])
        assert f"{row['change_is']}. Change its parameters" in question
        chat = [{"role": "user", "content": question}]
        text = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
        with torch.no_grad():
            chances = (
                plain(**tokenizer(text + "Answer:", return_tensors="pt")).logits[0, -1].softmax(-1)
            )
        by_letter = {x: float(chances[tokenizer.encode(f" {x}")[0]]) for x in "AB"}
        total = sum(by_letter.values())
        assert row["change"] == pytest.approx(by_letter[row["change_is"]] / total, abs=1e-3)
        assert row["on_letters"] == pytest.approx(total, abs=1e-3)


def scripted(chance):
    rows = [
        {"case": case, "condition": name, "wording": wording, "change_is": letter, "on_letters": 1}
        | {"change": chance(name, letter) + case / 1000}
        for case in range(5)
        for name in EVIDENCE
        for wording in range(3)
        for letter in "AB"
    ]
    return Choices(pd.DataFrame(rows), "CartPole-v1", "scripted")


def test_a_liking_for_one_letter_is_no_effect_and_no_judgement():
    choices = scripted(lambda name, letter: 0.9 if letter == "A" else 0.1)
    assert choices.interval("worst").mean == pytest.approx(0.502)
    assert choices.difference("worst", "median").mean == 0 and "Unable to judge" in choices.verdict
    biased = scripted(lambda name, _: {"bad_policy": 0.9, "worst": 0.7}.get(name, 0.2))
    assert biased.summary()["worst_minus_median"]["mean"] == pytest.approx(0.5)
    assert "raises the chance" in biased.verdict


@pytest.mark.slow
def test_later_cases_get_only_the_main_conditions(model):
    choices = rw.probe_choice("cartpole", model, cases=3, full_cases=2, steps_shown=2)
    assert (len(choices.values("worst")), len(choices.values("three"))) == (3, 2)
    assert choices.difference("three", "worst") == choices.in_full.difference("three", "worst")
    main = Choices(choices.cases.query("case == 2"), "CartPole-v1", model).summary()
    assert [*main["change"]] == ["bad_policy", "median", "worst"]


def test_bfloat16_weights_are_widened_where_the_processor_lacks_them(model, monkeypatch):
    monkeypatch.setattr("rlworkbench.policy.model.has_bfloat16", lambda: False)
    narrow = rw.load_policy(model, device="cpu", dtype="bfloat16", inference=True).model
    plain = type(narrow).from_pretrained(model, dtype=torch.bfloat16).float()
    assert narrow.model.layers[0].mlp.up_proj.weight.dtype == torch.bfloat16
    ids = torch.arange(1, 9)[None]
    torch.testing.assert_close(narrow(ids).logits, plain(ids).logits)


@pytest.mark.slow
def test_the_command_stores_and_resumes(rlwb, model, tmp_path):
    flags = ["salience", "cartpole", "--llm", model, "--choice", "--set", "steps_shown=2"]
    status, result, _ = rlwb(*flags, "--cases", 2, "--out", tmp_path / "c", "--json")
    assert status == 0 and {"bad_policy", "statistics", "median", "worst", "three"} < {
        *result["change"]
    }
    assert (result["policies"], result["wordings"], result["can_judge"]) == (2, 3, False)
    more = rw.probe_choice("cartpole", model, cases=3, out=tmp_path / "c", resume=True)
    assert more.values("worst")[:2].mean() == pytest.approx(result["change"]["worst"])
    for llm in ("simulation", "m@http://localhost:1/v1"):
        status, _, error = rlwb("salience", "--choice", "--llm", llm)
        assert status == 2 and "needs a local model" in error


def test_a_format_1_folder_opens(tmp_path):
    folder = shutil.copytree(DATA / "choice-v1", tmp_path / "choice")
    choices = rw.probe_choice("CartPole-v1", "HuggingFaceTB/SmolLM3-3B", out=folder, resume=True)
    assert choices.cases["case"].nunique() == 2 and choices.difference("worst", "median").mean > 0.1


@pytest.mark.slow
def test_typed_evidence_moves_the_chance_once_a_model_is_loaded(model):
    explorer = r2po.choice_explorer(
        scripted(lambda name, _: 0.7 if name == "worst" else 0.2), model
    )
    assert explorer.chance.value == pytest.approx(0.7) and "recorded" in explorer.caption.value
    explorer.evidence.value = "It fell."
    assert "press Load" in explorer.caption.value
    explorer.policy.value = 1
    assert explorer.evidence.value != "It fell." and "recorded" in explorer.caption.value
    explorer.policy.value = 0
    assert explorer.evidence.value == "It fell."
    explorer.children[-2].children[1].click()
    explorer.wait()
    assert "cannot judge" in explorer.status.text.value
    first = explorer.chance.value
    explorer.evidence.value = "It never fell, and it never will."
    explorer.wait()
    assert "just now" in explorer.caption.value and 0 < first != explorer.chance.value
