"""Static pictures of figures and coloured text, drawn by Chromium, for pages that run no script."""

import io
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from plotly.offline import get_plotlyjs

from rlworkbench.core.errors import UserError

_PAGE = '<!doctype html><div id="shown" style="width:860px;padding:4px;font:14px sans-serif"></div>'
_COLOURS = 64  # a third of the size of full colour, and no worse to look at


class Camera:
    """One blank page, on which each picture is drawn in turn."""

    def __init__(self, page: Any) -> None:
        self.page = page
        page.route("**/*", lambda route: route.abort())  # a model's text may hold an address
        page.set_content(_PAGE)
        page.add_script_tag(content=get_plotlyjs())

    def figure(self, figure: dict[str, Any]) -> bytes:
        """A Plotly figure, as its JSON."""
        self._show("<div></div>")
        draw = "async f => { await Plotly.newPlot(shown.firstChild, f) }"
        self.page.evaluate(draw, figure | {"config": {"staticPlot": True}, "frames": []})
        return self._png()

    def html(self, html: str) -> bytes:
        self._show(html)
        return self._png()

    def _show(self, html: str) -> None:
        self.page.evaluate("html => { shown.innerHTML = html }", html)

    def _png(self) -> bytes:
        from PIL import Image

        picture = Image.open(io.BytesIO(self.page.locator("#shown").screenshot())).convert("RGB")
        small = picture.quantize(_COLOURS, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
        small.save(saved := io.BytesIO(), "png", optimize=True)
        return saved.getvalue()


@contextmanager
def camera() -> Iterator[Camera]:
    if not (find_spec("playwright") and (chromium := shutil.which("chromium"))):
        raise UserError("The pictures need chromium on PATH, and: pip install 'rlworkbench[site]'.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield Camera(playwright.chromium.launch(executable_path=chromium).new_page())
