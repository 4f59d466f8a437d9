"""The lessons keep the promises that they make as a text."""

import ast
import re
from collections import defaultdict
from types import SimpleNamespace
from xml.etree import ElementTree

import nbformat
import pytest
from IPython.core.inputtransformer2 import TransformerManager

from rlworkbench.course.launch import MATERIAL, find_notebooks, lessons
from rlworkbench_instructor.masters import find_masters

each_lesson = pytest.mark.parametrize("lesson", lessons(), ids=lambda path: path.stem)


def prose(lesson):
    cells = nbformat.read(lesson, 4).cells
    return "\n\n".join(cell.source for cell in cells if cell.cell_type == "markdown")


def singular(term):
    return re.sub(r"(?<=ch)es$|s$", "", term.lower())


def test_the_glossary_holds_each_bold_term_once_with_its_lessons():
    bold = defaultdict(set)
    for lesson in lessons():
        for term in re.findall(r"\*\*(.+?)\*\*", prose(lesson)):
            if term[-1] not in ".?:":
                bold[singular(term)].add(lesson.name.partition("_")[0])
    table = (MATERIAL / "docs/glossary.md").read_text("utf-8").partition("| Lesson |")[2]
    entries = [
        (singular(term), set(numbers.split(", ")))
        for terms, numbers in re.findall(r"(?m)^\| (.+?) \| .+ \| (.+?) \|$", table)
        for term in terms.split(", ")
    ]
    assert len(entries) == len(dict(entries)) > 150
    assert dict(entries) == bold


@each_lesson
def test_a_lesson_has_its_parts(lesson):
    text, cells = prose(lesson), nbformat.read(lesson, 4).cells
    assert "You will be able to" in cells[0].source and "../docs/diagrams/" in cells[0].source
    assert re.findall(r"(?m)^## (.*)", text)[-2:] == ["Summary", "References"]
    assert text.partition("### Quiz")[2].count("<summary>Answer</summary>") == 3
    assert "never been run on a GPU" in text.partition("At full size")[2]
    bibliography = (MATERIAL / "docs/glossary.md").read_text("utf-8")
    links = re.findall(r"\]\((http.+?)\)", text.partition("## References")[2])
    assert links and all(f"({link})" in bibliography for link in links)
    for diagram in re.findall(r"\]\((\.\./docs/diagrams/.+?)\)", text):
        assert ElementTree.parse(lesson.parent / diagram).findtext("{*}title")


@each_lesson
def test_claims_are_folded_and_no_source_is_printed(lesson):
    cells = nbformat.read(lesson, 4).cells
    (start,) = [place for place, cell in enumerate(cells) if "## 5. Claims" in cell.source]
    for cell in cells[start:]:
        if "claim(" in cell.source:
            assert cell.metadata.jupyter.source_hidden and "hide-input" in cell.metadata.tags
    assert not [cell for cell in cells if "ui.source(" in cell.source]


def test_every_notebook_starts_by_installing_what_is_missing(monkeypatch):
    paths = [*lessons(), *(MATERIAL / "exercises").rglob("[!.]*.ipynb")]
    asked, shown = [], []
    shell = SimpleNamespace(run_line_magic=lambda *words: asked.append(words))
    hosted = {"get_ipython": lambda: shell, "input": lambda _: " file:///course "}
    monkeypatch.setattr("IPython.display.display", shown.append)
    for path in (path for path in paths if ".ipynb_checkpoints" not in path.parts):
        first = next(c.source for c in nbformat.read(path, 4).cells if c.cell_type == "code")
        asked.clear()
        shown.clear()
        exec(first, dict(hosted))
        assert asked == shown == [], path
        with monkeypatch.context() as bare:
            bare.setattr("importlib.util.find_spec", lambda name: None)
            exec(first, dict(hosted))
        assert asked == [("pip", "install --quiet git+file:///course")], path
        diagrams = re.findall(r"docs/diagrams/(.+?\.svg)", prose(path))
        assert [picture.filename.name for picture in shown] == diagrams, path


def modules_imported_by(path):
    cells = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    trees = (ast.parse(TransformerManager().transform_cell(cell)) for cell in cells)
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def test_notebooks_import_nothing_deeper_than_a_package():
    packages = {f"rlworkbench.{f.parent.name}" for f in MATERIAL.glob("rlworkbench/*/__init__.py")}
    exercises = (MATERIAL / "exercises").rglob("[!.]*.ipynb")
    deep = [
        f"{path.name}: {module}"
        for path in [*lessons(), *exercises]
        if ".ipynb_checkpoints" not in path.parts
        for module in modules_imported_by(path)
        if module.startswith("rlworkbench") and module not in {"rlworkbench", *packages}
    ]
    assert deep == []


def test_a_lesson_is_found_by_its_number_and_letter():
    found = find_notebooks(["1", "01B", "1b", "002", "A3"])
    assert [path.name.partition("_")[0] for path in found] == ["01", "01b", "01b", "02", "a3"]
    assert [path.stem for path in find_masters(["1B", "a2"])] == [
        "01b_the_policy_gradient",
        "a2_grpo",
    ]
    assert [path.name[:3] for path in lessons()[1:4]] == ["01_", "01b", "02_"]


@each_lesson
def test_the_map_says_what_a_lesson_says_of_itself(lesson):
    opening = nbformat.read(lesson, 4).cells[0].source
    needs = re.findall(r"\]\((\d\d\w?)_", re.search(r"You need:\* (.*)", opening)[1])
    time = re.search(r"Run time:\* (.*?) on two cores", opening)[1]
    row = f"{lesson.name}) | {', '.join(needs) or 'nothing'} | {time} |"
    assert row in (MATERIAL / "docs/map.md").read_text("utf-8")
