"""What ImageJ, OME-TIFF and tifffile say of a TIFF: which pages are channels, and how large a voxel is."""

import re
from dataclasses import dataclass
from typing import Any

import PIL.Image
from PIL import ExifTags

from curate.errors import InputError
from curate.grid import Grid, Spacing
from curate_adapters.labelmaps.units import millimetres_in

_NUMBER = r"\d+(?:[.,]\d*)?(?:[eE][-+]?\d+)?"

_PRINTERS_UNIT = "inch"
"""ImageJ gives this unit to any picture that states its dots per inch, which says nothing of what it shows."""


@dataclass(frozen=True)
class Description:
    """The axes and the calibration of a TIFF. A plain picture has the defaults."""

    channels: int = 1
    channels_first: bool = False
    """Whether all slices of one channel come before those of the next. Otherwise the channels alternate."""
    page_count: int = 1
    """The file has at least this many pages."""
    spacing: Spacing | None = None
    """These are the millimetres to the next slice, row and column."""
    unit: str = "mm"
    """The file states its spacing in this unit."""

    @staticmethod
    def of(picture: PIL.Image.Image) -> Description:
        """Read the description of a picture that is on its first page."""
        if picture.format != "TIFF":
            return Description()
        tags = picture.getexif()
        # Pillow reads the text as Latin-1, and OME writes its micro sign in UTF-8.
        text = str(tags.get(ExifTags.Base.ImageDescription, "")).replace("Âµ", "µ").replace("Î¼", "µ")
        if text.startswith("ImageJ="):
            return _imagej(text, tags)
        if "<OME" in text or ":OME" in text:
            return _ome(text, len(picture.getbands()))
        return _tifffile(text, len(picture.getbands()))

    def page(self, slice_index: int, channel: int, slices: int) -> int:
        """Return the number of the page that holds one channel of a slice."""
        return channel * slices + slice_index if self.channels_first else slice_index * self.channels + channel


def imagej_options(grid: Grid, slices: int, channels: int, unit: str) -> dict[str, Any]:
    """Return the options with which Pillow saves a TIFF so that ImageJ sees its channels and its calibration."""
    lines, options = [], {}
    if grid.unit == "mm" and grid.is_regular:
        between, row, column = (step / (millimetres_in(unit) or 1) for step in grid.spacing)
        lines += [f"unit={unit}", f"spacing={between!r}"]
        options = {"resolution_unit": 1, "x_resolution": 1 / column, "y_resolution": 1 / row}
    if channels > 1:
        lines += [f"channels={channels}", "hyperstack=true"]
    if not lines:
        return {}
    description = "\n".join(["ImageJ=1.11a", f"images={slices * channels}", f"slices={slices}", *lines, ""])
    return options | {"description": description}


def _imagej(text: str, tags: PIL.Image.Exif) -> Description:
    _check_one_stack(_count("slices", text), _count("frames", text))
    unit = _value("unit", text)
    lengths = [millimetres_in(_value(name, text) or unit) for name in ("zunit", "yunit", "unit")]
    resolutions = [float(tags.get(tag) or 0) for tag in (ExifTags.Base.YResolution, ExifTags.Base.XResolution)]
    channels, pages = _count("channels", text), _count("images", text)
    if unit == _PRINTERS_UNIT or None in lengths or not all(resolution > 0 for resolution in resolutions):
        return Description(channels, page_count=pages)
    steps = _number("spacing", text) or 1, *(1 / resolution for resolution in resolutions)
    between, row, column = (step * (length or 1) for step, length in zip(steps, lengths))
    return Description(channels, False, pages, (between, row, column), _ascii_unit(unit))


def _ome(text: str, bands: int) -> Description:
    _check_one_stack(_count("SizeZ", text), _count("SizeT", text))
    order = _value("DimensionOrder", text)
    stacked_axis = "Z" if _count("SizeZ", text) > 1 else "T"
    channels, channels_first = max(_count("SizeC", text) // bands, 1), order.find("C") > order.find(stacked_axis)
    units = [_value(f"PhysicalSize{axis}Unit", text) or "um" for axis in "ZYX"]
    between, row, column = (
        _number(f"PhysicalSize{axis}", text) * (millimetres_in(unit) or 0) for axis, unit in zip("ZYX", units)
    )
    if not (row and column):
        return Description(channels, channels_first)
    return Description(channels, channels_first, 1, (between or column, row, column), _ascii_unit(units[2]))


def _tifffile(text: str, bands: int) -> Description:
    shape = re.match(r'\{"shape": \[([\d, ]+)\]', text)
    if not shape:
        return Description()
    sides = [int(side) for side in shape[1].split(",")]
    named = re.search(r'"axes": "(\w+)"', text)
    axes = named[1].upper() if named else "?" * len(sides)
    # The last axes are those of one page.
    paged = [(axis, side) for axis, side in list(zip(axes, sides))[: -3 if bands > 1 else -2] if side > 1]
    stacked = [side for axis, side in paged if axis != "C"]
    _check_one_stack(*stacked)
    return Description(dict(paged).get("C", 1), bool(paged) and paged[0][0] == "C")


def _check_one_stack(*sides: int) -> None:
    if sum(side > 1 for side in sides) > 1:
        raise InputError("its pages are time points or unnamed channels, not only slices. Save each on its own.")


def _ascii_unit(unit: str) -> str:
    """Return the unit as ImageJ spells it if it is microns, and otherwise millimetres."""
    return "micron" if millimetres_in(unit) == millimetres_in("micron") else "mm"


def _value(name: str, text: str) -> str:
    """Return the value of a line `name=value` or of an attribute `name="value"`, or "" if there is none."""
    found = re.search(rf'\s{name}=(?:"([^"]*)"|(.*))', text)
    return (found[1] or found[2] or "").strip().replace("&#181;", "µ") if found else ""


def _number(name: str, text: str) -> float:
    found = re.search(_NUMBER, _value(name, text))
    return float(found[0].replace(",", ".")) if found else 0


def _count(name: str, text: str) -> int:
    return int(_number(name, text)) or 1
