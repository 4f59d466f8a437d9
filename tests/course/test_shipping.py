"""What people get outside a checkout: the wheel, the site and the manual's examples."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import tarfile
import venv
import zipfile
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

import nbformat
import pytest

from rlworkbench.course.launch import MATERIAL, lessons, readings
from rlworkbench_instructor.keys.mistakes import MISTAKES
from rlworkbench_instructor.masters import SOLUTIONS, code_of, find_masters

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
    assert made["reminders"]["shown"].tolist() == [True, True, False]
    assert made["reminded"].rollouts.dropna(subset="hints")["step"].unique().tolist() == [1, 2]
    assert made["side_by_side"].settings["setting"].tolist() == ["method"]
    assert rlwb("run", "mine.ipynb", "-p", "seed", "7")[0] == 0


STRAYS = [
    "notebooks/.env", "notebooks/runs/a/run.json", "notebooks/00_watch-Copy1.ipynb", "keys.py",
    "exercises/grades.csv", "exercises/handed_in.ipynb", "docs/.env", "rlworkbench/notes.txt",
    "instructor/rlworkbench_instructor/notes.txt", "exercises/solutions/00_watch-Copy1.ipynb",
]  # fmt: skip


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the checkout with stray files in it, and both packages built into its dist/."""
    folder = tmp_path_factory.mktemp("source")
    clutter = shutil.ignore_patterns("runs", "__py*", "dist", ".*")
    for part in ("rlworkbench", "instructor", "notebooks", "exercises", "docs"):
        shutil.copytree(MATERIAL / part, folder / part, ignore=clutter)
    for file in ("pyproject.toml", "README.md", "CHANGELOG.md", "LICENSE"):
        shutil.copy(MATERIAL / file, folder)
    for stray in STRAYS:
        (folder / stray).parent.mkdir(parents=True, exist_ok=True)
        (folder / stray).write_text("a stray file")
    for project in (folder, folder / "instructor"):
        build = [sys.executable, "-m", "hatchling", "build", "-d", folder / "dist"]
        subprocess.run(build, cwd=project, check=True)
    return folder


def contents(archive):
    if archive.suffix == ".whl":
        with zipfile.ZipFile(archive) as wheel:
            return {name: wheel.read(name) for name in wheel.namelist()}
    with tarfile.open(archive) as sdist:
        return {file.name: sdist.extractfile(file).read() for file in sdist if file.isfile()}


def test_each_wheel_holds_its_whole_package_and_no_stray_file(source):
    for root, package in [
        (source, "rlworkbench"),
        (source / "instructor", "rlworkbench_instructor"),
    ]:
        own = [file for file in root.glob(f"{package}/**/*.*") if file.name != "notes.txt"]
        packed = contents(next(source.glob(f"dist/{package}-*.whl")))
        assert {file.relative_to(root).as_posix() for file in own} <= packed.keys()
    for archive in source.glob("dist/*"):
        assert [name for name, data in contents(archive).items() if data == b"a stray file"] == []


@pytest.mark.parametrize("ending", [".whl", ".tar.gz"])
def test_what_a_student_installs_holds_no_solution(source, ending):
    files = contents(next(source.glob(f"dist/rlworkbench-*{ending}")))
    assert [name for name in files if re.search("solutions|instructor|teaching", name)] == []
    # The lessons and the trainer have their own code for the methods, so they are not searched.
    exercises = []
    checking = []
    for name, data in files.items():
        if re.search(r"exercises/.*ipynb$", name):
            exercises += [cell.source for cell in nbformat.reads(data, 4).cells]
        elif re.search(r"course/\w+\.(py|json)$", name):
            checking.append(data.decode())
    code = "\n".join(cell for master in find_masters() for cell in code_of(master))
    bodies = re.findall(r"(?s)BEGIN SOLUTION\n(.*?)\n *### END", code)
    assert len(bodies) > 90
    assert [body for body in bodies if any(body in text for text in exercises + checking)] == []
    edits = [text for stage in MISTAKES.values() for *pair, _ in stage for text in pair]
    assert [e for e in edits if len(e) > 16 and any(e in text for text in checking)] == []


def installed(folder, *requirements):
    """`rlwb` in a new environment, which has this one's libraries and not the checkout."""
    venv.create(folder / "env", symlinks=True)
    (libraries,) = folder.glob("env/lib/*/site-packages")
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--quiet"]
    subprocess.run([*pip, "--no-build-isolation", "--target", libraries, *requirements], check=True)
    for library in Path(pytest.__file__).parents[1].iterdir():
        if "rlworkbench" not in library.name and not (libraries / library.name).exists():
            (libraries / library.name).symlink_to(library)

    def rlwb(*words):
        command = [folder / "env/bin/python", "-m", "rlworkbench", *map(str, words)]
        environment = os.environ | {"PYTHONPATH": "", "HF_HUB_OFFLINE": "1"}
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)

    return rlwb


