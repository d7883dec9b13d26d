"""TIFF: a picture, a file of many pages, or a stack of files."""

from functools import partial

from curate_adapters.pictures import writing
from curate_adapters.pictures.files import read_image
from curate_adapters.pictures.masks import has_channels, read, settle

__all__ = ["has_channels", "read", "read_image", "settle", "write", "write_image"]

write = partial(writing.write, "tiff")
write_image = partial(writing.write_image, "tiff")
