"""JPEG, for images only: its compression would change a mask."""

from curate_adapters.pictures.files import read_image

__all__ = ["read_image"]
