"""BMP, GIF and JPEG. None of them can hold every label map, and JPEG's compression would change any mask."""

from curate_adapters.pictures.files import read_image
from curate_adapters.pictures.masks import read, settle

__all__ = ["read", "read_image", "settle"]
