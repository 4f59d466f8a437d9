"""`rlwb lab` in a real browser: every widget draws, and its controls redraw it.

RLWB_WIDGETS=7 runs them under ipywidgets 7.7, which Colab has.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import nbformat
import psutil
import pytest

pytestmark = pytest.mark.slow
SEVEN = os.environ.get("RLWB_WIDGETS") == "7"
HANDLE = ".ui-slider-handle" if SEVEN else ".noUi-handle"  # each has its own kind of slider
CELLS = [
    "import rlworkbench as rw; from rlworkbench import course, ui; lesson = course.start_lesson()",
    "def view(rate, size):\n"
    "    return ui.lines({'a': {0: 0, rate: size}}, f'groups of {size}', 'x', 'y')\n"
    "rate, size = ui.slider('rate', 0.1, 0, 1, 0.01), ui.slider('size', 16, 2, 128)\n"
    "ui.explorer(view, rate=rate, size=size)",
    "ui.curve_explorer(lesson.study('dapo'))",
    "with ui.LivePlot() as plot:\n"
    "    run = rw.train('grpo-market', steps=3, eval_problems=2, callbacks=[plot])",
    "ui.explorer(lambda step: ui.group_at(run, step), step=ui.slider('step', 1, 1, 3))",
    "ui.table([['<script>x</script> pear $3, total 3. kite $2']])",
]


@pytest.fixture(scope="session")
def widgets7_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("widgets7")
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--retries=1", "--target", folder]
    wanted = ["ipywidgets==7.7.1", "jupyterlab_widgets==1.1.11", "ipython_genutils==0.2.0"]
    if subprocess.run([*pip, *wanted]).returncode:
        (pytest.fail if SEVEN else pytest.skip)("ipywidgets 7.7 could not be downloaded")
    return folder


@pytest.fixture
def widgets7(widgets7_folder, monkeypatch):
    """New kernels and servers find it, and its front end, before the installed one."""
    monkeypatch.setenv("PYTHONPATH", str(widgets7_folder), prepend=os.pathsep)
    monkeypatch.setenv("JUPYTER_PATH", str(widgets7_folder / "share/jupyter"), prepend=os.pathsep)


@pytest.fixture
def lab(tmp_path, request):
    """RLWB_THEME=Dark gives the screenshots in the other theme."""
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    if SEVEN:
        request.getfixturevalue("widgets7")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    options = [f"--port={port}", "--ip=127.0.0.1", "--no-browser", "--IdentityProvider.token=t"]
    options += [
        "--LabApp.news_url=",
        "--LabApp.extension_manager=readonly",
        "--expose-app-in-browser",
    ]
    options.append("--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate")
    settings = tmp_path / "config/lab/user-settings/@jupyterlab/notebook-extension"
    settings.mkdir(parents=True)
    (settings / "tracker.jupyterlab-settings").write_text('{"windowingMode": "none"}')
    (themes := settings.with_name("apputils-extension")).mkdir()
    theme = {"theme": f"JupyterLab {os.environ.get('RLWB_THEME', 'Light')}"}
    (themes / "themes.jupyterlab-settings").write_text(json.dumps(theme))
    environment = os.environ | {"JUPYTER_CONFIG_DIR": str(tmp_path / "config")}
    command = [sys.executable, "-m", "rlworkbench", "lab", "--folder", tmp_path, "--", *options]
    with subprocess.Popen(command, env=environment) as server:
        try:
            for _ in range(240):
                try:
                    urllib.request.urlopen(f"http://127.0.0.1:{port}/api").close()
                    break
                except OSError:
                    assert server.poll() is None
                    time.sleep(0.5)
            yield f"http://127.0.0.1:{port}"
        finally:
            for process in psutil.Process(server.pid).children(recursive=True):
                process.kill()
            server.kill()


@pytest.fixture
def page(lab):
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_page(viewport={"width": 1300, "height": 3600})


def run_cells(page, lab, folder, sources):
    """Run a new notebook, and return its cells' outputs."""
    from playwright.sync_api import expect

    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    cells = list(map(nbformat.v4.new_code_cell, sources))
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), folder / "try.ipynb")
    page.goto(f"{lab}/lab/tree/try.ipynb?reset&token=t")
    expect(page.locator(".jp-Notebook:visible .jp-CodeCell")).to_have_count(len(cells))
    session = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session"
    page.wait_for_function(f"{session}?.kernel?.status == 'idle'", timeout=120_000)
    page.evaluate("void window.jupyterapp.commands.execute('notebook:run-all-cells')")
    return page.locator(".jp-Notebook:visible .jp-CodeCell .jp-Cell-outputArea")


