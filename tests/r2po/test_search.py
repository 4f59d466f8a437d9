import gzip
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rlworkbench as rw
from rlworkbench import UserError
from rlworkbench.r2po.environments import ENVIRONMENTS
from rlworkbench.r2po.episodes import Episode, Trial
from rlworkbench.r2po.evidence import THREE, EvidenceSpec, evidence_pack, statistics_text
from rlworkbench.r2po.folder import iteration_file
from rlworkbench.r2po.search import calibrated_threshold, replay_search
from rlworkbench.r2po.settings import BASELINES, VARIANTS

DATA = Path(__file__).parents[1] / "data"


def search(variant="R2PO", llm="simulation", environment="FrozenLake", **settings):
    small = {"iterations": 4, "warmup": 5, "fresh_episodes": 10, "progress": False}
    return rw.search_policy(environment, variant, llm, **small | settings)


@pytest.mark.parametrize("environment", ENVIRONMENTS)
@pytest.mark.slow
def test_every_variant_runs_everywhere_on_one_budget(environment):
    tiny = {"iterations": 2, "episodes": 2, "warmup": 2, "max_steps": 6, "fresh_episodes": 2}
    runs = [search(variant, environment=environment, **tiny) for variant in VARIANTS | BASELINES]
    costs = {(s["episodes"], s["attempts"], s["skipped"]) for s in (r.summary() for r in runs)}
    assert costs == {(12, 4, 0)}
    assert all(run.iteration(0) == runs[0].iteration(0) for run in runs)


@pytest.mark.parametrize(
    ("variant", "first", "second", "kept"),
    [
        ("ProPS", "", "knows", 2),
        ("ProPS+", "lake", "lake knows", 2),
        ("PureSearch", "", "", 1),
        ("ActorSecondPass", "", "knows", 1),
        ("CriticOnly", "lake typical", "lake knows typical", 2),
        ("RepTraj", "", "lake typical", 1),
        ("AlwaysCritic", "", "lake typical", 1),
        ("ThreeTraj", "", "lake worst median best", 1),
        ("R2PO", "", "lake median Endings Rule", 1),
    ],
)
def test_what_each_variant_is_told(variant, first, second, kept):
    def told(call):
        prompt = call.answer.attempts[0].prompt
        assert variant not in prompt
        marks = {"lake": "lake" in prompt, "knows": prompt.count(" scored ") == 6}
        marks |= {which: f"Its {which} episode" in prompt for which in ("typical", *THREE)}
        return " ".join(filter((marks | {w: w in prompt for w in ("Endings", "Rule")}).get, order))

    order = ["lake", "knows", "typical", *THREE, "Endings", "Rule"]
    calls = search(variant, iterations=1).iteration(1)
    assert [*map(told, calls), sum(call.kept for call in calls)] == [first, second, kept]


def test_keep_best_refuses_a_revision_that_always_critic_takes(scripted):
    best, stuck = "PARAMS: [1, 0, 0, 1, 0, 0, 2, 2, 0]", f"PARAMS: {[0] * 9}"
    vandal = scripted(lambda request: stuck if request.evidence else best)
    kept = {
        variant: search(variant, vandal, "Maze").summary()["mean_return"]
        for variant in ("RepTraj", "AlwaysCritic")
    }
    assert kept == pytest.approx({"RepTraj": 1 - 0.3 / 9, "AlwaysCritic": -2 / 9})


def test_evidence():
    totals = [10, 500, 380, 500, 500]
    episodes = (
        Episode(n, t, t, "success" if t == 500 else "failure") for n, t in enumerate(totals)
    )
    pack = evidence_pack(Trial((), tuple(episodes)), EvidenceSpec((*THREE, "typical"), True), 480)
    assert [episode.total for episode in pack.shown.values()] == [10, 500, 500, 380]
    assert pack.threshold is None
    assert statistics_text(pack.summarised) == (
        "All 5 episodes. Return: mean 378, from 10 to 500. Steps: mean 378, from 10 to 500. "
        "Endings: success 3, failure 2, time limit 0."
    )


