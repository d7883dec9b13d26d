"""Reading the text files that users write."""

from pathlib import Path

from curate.errors import InputError

MAX_TEXT_BYTES = 500 * 2**20
"""A table of a million annotations is smaller than this, so a larger file was named by mistake."""


def read_text(path: Path, remedy: str) -> str:
    """Return the text of a UTF-8 file. `remedy` ends the message if the file is in another encoding."""
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path}: it is over the limit of {MAX_TEXT_BYTES >> 20} MB. Is it the right file?")
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: it is not UTF-8 text (see byte {error.start}). {remedy}") from error
    except OSError as error:
        raise InputError(f"{path}: it cannot be opened ({error.strerror}). Check the path.") from error
    if "\0" in text:
        raise InputError(f"{path}: it is not UTF-8 text (it holds zero bytes). {remedy}")
    return text