def lesson_explorer(name, *needs):
    """A lesson's opening cells, those that hold any of `needs`, and its explorer, as one cell."""
    lesson = nbformat.read(Path(__file__).parents[2] / "notebooks" / f"{name}.ipynb", 4)
    marks = ('tier = "pocket"', "start_lesson(", *needs, "ui.explorer(")
    cells = [cell.source for cell in lesson.cells if cell.cell_type == "code"]
    return "\n".join(cell for cell in cells if any(mark in cell for mark in marks))


def test_controls_work_in_a_kernel_with_ipywidgets_7(widgets7, rlwb, tmp_path):
    """`rlwb run` moves every control, and reports what raised."""
    sources = [
        "import ipywidgets; assert ipywidgets.__version__ == '7.7.1'",
        *CELLS[:3],
        lesson_explorer("10_salience_bias", "three = (", "def good_policy", "def critique"),
        "small = dict(count=4, steps=1, prompts_per_step=1, eval_problems=2)\n"
        "lab = rw.reprompt_lab('pocket', **small)\n"
        "rw.claim('The lab opens on its first page.', lab.page.value == 'Edit')",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    nbformat.write(notebook, path := tmp_path / "seven.ipynb")
    status, result, _ = rlwb("run", path, "--out", tmp_path / "out", "--json")
    assert (status, result["notebooks"][0]["errors"]) == (0, [])


@pytest.mark.skipif(not SEVEN, reason="it is part of `make test-widgets7`")
def test_colabs_figure_draws_when_it_is_put_into_a_loaded_page(monkeypatch):
    """As a widget puts it there. Plotly's script is served from the installed copy."""
    from playwright.sync_api import expect, sync_playwright
    from plotly.offline import get_plotlyjs

    from rlworkbench.ui.figures import bundle, lines

    monkeypatch.setenv("COLAB_RELEASE_TAG", "any")
    html = bundle(lines({"reward": {0: 0, 1: 1}}, 'A "title"', "x", "y"))["text/html"]
    served = {"body": get_plotlyjs(), "headers": {"Access-Control-Allow-Origin": "*"}}
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.route("**/*", lambda route: route.fulfill(**served))
        page.evaluate("html => { document.body.innerHTML = html }", html)
        title = page.frame_locator("iframe").locator(".gtitle")
        expect(title).to_contain_text('A "title"', timeout=60_000)


def test_explorers_in_jupyterlab(page, lab, tmp_path):
    from playwright.sync_api import expect

    page.goto(f"{lab}/?token=t")
    expect(page.locator(".jp-Notebook h1").first).to_contain_text("A map of the course")
    outputs = run_cells(page, lab, tmp_path, CELLS)
    expect(outputs.nth(5)).to_contain_text("<script>x</script> pear $3, total 3. kite $2")
    for number in range(1, 4):
        expect(outputs.nth(number).locator(".js-plotly-plot .trace").first).to_be_attached()
    expect(outputs.nth(4).locator("tbody tr")).to_have_count(8)
    assert outputs.locator("mjx-container").count() == 0

    outputs.nth(1).locator(HANDLE).nth(1).press("ArrowRight")
    expect(outputs.nth(1).locator(".gtitle")).to_contain_text("groups of 17")
    page.screenshot(path=tmp_path / "explorers.png")


def test_the_hint_explorers_in_jupyterlab(page, lab, tmp_path):
    from playwright.sync_api import expect

    sources = [
        "import rlworkbench as rw; from rlworkbench import adakp\n"
        "from rlworkbench.adakp import HintBench; from rlworkbench.tasks import market\n"
        "adakp.entropy_explorer(HintBench(), market.basket('saffron', 'kite', 'jade'))",
        "small = dict(steps=7, train_problems=8, eval_problems=2, gate='skip', progress=False)\n"
        "adakp.timeline_explorer(rw.train('adakp-hard', **small))",
    ]
    outputs = run_cells(page, lab, tmp_path, sources)
    entropy, timeline = (outputs.nth(number) for number in (0, 1))
    expect(timeline.locator(".gtitle")).to_contain_text("3 scoring passes")
    expect(entropy.locator(".gtitle")).to_contain_text("With no hints")
    entropy.get_by_role("button", name="saffron $8").click()
    expect(entropy.locator(".gtitle")).to_contain_text("Score 0.1")
    entropy.locator(HANDLE).nth(1).press("ArrowLeft")
    expect(entropy.locator(".gtitle-subtitle")).to_contain_text("L = 19")
    before = timeline.locator(".gtitle-subtitle").text_content()
    timeline.locator(HANDLE).press("ArrowRight")
    expect(timeline.locator(".gtitle-subtitle")).not_to_have_text(before)
    page.screenshot(path=tmp_path / "hints.png")


def test_the_search_views_in_jupyterlab(page, lab, tmp_path):
    from playwright.sync_api import expect

    sources = [
        "from rlworkbench import course, r2po; lesson = course.start_lesson(llm='simulation')\n"
        "cart = r2po.find_environment('cartpole')",
        "r2po.animate_episode(cart, (0, 0, 0, 0, 0, 1, 0, 0, 0, 0), 0, 'Falls')",
        lesson_explorer("09_r2po", "def exchange"),
        lesson_explorer("10_salience_bias", "three = (", "def good_policy", "def critique"),
    ]
    outputs = run_cells(page, lab, tmp_path, sources)
    film, calls, evidence = (outputs.nth(number) for number in (1, 2, 3))
    legend = evidence.locator(".legend")
    expect(legend).to_contain_text("worst episode: return")
    evidence.screenshot(path=tmp_path / "lake.png")
    evidence.get_by_role("button", name="worst").click()
    expect(legend).not_to_contain_text("worst episode: return")
    expect(calls).to_contain_text("Its median episode")
    calls.locator("select").select_option(label="ProPS+")
    expect(calls).to_contain_text("the search call")
    expect(calls).not_to_contain_text("Its median episode")
    pole = film.locator(".js-line").nth(1)
    last = pole.get_attribute("d")
    film.locator(".updatemenu-button").click()
    expect(pole).not_to_have_attribute("d", last)
    page.screenshot(path=tmp_path / "searches.png")


def test_the_reward_and_agent_views_in_jupyterlab(page, lab, tmp_path):
    from playwright.sync_api import expect

    sources = [
        "import rlworkbench as rw; from rlworkbench import ui; ui.memory_explorer()",
        "run = rw.train('agent-market', steps=1, eval_problems=1, progress=False)\n"
        "ui.trajectory_viewer(run.step_groups(1))",
        "ui.reward_designer(run.step_groups(1), 'game')",
        "from rlworkbench.tasks.task import load_task\n"
        "ui.play_by_hand(load_task('debugging').test[0])",
    ]
    outputs = run_cells(page, lab, tmp_path, sources)
    memory, viewer, designer, game = (outputs.nth(number) for number in range(4))
    game.get_by_role("button", name="Do it").click(timeout=120_000)
    expect(game).to_contain_text("def ")
    game.locator("select").select_option(label="answer")
    game.get_by_role("button", name="Do it").click()
    expect(game).to_contain_text("wrong: ")
    designer.locator("select").select_option(label="customer service")
    expect(designer).to_contain_text("satisfaction (no judge)")
    before = viewer.locator("tbody").text_content()
    viewer.locator(HANDLE).first.press("ArrowRight")
    expect(viewer.locator("tbody")).not_to_have_text(before)
    viewer.locator(HANDLE).nth(1).press("ArrowRight")
    expect(viewer).to_contain_text("all of sample 1")
    memory.locator("select").first.select_option(label="SmolLM2-135M")
    expect(memory.locator(".gtitle-subtitle")).to_contain_text("SmolLM2-135M")
    page.screenshot(path=tmp_path / "agents.png")


def test_the_reprompt_lab_in_jupyterlab(page, lab, tmp_path):
    from playwright.sync_api import expect

    page.set_viewport_size({"width": 1280, "height": 800})
    source = "import rlworkbench as rw; rw.reprompt_lab('pocket', steps=2, eval_problems=4)"
    output = run_cells(page, lab, tmp_path, [source])
    preview, heat_map = (page.locator(f".rlwb-{part}").first for part in ("reads", "credit"))
    editor = page.locator(".rlwb-A-reprompt_template textarea")
    expect(page.locator(".rlwb-credit").last).to_contain_text("Most blamed")
    for part in (output.get_by_role("heading"), editor, preview, heat_map):
        expect(part).to_be_in_viewport(ratio=1)
    blamed = heat_map.locator('span[title^="credit -"][style*="0.7"]')
    assert "teacher's top" in blamed.first.get_attribute("title")

    def press(label):
        output.get_by_role("button", name=label, exact=True).press("Enter")

    press("Rank")
    press("Rank A and B")
    row = output.locator(".rlwb-figure details").first
    row.locator("summary").press("Enter")
    expect(row.get_by_text("teacher's reply")).to_be_visible()
    press("Train")
    press("Start training")
    expect(output.get_by_text("after training")).to_be_visible()
    press("Export")
    press("Save the template")
    expect(output.get_by_text("Template A is saved in")).to_be_visible()

    page.evaluate("window.jupyterapp.commands.execute('docmanager:save')")
    page.goto(f"{lab}/lab/tree/try.ipynb")
    press("Rank")
    expect(output.get_by_text("More accurate than having no reprompt")).to_be_visible()
    press("Edit")
    editor.fill("")
    editor.press_sequentially("{prompt} Think again.")
    expect(preview).to_contain_text("together? Think again.")
    expect(blamed).to_have_count(0)  # the teacher no longer sees any help
    expect(heat_map).to_contain_text("total")

    attack = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'> $3 and $8"
    press("▸ Change the attempt or its feedback")
    page.locator(".rlwb-response textarea").fill(attack)
    expect(heat_map).to_contain_text(attack)
    assert output.locator("script, img, mjx-container").count() == 0
    assert page.evaluate("window.ran") is None


def test_an_edit_survives_a_restart_of_the_kernel(page, lab, tmp_path):
    from playwright.sync_api import expect

    source = "import os, rlworkbench as rw; print('kernel', os.getpid())\n"
    output = run_cells(page, lab, tmp_path, [f"{source}rw.reprompt_lab('pocket', count=999)"])
    editor, preview = page.locator(".rlwb-A-editor"), page.locator(".rlwb-reads").first
    editor.get_by_role("button", name="Make it a conversation").click()
    editor.get_by_role("button", name="Add a turn").click()
    turns = page.locator(".rlwb-A-reprompt_template textarea")
    expect(turns).to_have_count(2)
    turns.first.press_sequentially("My own words.")
    expect(preview).to_contain_text("My own words.")

    output.get_by_role("button", name="Rank", exact=True).click()
    rank = output.get_by_role("button", name="Rank A and B")
    rank.click()
    expect(rank).to_be_disabled()
    output.get_by_role("button", name="Stop").click()
    expect(output.get_by_text("Stopped.", exact=True)).to_be_visible()
    expect(rank).to_be_enabled()

    kernel = output.locator("pre").first.text_content()
    page.evaluate("window.jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    page.evaluate("void window.jupyterapp.commands.execute('notebook:run-all-cells')")
    expect(editor).to_contain_text("Your edits from last time are restored.")
    expect(output.locator("pre").first).not_to_have_text(kernel)
    expect(turns.first).to_have_value("My own words.")
    expect(preview).to_contain_text("My own words.")
