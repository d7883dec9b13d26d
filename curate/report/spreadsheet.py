"""Tables as CSV that a spreadsheet opens safely."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pandas import DataFrame

FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")


def to_csv(table: DataFrame) -> bytes:
    """UTF-8 with the byte order mark that Excel needs. Text that would run as a formula gains a leading apostrophe."""
    safe = table.rename(columns=_as_text)
    for column in safe.select_dtypes(exclude=["number", "bool"]):
        safe[column] = safe[column].astype(object).map(_as_text)
    text: str = safe.to_csv(index=False, lineterminator="\r\n")
    return text.encode("utf-8-sig")


def _as_text(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and FORMULA.match(value) else value
