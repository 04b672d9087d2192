"""The Matplotlib style and SVG rendering that all plots share."""

import io
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from gnn_runner.reports.document import Plot

_STYLE: dict[Any, Any] = {
    # The browser draws the text, and has fonts for every script.
    "svg.fonttype": "none",
    "svg.hashsalt": "gnn-run",
    # A dollar sign in a label must not start math mode.
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


def render_plot[**P](draw: Callable[P, tuple[Figure, str]]) -> Callable[P, Plot]:
    """Decorate a function that returns a figure and its caption, so that it returns a rendered `Plot`."""

    @wraps(draw)
    def draw_and_render(*args: P.args, **kwargs: P.kwargs) -> Plot:
        content = io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
            figure, caption = draw(*args, **kwargs)
            figure.savefig(content, format="svg", dpi=150, metadata={"Date": None})
        return Plot(caption, content.getvalue())

    return draw_and_render


def truncate_label(label: str, max_length: int = 24) -> str:
    """Return `label` with unprintable characters replaced by spaces, truncated to `max_length`."""
    printable = "".join(character if character.isprintable() else " " for character in label)
    return printable if len(printable) <= max_length else printable[: max_length - 1] + "…"
