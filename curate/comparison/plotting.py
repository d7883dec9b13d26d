"""The comparison as a picture: a panel for each measure, with each method's mean and interval."""

import io
import textwrap
from typing import Any

from curate.comparison.result import Comparison
from curate.metrics.registry import MEASURES, Direction
from curate.metrics.statistics import LEVEL

BLUE, GREY = "#0b5cad", "#7a7f87"
BEST: dict[str, Any] = {"marker": "o", "color": BLUE}
CLOSE: dict[str, Any] = {"marker": "o", "color": BLUE, "markerfacecolor": "white"}
BEHIND: dict[str, Any] = {"marker": "s", "color": GREY, "markersize": 5}
LEGEND = {"best": BEST, "not told apart from the best": CLOSE, f"differs from the best (p < {LEVEL})": BEHIND}


def plot(comparison: Comparison) -> bytes:
    """Return the picture as the bytes of a PNG file."""
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    parts, methods = comparison.overall(), comparison.methods
    figure = Figure((1.2 + 2.2 * max(len(parts), 4), 1.9 + 0.3 * len(methods)), dpi=150, layout="constrained")
    panels = figure.subplots(1, len(parts), sharey=True, squeeze=False)[0]
    for axes, (name, unit, figures) in zip(panels, parts):
        for place, own in enumerate(figures.loc[methods].itertuples()):
            style = _style(own.best, own.p)
            axes.plot([own.low, own.high], [place, place], color=style["color"])
            axes.plot(own.mean, place, **style)
        if MEASURES[name].direction is Direction.ZERO:
            axes.axvline(0, color=GREY, linewidth=0.8, zorder=1)
        axes.set_xlabel(f"{MEASURES[name].label} ({unit})")
        axes.grid(axis="x", color="#e6e6e6")
        axes.tick_params(left=False)
        axes.spines[["top", "right", "left"]].set_visible(False)
    panels[0].set_yticks(range(len(methods)), methods)
    panels[0].set_ylim(len(methods) - 0.5, -0.5)
    figure.suptitle(textwrap.fill(comparison.verdict, 120), fontsize=11)
    keys = [Line2D([], [], label=label, **style) for label, style in LEGEND.items()]
    title = "Means over cases, with 95% intervals. The tests are paired, so intervals may overlap and yet differ."
    figure.legend(handles=keys, loc="outside lower center", ncols=3, frameon=False, title=title)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", metadata={"Software": None})
    return picture.getvalue()


def _style(is_best: bool, p: float) -> dict[str, Any]:
    if is_best:
        return BEST
    return BEHIND if p < LEVEL else CLOSE
