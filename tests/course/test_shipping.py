"""What people get outside a checkout: the wheel, the site and the manual's examples."""

import os
import re
import runpy
import shutil
import subprocess
import sys
import tarfile
import zipfile
from html.parser import HTMLParser
from urllib.parse import unquote, urlsplit

import pytest

from rlworkbench.course.launch import MATERIAL, lessons

pytestmark = pytest.mark.slow


def test_the_guides_examples_run(tmp_path, monkeypatch, rlwb):
    monkeypatch.chdir(tmp_path)
    made = {}
    for example in re.findall(
        r"```python\n(.*?)```", (MATERIAL / "docs/extending.md").read_text("utf-8"), re.S
    ):
        exec(example, made)
    assert 0 < made["run"].metrics["accuracy"][0] < 1
    first = made["replayed"].query("step == 1")["new_reward"].mean()
    assert made["brisker"].metrics["reward"][0] == pytest.approx(first)
    assert made["rewards"].mean().item() == pytest.approx(made["run"].metrics["reward"][2])
    assert made["accuracy"] == made["run"].heldout_after
    assert made["blamed"].rollouts["advantage"].max() == 0 < made["blamed"].metrics["blamed"].min()
    assert made["ordered"].metrics["reach"].tolist() == [32, 64, 96]
    assert made["side_by_side"].settings["setting"].tolist() == ["method"]
    assert rlwb("run", "mine.ipynb", "-p", "seed", "7")[0] == 0


STRAYS = [
    "notebooks/.env", "notebooks/runs/a/run.json", "notebooks/00_watch-Copy1.ipynb", "keys.py",
    "exercises/grades.csv", "exercises/handed_in.ipynb", "docs/.env", "rlworkbench/notes.txt",
]  # fmt: skip


def test_the_wheel_holds_the_whole_course_and_nothing_else(tmp_path):
    source = tmp_path / "source"
    for part in ("rlworkbench", "notebooks", "exercises", "docs"):
        shutil.copytree(
            MATERIAL / part, source / part, ignore=shutil.ignore_patterns("runs", "__py*")
        )
    for file in ("pyproject.toml", "README.md", "CHANGELOG.md", "LICENSE"):
        shutil.copy(MATERIAL / file, source)
    own = {f.relative_to(source).as_posix() for f in source.glob("rlworkbench/**/*") if f.is_file()}
    for stray in STRAYS:
        (source / stray).parent.mkdir(parents=True, exist_ok=True)
        (source / stray).write_text("a stray file")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-d", tmp_path], cwd=source, check=True
    )
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as archive:
        assert not [
            name
            for name in archive.getnames()
            if name.endswith(tuple(f"/{s}" for s in STRAYS[:3] + STRAYS[4:]))
        ]
    wheel = zipfile.ZipFile(next(tmp_path.glob("*.whl")))
    assert own <= set(wheel.namelist())
    assert not [name for name in wheel.namelist() if wheel.read(name) == b"a stray file"]
    wheel.extractall(tmp_path / "installed")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "installed"), "HF_HUB_OFFLINE": "1"}

    def rlwb(*words):
        command = [sys.executable, "-m", "rlworkbench", *words]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    assert rlwb("lab", "--", "--version").returncode == 0
    copies = sorted((tmp_path / "rlworkbench-course/notebooks").iterdir())
    assert [path.name for path in copies] == [path.name for path in lessons()]
    copies[0].write_text("edited")
    assert rlwb("lab", "--", "--version").returncode == 0 and copies[0].read_text() == "edited"
    assert rlwb("run", "05").returncode == 0
    assert rlwb("release", "--lesson", "00").returncode == 0


@pytest.mark.parametrize("uv", [["uv"], []])
@pytest.mark.parametrize(
    ("system", "gpu", "build", "takes_default"),
    [
        ("Linux", None, "auto", False),
        ("Linux", None, "default", True),
        ("Linux", "nvidia-smi", "auto", True),
        ("Darwin", None, "auto", True),
    ],
)
def test_cuda_comes_only_when_wanted(monkeypatch, uv, system, gpu, build, takes_default):
    """PyTorch's index is out of reach, and only the default build can be had."""

    def installer(command, **_):
        return subprocess.CompletedProcess(command, int(command[1:] != ["torch==2"]))

    install_torch = runpy.run_path(str(MATERIAL / "install.py"))["install_torch"]
    monkeypatch.setattr("subprocess.run", installer)
    monkeypatch.setattr("platform.system", lambda: system)
    monkeypatch.setattr("shutil.which", lambda name: name == gpu)
    assert install_torch(uv, ["pip"], ["torch==2"], build) == takes_default


def test_uv_is_given_pips_mirror_and_wheels(tmp_path, monkeypatch):
    (tmp_path / "pip.conf").write_text("[global]\nindex-url = file:///mirror\nfind-links = old")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("PIP_FIND_LINKS", "a b")
    monkeypatch.delenv("PIP_INDEX_URL", raising=False)
    found = runpy.run_path(str(MATERIAL / "install.py"))["pips_sources"](sys.executable)
    assert found == ["--find-links=a", "--find-links=b", "--default-index=file:///mirror"]


class Links(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.targets, self.ids = [], {""}
        self.feed(page.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.targets += [value for name, value in attributes if name in ("href", "src") and value]
        self.ids |= {value for name, value in attributes if name == "id"}


def broken_links(site):
    pages = {page: Links(page) for page in site.rglob("*.html") if "_static" not in page.parts}
    for page, links in pages.items():
        for url in map(urlsplit, links.targets):
            target = (page.parent / unquote(url.path)).resolve() if url.path else page
            anchors = pages[target].ids if target in pages else {url.fragment}
            if not url.scheme and not (target.is_file() and unquote(url.fragment) in anchors):
                yield f"{page.name}: {url.geturl()}"


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_the_site_works_from_its_files_alone(tmp_path, monkeypatch, rlwb):
    """RLWB_EXECUTED names a folder of executed lessons, to check them all."""
    from playwright.sync_api import expect, sync_playwright

    monkeypatch.chdir(tmp_path)
    executed = os.environ.get("RLWB_EXECUTED")
    assert rlwb("site", *(["--executed", executed] if executed else ["07"]))[0] == 0
    site, faults = (tmp_path / "site").resolve(), []
    assert [*broken_links(site)] == []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.route(
            re.compile("^(http|ws)"),
            lambda route: (faults.append(route.request.url), route.abort()),
        )
        page.on("requestfailed", lambda request: faults.append(request.url))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda said: said.type == "error" and faults.append(said.text))
        for path in sorted({*site.rglob("*.html")} - {*site.glob("_static/**/*.html")}):
            page.goto(path.as_uri())
            expect(page.locator(".js-plotly-plot")).to_have_count(
                path.read_text("utf-8").count("Plotly.newPlot")
            )
        page.goto((site / "notebooks/07_hints_and_the_entropy_proxy.html").as_uri())
        assert page.locator(".js-plotly-plot").count() > 5
        expect(page.locator("math msub").first).to_be_visible()
        page.locator(".sidebar-search").fill("sycophancy")
        page.locator(".sidebar-search").press("Enter")
        expect(page.locator("#search-results")).to_contain_text("Reward hacking")
    assert faults == []
