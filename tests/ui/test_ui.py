import subprocess
import sys

import pytest

from rlworkbench import r2po, ui
from rlworkbench.r2po.environments import find_environment
from rlworkbench.r2po.episodes import play
from rlworkbench.ui.figures import styles


def test_the_package_and_its_figures_load_no_torch():
    program = (
        "import sys, rlworkbench\n"
        "from rlworkbench import ui\n"
        "ui.lines, ui.table, ui.explorer\n"
        "print(sorted(sys.modules.keys() & {'torch', 'transformers', 'gymnasium'}))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


def test_model_text_stays_text():
    html = ui.table([{"<b>": "<script>alert(1)</script> $3 and $8"}])._repr_html_()
    assert "<script>" not in html and "<b>" not in html and "&lt;script&gt;" in html
    assert "<a" not in ui.bars({"<a href=x>": 1.0}, "<a href=x>", "x", "y").to_json()


def test_an_explorer_redraws_from_its_controls():
    def view(count, share):
        return ui.bars({"a": share}, f"{share:.0%} of {count}", "x", "y")

    count, share = ui.slider("count", 16, 2, 128), ui.slider("share", 0.1, 0, 1, 0.05)
    _, output = ui.explorer(view, count=count, share=share).children
    assert "10% of 16" in str(output.outputs)
    count.value, share.value = 3, 0.75
    assert "75% of 3" in str(output.outputs)


@pytest.mark.parametrize("name", ["CartPole", "FrozenLake", "Maze", "Nim", "Pong"])
def test_an_animation_opens_on_its_last_frame(name):
    world = find_environment(name)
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
