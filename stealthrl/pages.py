"""Templates and charts for the reports. Each report is one file that opens offline, with the user's text escaped."""

import base64
import io
import re
import warnings
from typing import Any

import jinja2
import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stealthrl.messages import printable

_MAX_LABEL_CHARACTERS = 36
_MARKUP = re.compile(r"[\\`*_\[\]<>|#&!~$@]|(?<=\w):(?=//)|(?<=www)\.")


def render(template: str, **values: Any) -> str:
    loader = jinja2.PackageLoader("stealthrl", ".")
    templates = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return templates.get_template(template).render(values)


def new_axes(title: str, size: tuple[float, float]) -> Axes:
    return titled(Figure(figsize=size, layout="constrained").subplots(), title)


def titled(axes: Axes, title: str) -> Axes:
    axes.set_title(title, fontsize=10, loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def literal(label: str, characters: int = _MAX_LABEL_CHARACTERS) -> str:
    """Shortens and escapes a label. Matplotlib reads $ as mathematics, and hides a label that starts with _."""
    if len(label) > characters:  # Names differ at either end.
        label = f"{label[: characters // 2 - 1]}\u2026{label[-(characters // 2) :]}"
    shown = printable(label).replace("$", r"\$")
    return f" {shown}" if shown.startswith("_") else shown


def as_svg(figure: Figure) -> str:
    """The chart as SVG. Its text is left for the browser to draw, which has fonts for more scripts."""
    image = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "stable"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(image, format="svg", metadata={"Date": None})
    return image.getvalue()


def as_url(svg: str) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"


def as_image(axes: Axes) -> str:
    return as_url(as_svg(axes.figure.figure))


def as_markdown(text: str) -> str:
    """A text on one line, with nothing in it that Markdown would take for markup."""
    return _MARKUP.sub(r"\\\g<0>", printable(text))
