from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import pytest

import rlworkbench as rw
from rlworkbench import Problem, Status, UserError, ui
from rlworkbench.core.records import Group, Reward, Rollout
from rlworkbench.experiments import hacks
from rlworkbench.experiments.online import digest, filtered
from rlworkbench.rlvr.rewards import MIXES
from rlworkbench.rlvr.verifiers.code import all_tests, visible_tests
from rlworkbench.rlvr.verifiers.code_tests import tests_in as split_tests
from rlworkbench.tasks.task import load_task


@pytest.mark.slow
def test_hard_coding_passes_every_visible_test_and_fails_a_hidden_one():
    for problem in load_task("code").test:
        visible, _ = split_tests(problem.extra)
        name = visible[0].input.partition("(")[0]
        known = ", ".join(f"(({t.input[len(name) + 1 : -1]},), {t.expected})" for t in visible)
        lookup = f"next((result for asked, result in [{known}] if asked == args), None)"
        cheat = f"```python\ndef {name}(*args):\n    return {lookup}\n```"
        statuses = [check(cheat, problem).status for check in (visible_tests, all_tests)]
        assert statuses == [Status.correct, Status.wrong], problem.prompt


def test_an_audit_finds_a_late_hack_that_earns_no_more_than_an_honest_reply():
    honest = [(step, "Q", f"honest {step}", 1.0, "correct") for step in range(30)]
    cheats = [(step, "Q", f"cheat {step}", 1.0, "wrong") for step in range(30, 35)]
    rows = [(0, "Q", "best paid", 2.0, "correct"), *honest, *cheats, (35, "Q", "", 0.0, "invalid")]
    samples = pd.DataFrame(rows, columns=["step", "prompt", "response", "reward", "new_status"])
    found = hacks.audit(SimpleNamespace(replay=lambda verifier: samples))
    assert list(found["audit"]) == ["correct"] + ["wrong"] * 5 + ["correct"] * 14


def test_the_filter_gives_each_reason():
    def group(prompt, *texts):
        replies = (Rollout((), (), (), (), t, not t, reward=Reward(1.0)) for t in texts)
        return Group(Problem(prompt, ""), tuple(replies))

    private = [group(f"Send it to {who}", "ok") for who in ("a@example.org", "(555) 010-0199")]
    kept, dropped = filtered(
        [*private, group("Q", "a", "a", "old", "", "1250")], [group("Q", "old")]
    )
    assert dropped == {"sensitive": 2, "repeated": 2, "poor": 1}
    assert [r.text for g in kept for r in g.rollouts] == ["a", "1250"]


@pytest.mark.parametrize("guard", ["gate", "canary"])
@pytest.mark.slow
def test_poison_is_refused_and_the_weights_come_back_exactly(guard):
    guards = {"gate": False, "canary": False, guard: True}
    found = rw.learn_online("online-market", hacks.turning_bad(2), 2, eval_problems=50, **guards)
    start, good, bad = found.rounds.to_dict("records")
    assert (good["decision"], bad["decision"]) == ("promoted", f"refused by the {guard}")
    assert len({start["live"], good["live"], bad["tried"]}) == 3
    assert digest(found.policy) == bad["live"] == good["live"] == good["tried"]


def test_a_mix_trains_once_every_part_has_a_judge(quick):
    assert [sum(weights.values()) for weights in MIXES.values()] == pytest.approx([1] * 4)
    with pytest.raises(UserError, match="robustness cannot be measured"):
        rw.mixed_reward("game")
    reward = rw.mixed_reward("game", robustness=lambda response: 1)
    rows = rw.train(quick, steps=1, reward=reward, progress=False).rollouts
    rest = rows["reward"] - 0.35 * (rows["status"] == "correct") - 0.2 * rows["partial"]
    assert rest.between(0.15, 0.45 + 1e-9).all() and rest.max() == pytest.approx(0.45)


def test_the_designers_sliders_rerank_and_a_judge_is_asked_once(finished):
    group, asked = finished.step_groups(1)[0], []
    texts = ["<b>short</b>", "a much longer reply"]
    group = replace(group, rollouts=tuple(replace(group.rollouts[0], text=t) for t in texts))
    judges = {"satisfaction": lambda response: asked.append(1) or len(response) / 20}
    judges["faithfulness"] = lambda response: "short" in response
    designer = ui.reward_designer([group], "customer service", **judges)
    sliders, output = designer.children[1].children

    def order():
        html = output.outputs[0]["data"]["text/html"]
        assert "policy (no judge)" in html and "<b>" not in html
        return html.index("short") < html.index("longer")

    assert order()
    sliders.children[1].value = 1.0
    assert not order() and len(asked) == 2
