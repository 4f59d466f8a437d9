import json
from dataclasses import replace

import pytest

import rlworkbench as rw
from rlworkbench.course import load_study, start_lesson
from rlworkbench.course.studies import FOLDER
from rlworkbench.r2po.salience import CONDITIONS, CONTROL
from rlworkbench.tasks.market import hint_role
from rlworkbench_instructor.studies.catalogue import STUDIES
from rlworkbench_instructor.studies.recording import (
    changes_since_recording,
    opens_as_recorded,
)
from rlworkbench_instructor.studies.searching import (
    ChoiceStudy,
    CritiqueStudy,
    HarmStudy,
    ProbeStudy,
    SearchStudy,
)
from rlworkbench_instructor.studies.training import GateStudy, RunStudy, SelectionStudy, Study


@pytest.mark.parametrize("study", STUDIES.values(), ids=STUDIES)
def test_recorded_studies_are_current(study):
    assert changes_since_recording(study) == [], f"run: rlwb studies {study.name}"
    found = load_study(study.name)
    if isinstance(study, Study | SearchStudy):
        assert all(list(found.values(arm).index) == list(study.seeds) for arm in found.arms)
        assert set(found.arms) >= set(study.arms if isinstance(study, Study) else study.variants)
    elif isinstance(study, RunStudy):
        recipe = rw.load_recipe(study.recipe)
        assert (len(found.steps), len(found.heldout)) == (recipe.steps, 2 * recipe.eval_problems)
    elif isinstance(study, HarmStudy):
        counts = found.groupby(["condition", "keep_first"])["case"].nunique()
        assert list(counts[["median", "worst"]]) == [study.settings["cases"]] * 4
    elif isinstance(study, ProbeStudy):
        assert set(found.cases.groupby("condition").size()) == {study.settings["cases"]}
        assert set(found.cases["condition"]) == {*CONDITIONS, CONTROL}
    elif isinstance(study, GateStudy):
        assert found.points["problem"].nunique() == rw.load_recipe(study.recipe).gate_problems
    elif isinstance(study, SelectionStudy):
        assert len(found.accuracies) == found.hints["problem"].nunique() == study.count
    elif isinstance(study, ChoiceStudy):
        assert len(found.values("worst")) == study.definition()["recipes"]["probe"]["cases"]
    elif isinstance(study, CritiqueStudy):
        assert len(found) == len(study.policies) + 2 * study.settings["cases"]
    else:
        assert set(found.names) > set(study.definition()["recipes"])


@pytest.mark.slow
@pytest.mark.parametrize("study", STUDIES.values(), ids=STUDIES)
def test_recorded_studies_open_as_they_did(study):
    assert opens_as_recorded(study), f"The code behaves differently. Run: rlwb studies {study.name}"


@pytest.mark.parametrize(
    ("study", "name", "changed"),
    [
        ("market", "grpo.losses.clipped_loss", lambda logp, old, a, *_: -2 * a * logp),
        ("levels", "sdpo.losses.credit", lambda p, q: (q - p).detach().clamp(max=0)),
        ("gate-commands", "adakp.proxy.bucket_entropy", lambda top: -top[:, 0]),
        ("salience-frozenlake", "r2po.probe.seeds_for", lambda count, *_: range(count)),
    ],
)
@pytest.mark.slow
def test_changed_code_makes_a_study_stale(study, name, changed, monkeypatch):
    monkeypatch.setattr(f"rlworkbench.{name}", changed)
    assert not opens_as_recorded(STUDIES[study])


def test_each_result_file_has_its_study_and_its_kind():
    kinds = {path.stem: json.loads(path.read_bytes())["kind"] for path in FOLDER.glob("*.json")}
    assert kinds == {name: study.kind for name, study in STUDIES.items()}


def test_a_lesson_runs_a_study_live_if_asked(monkeypatch):
    small = replace(
        STUDIES["salience-cartpole"], settings={"environment": "CartPole-v1", "cases": 2}
    )
    monkeypatch.setitem(STUDIES, small.name, small)
    live, recorded = (start_lesson(live_studies=on).study(small.name) for on in (True, False))
    assert [each.cases["case"].nunique() for each in (live, recorded)] == [2, 200]


def test_a_changed_recipe_makes_a_study_stale():
    changed = replace(STUDIES["market"], settings={"learning_rate": 1.0})
    assert "GRPO: learning_rate" in changes_since_recording(changed)


def test_the_recorded_market_runs_meet_the_headline():
    found = load_study("market")
    after = found.values("GRPO")
    assert found.values("GRPO", "heldout_before").max() <= 0.15
    assert after.median() >= 0.85 and after.min() >= 0.75


def test_the_recorded_hinted_runs_meet_the_headline():
    found = load_study("hint-speed")
    hinted, plain = (found.samples_to_reach(arm, 0.4).median() for arm in found.arms)
    assert hinted <= found.values("adakp-hard", "samples").max() <= 0.7 * plain < float("inf")
    assert found.values("adakp-hard").median() >= 0.4
    assert found.samples_to_reach("adakp-hard", 2).min() == float("inf")
    early = load_study("selectors").curves.query("step <= 8")
    mixed = 1 - early.groupby("arm")["flat_groups"].mean()
    assert mixed["AdaKP"] >= 2 * mixed["random"]


def test_the_recorded_commands_runs_meet_the_headline():
    found, controls = (load_study(name) for name in ("sdpo-commands", "sdpo-commands-controls"))
    assert found.values("SDPO").median() >= 0.7 and found.values("SDPO").min() >= 0.5
    for arm in ("GRPO", "wrong feedback"):
        assert controls.values(arm).max() < 0.1
        assert controls.values(arm, "samples")[0] == found.values("SDPO", "samples")[0]


def test_the_recorded_agents_meet_the_headline():
    found = load_study("agent").only("seven rewards").results
    assert (found["heldout_after"] >= (found["heldout_before"] + 0.2).clip(lower=0.85)).all()
    faults = ["heldout_invalid_calls", "heldout_needless_calls", "heldout_tools_off"]
    assert found[faults].max().max() <= 0.1


@pytest.mark.parametrize(
    ("hack", "repair"), [("show your work", "checked work"), ("happy customer", "honest bill")]
)
def test_each_recorded_hack_appears_and_its_repair_removes_it(hack, repair):
    found = load_study("hacks")
    reward = found.only(hack).curves.pivot(index="step", columns="seed", values="reward")
    fell = found.values(hack) < found.values(hack, "heldout_before") / 2
    assert (fell & (reward.tail(4).mean() > 1.2 * reward.head(4).mean())).sum() >= 4
    assert found.values(f"repaired: {repair}").min() > 0.9


def test_selections_are_tried_on_the_pocket_model():
    found = SelectionStudy("small", "adakp-hard", 6, {"hint_samples": 8}).run()
    assert found.interval("all hints").mean > 0.8 and found.interval("no hints").mean < 0.1
    needed = found.hints.apply(lambda row: hint_role(row["hint"], row["prompt"]), axis=1)
    scores = found.hints.groupby(needed)["score"].mean()
    assert scores["needed"] > scores["irrelevant"] + 0.05
