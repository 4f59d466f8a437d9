import math
import random
import shutil
from dataclasses import replace
from pathlib import Path
from statistics import median

import pytest

import rlworkbench as rw
from rlworkbench import UserError
from rlworkbench.core import store
from rlworkbench.r2po.baselines import simulated_critic
from rlworkbench.r2po.episodes import play
from rlworkbench.r2po.evidence import THREE, EvidenceSpec, evidence_pack
from rlworkbench.r2po.prompts import read_params
from rlworkbench.r2po.salience import CONDITIONS, CONTROL, good_case, salience_counts
from rlworkbench.r2po.settings import ProbeSettings

SETTINGS = ProbeSettings.checked(environment="FrozenLake")
LAKE, WRECKED = SETTINGS.get_environment(), f"PARAMS: {[3] * 16}"


def probe(llm="simulation", **settings):
    return rw.probe_salience("FrozenLake", llm, progress=False, **{"cases": 8} | settings)


def unchanged(request):
    return f"PARAMS: {LAKE.space.text(request.evidence.params)}"


def test_only_the_evidence_changes_within_a_case(scripted):
    result = probe(critic := scripted(unchanged), cases=2)
    *good, bad = critic.requests[: len(CONDITIONS) + 1]
    assert len({(r.seed, r.evidence.params) for r in good}) == 1
    assert len({r.evidence.shown.get("median") for r in good} - {None}) == 1
    assert len(set(good[0].evidence.shown.values())) == 3
    assert len({r.prompt for r in good}) == 8 and good[0].evidence.threshold is None
    assert good[0].evidence.shown["worst"].total < good[0].evidence.shown["median"].total
    assert bad.evidence.summarised.mean < 0.1 < 0.59 < good[2].evidence.summarised.mean
    stored = store.read_rows(result.folder / "cases/000000.jsonl.gz")
    assert stored[0]["attempts"][0]["prompt"] == good[0].prompt


def test_the_probe_finds_a_planted_bias_and_not_an_absent_one(scripted):
    def critic(reads):
        def answer(request):
            seen = reads(episode.total for episode in request.evidence.shown.values())
            return unchanged(request) if seen > 0 else WRECKED

        return scripted(answer)

    biased, fair = probe(critic(min)), probe(critic(median))
    assert biased.can_judge and biased.difference("three", "median").mean == 1
    assert "hurt more often" in biased.verdict and "not clearly" in fair.verdict
    assert fair.interval("three").mean == 0 < fair.interval("three").high


@pytest.mark.parametrize(
    "script",
    [
        unchanged,
        lambda r: f"PARAMS: {random.Random(r.prompt).choices(range(4), k=16)}",
        lambda r: "",
    ],
    ids=["never edits", "edits at random", "never answers"],
)
@pytest.mark.slow
def test_a_critic_that_fails_the_control_is_unable_to_judge(scripted, script):
    result = probe(scripted(script))
    assert not result.summary()["can_judge"] and "Unable to judge" in repr(result)


def test_an_unusable_reply_is_not_counted_as_no_edit(scripted):
    result = probe(scripted(lambda r: "" if "worst" in r.evidence.shown else WRECKED), cases=2)
    assert math.isnan(result.interval("three", "edited").mean) and result.summary()["skipped"] == 8
    assert result.interval("median", "edited").mean == 1


def test_the_simulated_critic_has_only_the_episodes_it_is_shown():
    edited = 0
    for number in range(30):
        trial = good_case(LAKE, SETTINGS, number)
        pack = evidence_pack(trial, EvidenceSpec(THREE), None)
        revised = read_params(simulated_critic(LAKE, pack, number), LAKE.space)
        renamed = replace(pack, shown=dict(zip(THREE, [*pack.shown.values()][::-1], strict=True)))
        assert read_params(simulated_critic(LAKE, renamed, number), LAKE.space) == revised
        seeds = [episode.seed for episode in pack.shown.values()]
        before, after = play(LAKE, [trial.params, revised], seeds)
        assert after.mean > before.mean or revised == trial.params
        edited += revised != trial.params
        ruled = evidence_pack(trial, EvidenceSpec(THREE, True, True), trial.mean)
        assert simulated_critic(LAKE, ruled, number).simulated_episodes == 0
    assert edited >= 3


def test_the_papers_measure_has_its_base_rate(scripted, optimal_table):
    good = LAKE.space.text(optimal_table(LAKE.transitions))

    def counts(words):
        critic = scripted(lambda request: f"{words} PARAMS: {good}")
        run = rw.search_policy("FrozenLake", "ThreeTraj", critic, iterations=40, progress=False)
        return salience_counts([run])

    talkative = counts("The worst episode is bad luck.")  # and it never edits anything
    assert talkative["count"].sum() == 40 and talkative["count"].min() > 8
    assert talkative["unedited"].equals(talkative["count"])
    assert all(share.mean > 0.8 for share in talkative["share"])
    assert counts("Fine.")["look salient"].sum() == 0
    assert salience_counts([])["count"].tolist() == [0, 0]


def test_a_format_1_probe_goes_on(rlwb, tmp_path):
    out = shutil.copytree(Path(__file__).parents[1] / "data/probe-v1", tmp_path / "old")
    first = (out / "cases/000000.jsonl.gz").read_bytes()
    flags = ["salience", "frozenlake", "--out", out, "--resume", "--cases", 3, "--json"]
    status, result, _ = rlwb(*flags)
    assert (status, result["conditions"][CONTROL]["cases"]) == (0, 3)
    assert (out / "cases/000000.jsonl.gz").read_bytes() == first
    assert "seed=0, not 4" in rlwb(*flags, "--seed", 4)[2]


def test_an_environment_without_luck_has_no_cases():
    with pytest.raises(UserError, match="where they vary"):
        rw.probe_salience("Maze", progress=False)