def git_url(source, folder):
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("dist"))
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "the course"]):
        subprocess.run([*git, *words], cwd=folder, check=True)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_a_student_runs_a_lesson_and_checks_outside_the_checkout(source, tmp_path, route):
    if route == "wheel":
        rlwb = installed(tmp_path, next(source.glob("dist/rlworkbench-*.whl")))
    else:
        rlwb = installed(tmp_path, git_url(source, tmp_path / "repository"))
    assert rlwb("lab", "--", "--version").returncode == 0
    copies = sorted((tmp_path / "rlworkbench-course/notebooks").iterdir())
    assert [path.name for path in copies] == [path.name for path in readings()]
    copies[0].write_text("edited")
    assert rlwb("lab", "--", "--version").returncode == 0 and copies[0].read_text() == "edited"
    if route == "git":  # pip has built the same wheel, so the rest would be the same
        return

    live = nbformat.v4.new_code_cell(
        "from rlworkbench.course import start_lesson\n"
        "assert len(start_lesson().study('market').results) == 10\n"
        "start_lesson(live_studies=True).study('market')"
    )
    nbformat.write(nbformat.v4.new_notebook(cells=[live]), tmp_path / "live.ipynb")
    answers = shutil.copy(SOLUTIONS / "assignments/a1_policy_gradient.ipynb", tmp_path)
    said = rlwb("run", "00", answers, "live.ipynb", "-p", "steps", 10, "--json").stdout
    lesson, assignment, study = json.loads(said.splitlines()[-1])["notebooks"]
    assert lesson["errors"] == [] and len(lesson["claims"]) >= 3
    assert assignment["ok"] and len(assignment["claims"]) >= 7
    assert "live_studies needs the instructor's package" in study["errors"][0]

    for command in ("grade x.zip --cohort 1", "release", "build-pocket x", "run 00 --solutions"):
        refusal = rlwb(*command.split())
        assert (refusal.returncode, refusal.stderr.count("\n")) == (2, 1)
        assert "pip install ./instructor" in refusal.stderr


def test_an_instructor_releases_and_marks_outside_the_checkout(source, tmp_path):
    rlwb = installed(tmp_path, *source.glob("dist/*.whl"))
    assert rlwb("release", "--lesson", "00", "--cohort", 3).returncode == 0
    assert len([*tmp_path.glob("student-copy/*/00_*.ipynb")]) == 2
    assert rlwb("grade", find_masters(["00"])[0]).stdout.startswith("3 of 3")


def test_an_answer_cannot_read_the_installed_solutions(source, tmp_path, has_sandbox):
    if not has_sandbox:
        pytest.skip("only a sandbox hides files")
    rlwb = installed(tmp_path, *source.glob("dist/*.whl"))
    keys = next(tmp_path.glob("env/lib/*/site-packages/rlworkbench_instructor/keys/warm_ups.py"))
    cell = nbformat.v4.new_code_cell(f"def pushes(r):\n    return open({str(keys)!r}).read()")
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), tmp_path / "peek.ipynb")
    assert re.search("FileNotFound|Permission", rlwb("grade", "peek.ipynb", "--json").stdout)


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
    assert rlwb("site", *(["--executed", executed] if executed else ["09"]))[0] == 0
    site, faults = (tmp_path / "site").resolve(), []
    assert [*broken_links(site)] == []
    assert {"train", "start-lesson", "bucket-entropy"} <= Links(site / "docs/api.html").ids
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
        page.goto((site / "notebooks/09_r2po.html").as_uri())
        assert page.locator(".js-plotly-plot").count() >= 5
        expect(page.locator("math msub").first).to_be_visible()
        page.locator(".sidebar-search").fill("sycophancy")
        page.locator(".sidebar-search").press("Enter")
        expect(page.locator("#search-results")).to_contain_text("Reward hacking")
    assert faults == []


@pytest.mark.parametrize(
    ("listed", "suits"),
    [
        ("580.65.06, 7.5\n", True),
        ("550.54.15, 7.5\n", False),
        ("580.65.06, 9.0\n580.65.06, 7.0\n", False),
        ("NVIDIA-SMI has failed\n", False),
    ],
)
def test_vllm_comes_only_where_the_driver_and_the_cards_suit_it(monkeypatch, listed, suits):
    suits_vllm = runpy.run_path(str(MATERIAL / "install.py"))["suits_vllm"]
    monkeypatch.setattr(
        "subprocess.run", lambda *_, **__: subprocess.CompletedProcess([], 0, listed)
    )
    monkeypatch.setattr("platform.system", lambda: "Linux")
    monkeypatch.setattr("shutil.which", lambda name: True)
    assert suits_vllm() == suits


def test_the_first_lessons_set_up_loads_no_heavy_library():
    cells = nbformat.read(lessons()[0], 4).cells
    set_up = [cell.source for cell in cells if cell.cell_type == "code"][1:3]
    heavy = "{'torch', 'transformers', 'gymnasium'}"
    script = "\n".join([*set_up, "import sys", f"print({heavy} & sys.modules.keys())"])
    assert "start_lesson(" in script
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("set()\n")