def test_the_adaptive_threshold():
    edits = [(100, 300), (200, 350), (400, 390), (450, 300), (480, 470)]
    assert calibrated_threshold(edits) == 400
    assert calibrated_threshold(edits[:2]) is calibrated_threshold(edits[3:]) is None
    assert calibrated_threshold([(1, 2), (2, 3), (3, 4)]) is None
    fixed, adaptive = (
        search(iterations=60, adaptive=on).calls.query("role == 'critic'")["threshold"]
        for on in (False, True)
    )
    assert set(fixed) == {0.85} and adaptive.head(3).isna().all() and adaptive.min() < 0.85


@pytest.mark.parametrize("variant", VARIANTS)
def test_malformed_replies_are_retried_recorded_and_skipped(scripted, variant):
    run = search(variant, scripted(lambda request: "It depends."), iterations=2)
    first = run.iteration(1)[0]
    assert [attempt.reply.text for attempt in first.answer.attempts] == ["It depends."] * 3
    assert "could not be used: it had no PARAMS line" in first.answer.attempts[1].prompt
    assert (first.trial, first.kept) == (None, False)
    assert [run.summary()[k] for k in ("episodes", "skipped", "mean_return")] == [100, 4, None]
    mended = search(variant, scripted(lambda request: None if request.complaint else ""))
    assert [mended.summary()[key] for key in ("attempts", "skipped")] == [16, 0]


def test_a_skipped_critic_leaves_the_proposal(scripted):
    run = search("AlwaysCritic", scripted(lambda request: "NaN" if request.evidence else None))
    assert [call.kept for call in run.iteration(1)] == [True, False]


@pytest.mark.parametrize("variant", ["R2PO", "CriticOnly", "ProPS"])
@pytest.mark.slow
def test_an_interrupted_search_resumes_exactly(tmp_path, scripted, variant):
    def stop(request):
        if "iteration 18 " in request.progress:
            raise KeyboardInterrupt

    settings = {"iterations": 30, "history": 6, "adaptive": variant == "R2PO"}
    with pytest.raises(KeyboardInterrupt):
        search(variant, scripted(stop), out=tmp_path / "a", **settings)
    assert rw.load_search(tmp_path / "a").summary()["iterations"] == 17
    asked = scripted()
    again = rw.search_policy("FrozenLake", variant, asked, out=tmp_path / "a", resume=True)
    whole = search(variant, scripted(), **settings)
    assert [*again.iterations()] == [*whole.iterations()] and again.result == whole.result
    assert len(asked.requests) == 26 and {len(r.history) for r in asked.requests} == {6}


def test_a_run_is_never_overwritten_or_mixed(tmp_path, scripted):
    out = search().folder
    for message, settings in {
        "already holds a run": {},
        "seed=0, not 1": {"resume": True, "seed": 1},
        "llm='simulation', not 'scripted'": {"resume": True, "llm": scripted()},
        "already has 4 iterations": {"resume": True, "iterations": 2},
    }.items():
        with pytest.raises(UserError, match=message):
            search(out=out, **settings)
    assert rw.load_search(out).result and search(out=out, resume=True, iterations=5).iteration(5)


def test_the_score_comes_from_episodes_that_the_search_never_played():
    run = search(iterations=80, fresh_episodes=2000)
    seeds = [e.seed for calls in run.iterations() for c in calls for e in c.trial.episodes]
    assert len(set(seeds)) == len(seeds) == run.summary()["episodes"]
    assert run.result["best_stored_mean"] > run.best_return + 0.05


def test_a_format_1_search_opens_replays_and_resumes(rlwb, tmp_path):
    out = shutil.copytree(DATA / "search-v1", tmp_path / "old")
    status, result, _ = rlwb("r2po", out, "--replay", "--json")
    assert (status, result["differences"], result["episodes"]) == (0, [], 35)
    assert "Its median episode" in rw.load_search(out).iteration(2)[1].answer.attempts[0].prompt
    more = search(environment="Nim", episodes=5, warmup=3, out=out, resume=True, iterations=3)
    assert more.summary()["episodes"] == 45

    path = iteration_file(out, 1)
    path.write_bytes(
        gzip.compress(
            gzip.decompress(path.read_bytes()).replace(b'"total": ', b'"total": 5, "x": ')
        )
    )
    assert "damaged" in rlwb("r2po", out, "--replay")[2]
    path.write_bytes(path.read_bytes()[:20] + bytes(200))
    assert "Cannot read" in rlwb("r2po", out, "--replay")[2]
    path.unlink()
    assert "Cannot read" in rlwb("r2po", out, "--replay")[2]


