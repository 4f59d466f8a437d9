import pytest

from rlworkbench import r2po, ui
from rlworkbench.r2po.environments import find_world
from rlworkbench.r2po.episodes import play
from rlworkbench.ui.figures import styles


def test_model_text_stays_text():
    html = ui.table([{"<b>": "<script>alert(1)</script> $3 and $8"}])._repr_html_()
    assert "<script>" not in html and "<b>" not in html and "&lt;script&gt;" in html
    assert "<a" not in ui.bars({"<a href=x>": 1.0}, "<a href=x>", "x", "y").to_json()


def test_an_explorer_redraws_from_its_controls():
    explorer = ui.mixed_groups_explorer()
    controls, output = explorer.children
    controls.children[0].value, controls.children[1].value = 0.5, 3
    assert "75% of groups of 3" in str(output.outputs)


@pytest.mark.parametrize("name", ["CartPole", "FrozenLake", "Maze", "Nim", "Pong"])
def test_an_animation_opens_on_its_last_frame(name):
    world = find_world(name)
    params = (1,) * world.space.count
    drawn = r2po.animate_episode(world, params, 0, "title")
    assert int(drawn.frames[-1].name) == play(world, [params], [0])[0].episodes[0].length
    assert [trace.y for trace in drawn.data] == [trace.y for trace in drawn.frames[-1].data]


def test_a_method_keeps_its_colour_and_no_two_arms_look_alike():
    arms = ["mine", "SDPO", "GRPO, fresh", "grpo-hard", "coin flip", "yours"]
    found = styles(arms)
    assert all(styles([arm])[arm][0] == found[arm][0] for arm in arms[1:5])
    assert found["grpo-hard"][0] == found["GRPO, fresh"][0] != found["SDPO"][0]
    assert len(set(found.values())) == len(arms)
