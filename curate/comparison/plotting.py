"""The comparison as a picture: a panel for each measure, with each method's mean and interval."""

import io
import textwrap
from typing import Any

from curate.comparison.comparison import Comparison
from curate.comparison.measures import MEASURES

BLUE, GREY = "#0b5cad", "#7a7f87"


def plot(comparison: Comparison) -> bytes:
    """A PNG file."""
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    from curate.comparison.summary import LEVEL

    styles: dict[str, dict[str, Any]] = {
        "best": {"marker": "o", "color": BLUE},
        "not told apart from the best": {"marker": "o", "color": BLUE, "markerfacecolor": "white"},
        f"differs from the best (p < {LEVEL})": {"marker": "s", "color": GREY, "markersize": 5},
    }
    best, close, behind = styles.values()
    parts, methods = comparison.overall(), comparison.methods
    figure = Figure((1.2 + 2.2 * max(len(parts), 4), 1.9 + 0.3 * len(methods)), dpi=150, layout="constrained")
    panels = figure.subplots(1, len(parts), sharey=True, squeeze=False)[0]
    for axes, (heading, figures) in zip(panels, parts.items()):
        for place, own in enumerate(figures.loc[methods].itertuples()):
            style = best if own.best else behind if own.p < LEVEL else close
            axes.plot([own.low, own.high], [place, place], color=style["color"])
            axes.plot(own.mean, place, **style)
        if heading.startswith(MEASURES["volume_bias"].title):
            axes.axvline(0, color=GREY, linewidth=0.8, zorder=1)
        axes.set_xlabel(heading)
        axes.grid(axis="x", color="#e6e6e6")
        axes.tick_params(left=False)
        axes.spines[["top", "right", "left"]].set_visible(False)
    panels[0].set_yticks(range(len(methods)), methods)
    panels[0].set_ylim(len(methods) - 0.5, -0.5)
    figure.suptitle(textwrap.fill(comparison.verdict, 120), fontsize=11)
    keys = [Line2D([], [], label=label, **style) for label, style in styles.items()]
    title = "Means over cases, with 95% intervals. The tests are paired, so intervals may overlap and yet differ."
    figure.legend(handles=keys, loc="outside lower center", ncols=3, frameon=False, title=title)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", metadata={"Software": None})
    return picture.getvalue()
