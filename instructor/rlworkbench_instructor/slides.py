"""A deck for each lesson, made from the lesson's own cells by nbconvert's reveal.js exporter."""

import base64
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from nbconvert import SlidesExporter
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from rlworkbench.core.store import new_folder
from rlworkbench.course.notebook_files import read_notebook
from rlworkbench_instructor.mathml import as_mathml

Slide = list[NotebookNode]
_LEFT_OUT = ("Claims", "At full size", "References")
_WITH_CODE = ("By hand", "The code")  # elsewhere a function is a helper, and not the method
_CODE_OR_MATH = re.compile(r"```.*?```|`[^`]*`|\\\$|\$\$(.+?)\$\$|\$(?!\s)([^$\n]+)\$", re.S)
_MOST_LINES = 24  # of code on one slide
_MOST_ROWS = 12  # of a table
_STYLE = """<style>
.reveal .slides section, .reveal .jp-RenderedHTMLCommon { font-size: 24px }
.reveal .jp-RenderedHTMLCommon table { font-size: 17px; table-layout: auto }
.reveal .jp-RenderedHTMLCommon :is(td, th) { max-width: none; text-align: left }
.reveal .highlight pre { font-size: 16px; line-height: 1.3 }
.reveal .jp-RenderedHTMLCommon img { max-height: 420px }
.reveal .jp-RenderedImage img { width: 100%; max-height: 540px; object-fit: contain }
.reveal math[display=block] { margin: 0.8em 0; font-size: 125% }
</style>"""


def write_decks(lessons: Sequence[Path], out: Path) -> list[Path]:
    exporter = SlidesExporter(exclude_input_prompt=True, exclude_output_prompt=True)
    exporter.reveal_width, exporter.reveal_height = "1200", "750"
    exporter.reveal_transition, exporter.reveal_number = "none", "c/t"
    exporter.mathjax_url = ""  # it would draw each slide's formulas anew, and take $3 for one
    with new_folder(out) as folder:
        for lesson in lessons:
            (folder / f"{lesson.stem}.html").write_text(_deck(lesson, exporter), "utf-8")
    return [out / f"{lesson.stem}.html" for lesson in lessons]


def _deck(lesson: Path, exporter: SlidesExporter) -> str:
    """Mathematics becomes MathML, and is put in last, where Markdown cannot touch it."""
    formulas = []

    def set_aside(found: re.Match[str]) -> str:
        if not (latex := found[1] or found[2]):
            return found[0]
        formulas.append(as_mathml(latex, block=bool(found[1])))
        return f"⟦{len(formulas) - 1}⟧"

    cells = []
    for slide in slides_of(lesson):
        slide[0].metadata["slideshow"] = {"slide_type": "slide"}
        cells += slide
    for cell in cells:
        cell.source = _CODE_OR_MATH.sub(set_aside, cell.source)
    named = {"metadata": {"name": lesson.stem}}
    page, _ = exporter.from_notebook_node(new_notebook(cells=cells), named)
    page = re.sub(r"⟦(\d+)⟧", lambda place: formulas[int(place[1])], page)
    return page.replace("</head>", f"{_STYLE}</head>", 1)


def slides_of(lesson: Path) -> Iterator[Slide]:
    """The opening; each definition, formula, method, result and prediction; and the quiz."""
    opening, *cells = read_notebook(lesson).cells
    title, question, *rest = _paragraphs(opening.source)
    diagram = (
        re.sub(r"\]\((.*?)\)$", lambda link: f"]({_embedded(lesson.parent / link[1])})", paragraph)
        for paragraph in rest
        if paragraph.startswith("![")
    )
    yield [new_markdown_cell("\n\n".join([title, question, *diagram]))]
    yield [new_markdown_cell("\n\n".join(["### You will be able to", rest[1]]))]
    section = heading = ""
    for cell in cells:
        bodies = []
        for part in re.split(r"(?m)^(?=##+ )", cell.source) if cell.cell_type == "markdown" else ():
            if found := re.match(r"(#+) (?:\d\. )?(.*)", part):
                heading, part = found[2], part[found.end() :]
                section = heading if found[1] == "##" else section
            bodies += [
                (section, heading, new_markdown_cell(text)) for text in _points(part, heading)
            ]
        if cell.cell_type == "code":
            bodies += [(section, heading, shown) for shown in _code_and_results(cell, section)]
        for within, under, body in bodies:
            if within and within not in _LEFT_OUT:
                yield [new_markdown_cell(f"### {under}"), body]


def _paragraphs(text: str) -> list[str]:
    """An indented one belongs to the list item above it."""
    return [paragraph for paragraph in re.split(r"\n\n+(?=\S)", text.strip()) if paragraph]


def _embedded(diagram: Path) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(diagram.read_bytes()).decode()}"


def _points(text: str, heading: str) -> Iterator[str]:
    paragraphs = _paragraphs(text)
    for before, paragraph, after in zip(
        ["", *paragraphs], paragraphs, [*paragraphs[1:], ""], strict=False
    ):
        if heading == "Summary":
            yield "\n".join(f"- {sentence}" for sentence in _sentences(paragraph))
        elif heading in ("Quiz", "Limits"):
            yield paragraph
        elif not _is_prose(paragraph):
            introduction = before if _is_prose(before) else ""
            if introduction[:1].islower():  # its first sentence ended the last formula
                introduction = " ".join(_sentences(before)[1:])
            ending = _sentences(after)[0] if after[:1].islower() else ""  # "where Z is ..."
            yield "\n\n".join([introduction, paragraph, ending])
        elif "**" in paragraph and _is_prose(after) and not paragraph[0].islower():
            yield paragraph


def _is_prose(paragraph: str) -> bool:
    return not paragraph.startswith(("$$", "|", "- ", "1. "))


def _sentences(paragraph: str) -> list[str]:
    return re.split(r"(?<=[.?])(?<!Dr\.) (?=[A-Z])", paragraph)


def _code_and_results(cell: NotebookNode, section: str) -> Iterator[NotebookNode]:
    """A method's functions and its loop, and then the pictures and the short tables."""
    has_a_method = section in _WITH_CODE and "hide-input" not in cell.metadata.get("tags", ())
    for block in cell.source.split("\n\n\n") if has_a_method else ():
        is_method = re.match(r"(?:@.*\n)?(?:def|class) ", block) or "learner.update(" in block
        if is_method:
            parts = [block] if block.count("\n") < _MOST_LINES else block.split("\n\n")
            yield from (new_markdown_cell(f"```python\n{part}\n```") for part in parts)
    for output in cell.outputs:
        data = output.get("data", {})
        html = data.get("text/html", "")
        words = re.sub("<.*?>", "", html)
        if "image/png" in data or (0 < html.count("<tr>") <= _MOST_ROWS and len(words) < 900):
            yield new_code_cell(outputs=[output], metadata={"transient": {"remove_source": True}})
