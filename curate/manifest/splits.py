"""What a case is for in training, as its `split` column says."""

import re
from enum import StrEnum

from curate.text import composed


class Split(StrEnum):
    TRAIN = "train"
    VALIDATION = "validation"
    TEST = "test"


_WORDS = {
    Split.TEST: r"test(ing|s|set|data|[a-c])?|ts|eval(uation)?|hold ?out|held ?out|prueba|teste|testdaten",
    Split.VALIDATION: r"val(id|idate|idation|set)?|dev|tune|tuning|validierung|validaci[oó]n|valida[cç][aã]o",
    Split.TRAIN: r"train(ing|set|data|val)?|tr|trainingsdaten|entra[iî]nement|entrenamiento|treino",
}
"""The words for each split. Test comes first, so that no doubt puts a test case into training."""


def split_named(text: str) -> Split | None:
    """Return the split that a cell or a folder names, such as `Test-400`, `imagesTs` or `Validierung`, if any."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", composed(text))
    words = " ".join(re.findall(r"[^\W\d_]+", spaced.casefold()))
    return next((split for split, pattern in _WORDS.items() if re.search(rf"\b({pattern})\b", words)), None)
