import re
import shutil
from functools import partial
from html import unescape
from pathlib import Path

import pandas as pd
import pytest
from scipy.stats import ttest_rel

import rlworkbench as rw
from rlworkbench import UserError, ui
from rlworkbench.experiments.comparison import Comparison

DATA = Path(__file__).parents[1] / "data"


def scaled(verdict, by):
    return by * verdict.score


@pytest.fixture(scope="module")
def swept(quick, tmp_path_factory):
    arms = {
        "GRPO, plain": {"reward": partial(scaled, by=1)},
        "reversed": {"reward": partial(scaled, by=-1), "epsilon": 0.1},
    }
    folder, how = tmp_path_factory.mktemp("swept"), {"data": "market-staples", "eval_samples": 4}
    return folder, rw.compare(quick, arms, [0, 1], out=folder, workers=1, progress=False, **how)


def test_compares_own_folder_reads_back_as_it_was(swept):
    folder, live = swept
    found = rw.compare_runs(folder)
    assert found.results.equals(live.results) and found.curves.equals(live.curves)
    assert found.arms == ["GRPO, plain", "reversed"] and found.warnings == []
    assert sorted(found.settings["setting"]) == ["epsilon", "reward"]
    assert found.replies.groupby("prompt").size().tolist() == [2] * 6


def test_paired_differences_equal_scipys(swept):
    found = rw.compare_runs(swept[0])
    by_problem = [
        pd.DataFrame(
            [sum(r.correct for r in group.rollouts) / 4 for group in run.evaluation("after").groups]
            for run in found.runs[arm]
        ).mean()
        for arm in found.arms
    ]
    by_seed = [found.values(arm) for arm in found.arms]
    for column, (first, second) in {"seed": by_seed, "problem": by_problem}.items():
        low, high = ttest_rel(second, first).confidence_interval()
        assert found.differences[f"paired by {column}"][0].endswith(f"[{low:z.2f}, {high:z.2f}]")


def test_loose_runs_make_one_arm_only_if_the_seed_alone_differs(quick):
    settings = [{"seed": 0}, {"seed": 1}, {"seed": 2, "learning_rate": 1e-3}]
    runs = [rw.train(quick, steps=1, progress=False, **how) for how in settings]
    found = rw.compare_runs(runs[0], str(runs[1].folder), runs[2].folder)
    assert found.table()["seeds"].tolist() == [2, 1] and found.settings.values.tolist() == [
        ["learning_rate", 2.5e-4, 1e-3]
    ]
    assert "also differ in: learning_rate" in rw.compare_runs({"all": runs}).warnings[0]
    with pytest.raises(UserError, match="one seed twice"):
        rw.compare_runs({"a": [runs[0], runs[0]]})


def test_other_test_sets_evaluators_and_unfinished_runs_are_pointed_out(
    quick, finished, rlwb, tmp_path
):
    other = rw.train(quick, steps=1, evaluator=lambda: True, progress=False, out=tmp_path / "kind")
    old = DATA / "released/folders/sdpo-half-done"
    status, result, said = rlwb("compare", finished.folder, other.folder, old, "--json")
    assert status == 0 and all(
        words in said for words in ("test sets", "evaluators", "interrupted")
    )
    assert [row["paired by problem"] == "–" for row in result["differences"]] == [False, True]
    assert {row["arm"] for row in result["curves"]} == {finished.folder.name, "kind", old.name}


def test_the_command_prints_its_tables_and_draws_the_curves(swept, rlwb, tmp_path):
    status, text, _ = rlwb("compare", swept[0], "--plot", tmp_path / "curves.html")
    assert status == 0 and all(f"\n{n}:" in text for n in ("differences", "settings", "replies"))
    assert "GRPO, plain" in (tmp_path / "curves.html").read_text()
    for wrong in (["--plot", tmp_path / "curves.html"], ["--seeds", 2], [tmp_path / "none"]):
        assert rlwb("compare", swept[0], *wrong)[0] == 2


def test_a_table_keeps_the_figures_of_a_small_number():
    rows = [{"arm": "a", "seed": n, "heldout_before": 0.4885, "heldout_after": 0.5} for n in (0, 1)]
    table = Comparison(pd.DataFrame(rows).assign(samples=123456.4), None).table(
        "heldout_before", "samples"
    )
    assert (table["heldout_before"][0], table["samples"][0]) == (0.4885, 123456)


def test_rollouts_keep_the_files_columns(quick, tmp_path):
    rows = pd.read_csv(DATA / "problems.csv")
    rows.assign(level=rows["question"].str.len(), step="mine").to_json(
        tmp_path / "a.jsonl", orient="records", lines=True
    )
    samples = rw.train(quick, data=tmp_path / "a.jsonl", steps=1, progress=False).rollouts
    assert samples["level"].equals(samples["prompt"].str.len())
    assert (set(samples["step"]), set(samples["data_step"])) == ({1}, {"mine"})


def test_the_browser_filters(finished):
    def listed(**filters):
        html = ui.rollout_view(finished, **filters).data
        return re.findall(r"step (\d+), group \d+: (\w+), reward (\d)", html), html

    right = finished.rollouts.query("2 <= step <= 3 and status == 'correct'")
    for filters in ({"status": "correct"}, {"rewards": (0.5, 1)}):
        shown, html = listed(steps=(2, 3), **filters)
        assert shown == [(str(step), "correct", "1") for step in right["step"].head(12)] != []
        assert f"{len(right)} of 256 samples" in html
    assert listed(page=2)[0] != [] == listed(status="timeout")[0]


def test_the_browser_colours_each_token_by_its_own_advantage(quick, tmp_path):
    rows = [{"question": f"<b>What</b> does kite cost{'?' * n}", "answer": "2"} for n in range(9)]
    pd.DataFrame(rows).to_csv(tmp_path / "a.csv", index=False)
    how = {"method": "sdpo", "steps": 1, "feedback": lambda: "kite $2", "data": tmp_path / "a.csv"}
    run = rw.train(quick, progress=False, **how)
    html = ui.rollout_view(run).data
    tokens = re.findall(r'title="advantage (\S+)"[^>]*>([^<]*)', html.split("<b>step")[1])
    advantages, first = [float(a) for a, _ in tokens], run.rollouts.iloc[0]
    assert unescape("".join(text for _, text in tokens)).startswith(first["response"])
    assert sum(advantages) / len(advantages) == pytest.approx(first["advantage"], abs=1e-3)
    assert len(set(advantages)) > 1 and "<b>What" not in html


@pytest.mark.parametrize("name", ["run-v1", "run-v2", "run-v3"])
def test_each_format_opens_in_the_browser_and_resumes(name, tmp_path):
    run = rw.load_run(shutil.copytree(DATA / name, tmp_path / "run"))
    assert run.info["version"] == int(name[-1])
    assert "16 of 16 samples" in ui.rollout_browser(run).children[1].outputs[0]["data"]["text/html"]
    how = {"data": DATA / "problems.csv", "out": run.folder, "resume": True, "progress": False}
    assert rw.train(run.folder / "recipe.yaml", steps=3, **how).steps == 3


def test_two_arms_of_one_name_are_refused(finished):
    with pytest.raises(rw.UserError, match="Two arms are called 'x'"):
        rw.compare_runs({"x": finished}, {"x": finished})
