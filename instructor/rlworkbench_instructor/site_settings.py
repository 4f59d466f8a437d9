"""Sphinx's conf.py for the site. Mathematics becomes MathML, which browsers draw by themselves."""

from typing import Any

from docutils.nodes import SkipNode

from rlworkbench_instructor.mathml import as_mathml

project = html_title = "rlworkbench"
extensions = ["myst_nb"]
nb_execution_mode = "off"
nb_output_stderr = "remove"
myst_enable_extensions = ["dollarmath"]
myst_dmath_allow_space = myst_dmath_allow_digits = False  # "$3 and $8" are prices
myst_heading_anchors = 4
html_theme = "furo"
html_static_path = ["_static"]
html_css_files = ["site.css"]
html_math_renderer = "mathml"
html_show_search_summary = False  # a browser may not fetch one local file from another
html_show_copyright = html_copy_source = False


def _write_math(writer: Any, node: Any) -> None:
    writer.body.append(as_mathml(node.astext(), block=node.tagname != "math"))
    raise SkipNode


def _put_plotly_first(app: Any, page: str, template: str, context: dict[str, Any], _: Any) -> None:
    """The theme loads scripts last, and a plot is drawn where it stands."""
    if "Plotly.newPlot" in context.get("body", ""):
        script = context["pathto"]("_static/plotly.min.js", 1)
        context["body"] = f'<script src="{script}"></script>{context["body"]}'


def setup(app: Any) -> None:
    app.add_html_math_renderer("mathml", (_write_math, None), (_write_math, None))
    app.connect("html-page-context", _put_plotly_first)