def test_a_released_half_done_search_resumes_to_the_result_of_that_release(tmp_path):
    out = shutil.copytree(DATA / "search-half-done", tmp_path / "old")
    assert rw.load_search(out).summary()["iterations"] == 4
    resumed = rw.search_policy("CartPole-v1", out=out, resume=True, progress=False)
    kept = resumed.calls.query("iteration > 4 and kept")["mean"]
    assert kept.tolist() == [116.25, 10.75, 134, 198.75, 200, 200]
    assert resumed.best_params == (6, 6, -5.8, -3.4, 5.1, 4.7, -6, 6, -2, -2.2)
    assert (resumed.best_return, resumed.summary()["simulated_episodes"]) == (200, 320)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"episodes": 5', '"episodes": 0', r"damaged \(settings.episodes"),
        ('"answered_by"', '"answered"', r"damaged \(answered_by"),
        ('"version": 1', '"version": 3', "Upgrade rlworkbench"),
    ],
)
def test_a_damaged_or_newer_search_is_refused(tmp_path, old, new, message):
    path = shutil.copytree(DATA / "search-v1", tmp_path / "old") / "search.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        rw.load_search(path.parent)


def test_comparisons_do_not_reward_keep_best_for_luck(scripted, optimal_table):
    environment = ENVIRONMENTS["FrozenLake-v1"]
    same = scripted(lambda request: environment.space.text(optimal_table(environment.transitions)))
    arms = {name: {"variant": name, "llm": same} for name in ("RepTraj", "AlwaysCritic")}
    arms["mute"] = {"llm": scripted(lambda request: "")}
    run = rw.compare_searches(
        arms, [0], environment=environment.name, iterations=10, progress=False
    )
    lucky, plain = (run.runs[arm][0].summary()["mean_return"] for arm in run.arms[:2])
    assert lucky > plain and run.difference(*run.arms[:2], "mean_return").mean == 0
    assert run.table()["skipped calls"].tolist() == [0, 0, 20]


def test_a_replay_notices_other_episodes():
    run = search(environment="Nim")
    path = iteration_file(run.folder, 0)
    text = gzip.decompress(path.read_bytes())
    path.write_bytes(gzip.compress(text.replace(b'"total": -1.0', b'"total": 1.0', 1)))
    (difference,) = replay_search(run)
    assert difference.startswith("iteration 0, warm-up")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("Maze --variant R2P0", "Did you mean 'R2PO'"),
        ("Maze --iterations -1", "iterations is -1"),
        ("Maze --set episode=3", "Did you mean 'episodes'"),
        ("Maze --set out=x", "Unknown setting"),
        ("Maze --set threshold=NaN", "finite"),
        ("Maze --variant props --set adaptive=true", "no revision rule"),
        ("Maze --variant random-search --llm pocket", "no language model"),
        ("Maze --llm gpt-oss:20b", "MODEL@URL"),
        ("Maze --llm localhost:11434", "MODEL@URL"),
        ("nowhere --replay", "no policy search"),
    ],
)
def test_mistakes_get_one_line_and_leave_nothing(rlwb, tmp_path, arguments, message):
    status, _, error = rlwb("r2po", *arguments.split())
    assert status == 2 and message in error and error.count("\n") == 1
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
def test_the_default_is_labelled_and_loads_no_model_or_client():
    code = "import sys, rlworkbench as rw; print(rw.search_policy('Nim', iterations=1))"
    code += "; assert not {'torch', 'openai'} & set(sys.modules)"
    assert b"Simulation" in subprocess.check_output([sys.executable, "-c", code])


@pytest.mark.slow
def test_cart_pole_is_solved(rlwb):
    status, result, _ = rlwb("r2po", "CartPole-v1", "--json")
    assert (status, result["episodes"]) == (0, 4400) and result["best_return"] >= 475
    assert result["answered_by"] == "simulation" and result["simulated_episodes"] % 32 == 0


@pytest.mark.slow
@pytest.mark.parametrize("environment", ["Maze", "InvertedPendulum-v5"])
def test_stable_baselines_gets_the_same_episodes(rlwb, environment):
    flags = ["--variant", "sb3-a2c", "--iterations", 2, "--set", "warmup=4", "--json"]
    status, result, _ = rlwb("r2po", environment, *flags)
    assert (status, result["episodes"]) == (0, 160)
    assert result["best_return"] > (0.9 if environment == "Maze" else 5)
