"""The public measures on plain arrays, and the registry behind them."""

import inspect
import math
import re
from pathlib import Path

import numpy as np
import pytest

from curate import UsageError, metrics
from curate.metrics.registry import MEASURES

OF_TWO_MASKS = [name for name, measure in MEASURES.items() if measure.compute]


@pytest.mark.parametrize("name", metrics.__all__)
def test_a_public_measure_has_keyword_only_options_and_is_documented(name):
    function = getattr(metrics, name)
    described = inspect.getdoc(function).partition("Returns")[0]
    documented = re.findall(r"\w+", " ".join(re.findall(r"^([\w, ]+) : ", described, re.M)))
    parameters = inspect.signature(function).parameters
    assert documented == list(parameters)
    assert all(own.kind is own.KEYWORD_ONLY for own in parameters.values() if own.default is not own.empty)
    assert f"{name}(" in function.__doc__.partition("Examples")[2]
    assert f"`{name}`" in (Path(__file__).parents[2] / "docs" / "reference/python.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", OF_TWO_MASKS)
def test_a_measure_is_ideal_on_equal_masks_and_within_its_bounds_on_any(name):
    measure, function, random = MEASURES[name], getattr(metrics, name), np.random.default_rng(0)
    for shape in (9, 12), (4, 6, 7):
        first, second = random.random((2, *shape)) < 0.2
        assert function(first, first) == pytest.approx(measure.ideal)
        assert measure.bounds[0] <= function(first, second) <= measure.bounds[1]


def test_any_type_of_array_and_any_label_give_the_same():
    first, second = np.random.default_rng(0).random((2, 5, 8, 9)) < 0.4
    expected = 2 * (first & second).sum() / (first.sum() + second.sum())
    assert metrics.dice(first.astype(np.uint8) * 255, second.astype(float).tolist()) == pytest.approx(expected)
    assert metrics.dice(np.where(first, 2, 1), np.where(second, 2, 3), label=2) == pytest.approx(expected)
    assert math.isnan(metrics.dice(first, second, label=7))


def test_spacing_follows_the_order_of_the_axes():
    first, second = np.zeros((2, 9, 9, 9), bool)
    first[1, 4, 4] = second[5, 4, 4] = True
    assert metrics.hausdorff(first, second, spacing=(3, 1, 1)) == 12
    assert metrics.hausdorff(first[:, 4], second[:, 4], spacing=(0.5, 2)) == 2


@pytest.mark.parametrize(
    ("mask", "options", "message"),
    [
        ([[0, 1]], {}, "all of one shape"),
        ([[0, 1, 2]], {}, "label="),
        ([[0, 0.2, 0.9]], {}, "threshold"),
        ([[0, 1, np.nan]], {}, "NaN"),
        ([["a", "b", "c"]], {}, "numbers or booleans"),
        ([[0, 1, 1]], {"spacing": (1, 1, 1)}, "2 positive numbers"),
        ([[0, 1, 1]], {"spacing": 1}, "2 positive numbers"),
        ([[0, 1, 1]], {"tolerance": -1}, "tolerance"),
    ],
)
def test_what_is_no_mask_is_refused(mask, options, message):
    with pytest.raises(UsageError, match=message):
        metrics.surface_dice(mask, [[1, 1, 0]], **options)


def test_a_missed_structure_has_a_surface_dice_of_zero():
    drawn, empty = [[0, 1, 1]], [[0, 0, 0]]

    assert metrics.surface_dice(empty, drawn) == 0
    assert metrics.surface_dice(drawn, empty) == 0
    assert np.isnan(metrics.surface_dice(empty, empty))
