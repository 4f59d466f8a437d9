"""`rlwb lab` in a real browser: every explorer draws, and a slider redraws it."""

import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request

import nbformat
import psutil
import pytest

pytestmark = pytest.mark.slow
CELLS = [
    "import rlworkbench as rw; from rlworkbench import course, ui; lesson = course.start_lesson()",
    "ui.mixed_groups_explorer()",
    "ui.clipping_explorer()",
    "ui.curve_explorer(lesson.study('dapo'))",
    "from rlworkbench.course.by_hand import graded_receipts, market\n"
    "group = graded_receipts(market.basket('tea'), [market.basket('tea').solution, 'no'])\n"
    "ui.mapping_explorer(dict(zip('ab', group.rollouts)))",
    "with ui.LivePlot() as plot:\n"
    "    run = rw.train('grpo-market', steps=3, eval_problems=2, callbacks=[plot])",
    "ui.training_explorer(run)",
    "ui.table([['<script>x</script> pear $3, total 3. kite $2']])",
]


@pytest.fixture
def lab(tmp_path):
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


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_explorers_in_jupyterlab(lab, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    cells = list(map(nbformat.v4.new_code_cell, CELLS))
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), tmp_path / "try.ipynb")
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1300, "height": 3600})
        page.goto(f"{lab}/?token=t")
        expect(page.locator(".jp-Notebook h1").first).to_contain_text(
            "Watch a language model learn"
        )

        page.goto(f"{lab}/lab/tree/try.ipynb?reset")
        expect(page.locator(".jp-Notebook:visible .jp-CodeCell")).to_have_count(len(CELLS))
        session = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session"
        page.wait_for_function(f"{session}?.kernel?.status == 'idle'", timeout=120_000)
        page.evaluate("void window.jupyterapp.commands.execute('notebook:run-all-cells')")
        outputs = page.locator(".jp-Notebook:visible .jp-CodeCell .jp-Cell-outputArea")
        expect(outputs.nth(7)).to_contain_text("<script>x</script> pear $3, total 3. kite $2")
        for number in range(1, 6):
            expect(outputs.nth(number).locator(".js-plotly-plot .trace").first).to_be_attached()
        expect(outputs.nth(6).locator("tbody tr")).to_have_count(8)
        assert outputs.locator("mjx-container").count() == 0

        outputs.nth(1).locator(".noUi-handle").nth(1).press("ArrowRight")
        expect(outputs.nth(1).locator(".gtitle")).to_contain_text("groups of 17")
        page.screenshot(path=tmp_path / "explorers.png")
