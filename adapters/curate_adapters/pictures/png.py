"""PNG: a picture, or a stack of them as a volume.

BMP, GIF and JPEG are read in the same way. They are not written, since none of them holds every label map exactly.
"""

from functools import partial

from curate_adapters.pictures import writing
from curate_adapters.pictures.files import read_image
from curate_adapters.pictures.masks import read, settle

__all__ = ["read", "read_image", "settle", "write", "write_image"]

write = partial(writing.write, "png")
write_image = partial(writing.write_image, "png")
