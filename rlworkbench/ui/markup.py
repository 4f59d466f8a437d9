"""Coloured text as HTML."""

from html import escape

from plotly.colors import hex_to_rgb


def tinted(text: str, colour: str, opacity: float = 0.35, hover: str = "") -> str:
    """A see-through colour, so that the theme's own text shows on light and on dark."""
    tint = "rgba({}, {}, {}, {:.2f})".format(*hex_to_rgb(colour), opacity)
    title = f' title="{escape(hover)}"' if hover else ""
    style = f"background:{tint};border-right:1px solid #8884"
    return f'<span{title} style="{style}">{escape(text)}</span>'


def panel(body: str, *notes: str) -> str:
    """`body` and `notes` are HTML, so their callers escape any text in them."""
    box = "white-space:pre-wrap;overflow-wrap:anywhere;font-family:monospace;line-height:1.6"
    box += ";border:1px solid #8886;padding:6px;max-height:22em;overflow:auto"
    small = "".join(f'<div style="font-size:90%;line-height:1.5">{note}</div>' for note in notes)
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><div style="{box}">{body}</div>{small}</div>'
    )
