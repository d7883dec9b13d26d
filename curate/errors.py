"""Errors that users can act on. Each message says which file, what is wrong and what to do."""


class CurateError(Exception):
    """The base of every error that curate raises on purpose."""


class UsageError(CurateError):
    """An argument or option is wrong, or one more is needed to decide."""


class InputError(CurateError):
    """A file cannot be read, or does not hold what it should."""


class GeometryError(InputError):
    """A mask does not lie on the voxels of its image."""


class ExportError(CurateError):
    """The masks cannot be written exactly, or not without harm to another file."""
