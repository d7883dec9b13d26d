"""The comparison as a picture: a panel for each measure, with each method's mean and interval."""

import io
import math
import textwrap

import numpy as np
from PIL import Image, ImageDraw

from curate.comparison.result import Comparison, Overall
from curate.grid import Array
from curate.metrics.registry import MEASURES, Direction
from curate.metrics.statistics import LEVEL

BLUE, GREY, FAINT = "#0b5cad", "#7a7f87", "#e6e6e6"
BEST, CLOSE, BEHIND = (BLUE, BLUE), (BLUE, "white"), (GREY, GREY)
"""The colours of a mark's outline and of its inside."""
LEGEND = {"best": BEST, "not told apart from the best": CLOSE, f"differs from the best (p < {LEVEL})": BEHIND}
CAPTION = "Means over cases, with 95% intervals. The tests are paired, so intervals may overlap and yet differ."
LEFT, TOP, PANEL, GAP, ROW, FONT = 360, 200, 540, 160, 90, 40
"""Sizes in pixels. The picture is drawn at twice its size and then reduced, which smooths the marks."""


def plot(comparison: Comparison) -> bytes:
    """Return the picture as the bytes of a PNG file."""
    parts, methods = comparison.overall(), comparison.methods
    width, bottom = LEFT + (PANEL + GAP) * max(len(parts), 4), TOP + ROW * len(methods)
    picture = Image.new("RGB", (width, bottom + 4 * ROW), "white")
    draw = ImageDraw.Draw(picture)
    draw.text((width / 2, TOP / 2), textwrap.fill(comparison.verdict, 150), "black", anchor="mm", font_size=FONT)
    for row, method in enumerate(methods):
        draw.text((LEFT - FONT, TOP + ROW * (row + 0.5)), method, "black", anchor="rm", font_size=FONT)
    for column, part in enumerate(parts):
        _draw_panel(draw, part, methods, LEFT + column * (PANEL + GAP))
    draw.text((LEFT, bottom + 2.5 * ROW), CAPTION, "black", anchor="lm", font_size=FONT)
    for column, (label, colours) in enumerate(LEGEND.items()):
        x, y = LEFT + column * (PANEL + GAP), bottom + 3.3 * ROW
        draw.circle((x + 14, y), 14, colours[1], colours[0], width=4)
        draw.text((x + FONT, y), label, "black", anchor="lm", font_size=FONT)
    file = io.BytesIO()
    picture.reduce(2).save(file, "PNG")
    return file.getvalue()


def _draw_panel(draw: ImageDraw.ImageDraw, part: Overall, methods: list[str], left: int) -> None:
    measure, bottom = MEASURES[part.measure], TOP + ROW * len(methods)
    shows_zero = measure.direction is Direction.ZERO
    values = part.figures[["mean", "low", "high"]].to_numpy(float).ravel()
    ticks = _ticks(np.append(values, 0) if shows_zero else values)

    def place(value: float) -> float:
        return left + PANEL * (value - ticks[0]) / (ticks[-1] - ticks[0])

    for tick in ticks:
        draw.line((place(tick), TOP, place(tick), bottom), GREY if shows_zero and tick == 0 else FAINT, width=3)
        draw.text((place(tick), bottom + FONT), f"{tick:g}", "black", anchor="mm", font_size=0.9 * FONT)
    draw.line((left, bottom, left + PANEL, bottom), "black", width=3)
    title = f"{measure.label} ({part.unit})"
    draw.text((left + PANEL / 2, bottom + 2.7 * FONT), title, "black", anchor="mm", font_size=FONT)
    for row, own in enumerate(part.figures.loc[methods].itertuples()):
        y = TOP + ROW * (row + 0.5)
        outline, inside = BEST if own.best else BEHIND if own.p < LEVEL else CLOSE
        if math.isfinite(own.high - own.low):
            draw.line((place(own.low), y, place(own.high), y), outline, width=6)
        draw.circle((place(own.mean), y), 14, inside, outline, width=4)


def _ticks(values: Array) -> list[float]:
    """Return a few evenly spaced round numbers that enclose the finite values."""
    finite = values[np.isfinite(values)]
    low, high = finite.min(), finite.max()
    if high - low < 0.01:
        low, high = low - 1, high + 1
    power = 10.0 ** math.floor(math.log10((high - low) / 4))
    step = next(factor * power for factor in (1, 2, 5, 10) if 4 * factor * power >= high - low)
    return [step * index for index in range(math.floor(low / step), math.ceil(high / step) + 1)]
