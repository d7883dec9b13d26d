"""The pieces of a path that could name a case, and a sample of related paths on which to try them."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from curate.ingestion.checks.evidence import spread
from curate.ingestion.discovery.variants import loosely
from curate.ingestion.inference.candidates import CandidateFile

_SAMPLE = 160
"""How many masks are used to compare the ways of naming cases."""

_IMAGES_A_MASK = 12
"""How many related files are taken for each file of a sample."""

_DEEPEST = 6
"""How many folder and file names are tried from each end of a path."""

_WORD = re.compile(r"[^-_. ]+")
_WORD_SLICES = list(itertools.product((0, 1, 2, 3, -1, -2, -3), (None, 1, 2, 3, 4, -1, -2, -3)))
"""The runs of words within a name that are tried, as the bounds of slices."""


@dataclass(frozen=True)
class Piece:
    """A rule that takes a piece out of every path: some whole folder names, or some words or digits of one name."""

    index: int
    """Which folder or file name it starts in. The last one is -1."""
    cut: int = 0
    """Which of that name's `cuts` it takes."""
    names: int = 1
    """How many whole names it takes."""

    @property
    def takes_words(self) -> bool:
        """Whether it ends at separators, and not within a word such as `T1`."""
        return self.cut <= len(_WORD_SLICES)

    def of(self, path: str) -> str:
        """Return the piece of this path, which is empty if the path has none."""
        names = path.split("/")
        if not -len(names) <= self.index < len(names):
            return ""
        taken = names[self.index :][: self.names]
        if self.names == 1:
            return cuts(taken[0])[self.cut]
        return "/".join(taken) if len(taken) == self.names and "{" not in "".join(taken) else ""

    def folder_of(self, path: str) -> str:
        """Return the path up to the end of the last name that the piece touches."""
        names = path.split("/")
        return "/".join(names[: self.index % len(names) + self.names]) + "/"


@lru_cache(maxsize=2**14)
def cuts(name: str) -> tuple[str, ...]:
    """Return the texts that may name a case within one folder or file name, in a fixed order: the whole name first."""
    words = [word.span() for word in _WORD.finditer(name)]
    runs = [words[start:stop] for start, stop in _WORD_SLICES]
    texts = [name, *(name[run[0][0] : run[-1][1]] if run else "" for run in runs)]
    numbers = list(re.finditer(r"\d+", name))
    for index in (0, 1, -1):
        number = numbers[index] if -len(numbers) <= index < len(numbers) else None
        texts += [number[0], name[: number.end()], name[number.start() :]] if number else ["", "", ""]
    return tuple("" if "{" in text or "*" in text else text for text in texts)


def distinct_pieces(files: Sequence[CandidateFile]) -> dict[Piece, dict[CandidateFile, str]]:
    """Return the pieces of these paths with their values, and of several with the same values a whole name."""
    depth = min(_DEEPEST, max((one.path.count("/") + 1 for one in files), default=0))
    pieces: dict[tuple[str, ...], Piece] = {}
    kinds = [(cut, 1) for cut in range(len(cuts("")))] + [(0, 2), (0, 3)]
    for (cut, names), index in itertools.product(kinds, (*range(-1, -depth - 1, -1), *range(depth))):
        piece = Piece(index, cut, names)
        pieces.setdefault(tuple(piece.of(one.path) for one in files), piece)
    return {
        piece: {file: value for file, value in zip(files, values) if value}
        for values, piece in pieces.items()
        if any(values)
    }


def tokens_of(path: str) -> set[str]:
    """Return the words and numbers of a path, without capitals and leading zeros."""
    return set(re.findall(r"\d+|[^\W\d_]+", loosely(path)))


def sample_of(masks: Sequence[CandidateFile]) -> list[CandidateFile]:
    """Return a few masks from all over the folder, with those of each one's neighbours that share its rarest word."""
    if len(masks) <= _SAMPLE:
        return list(masks)
    return related_to(masks, spread(masks, _SAMPLE // _IMAGES_A_MASK))


def related_to(files: Sequence[CandidateFile], sample: Sequence[CandidateFile]) -> list[CandidateFile]:
    """Return, of many files, those whose paths have most in common with the sample's, counting rare words most."""
    if len(files) <= _SAMPLE:
        return list(files)
    holders: defaultdict[str, list[CandidateFile]] = defaultdict(list)
    for file in files:
        for token in tokens_of(file.path):
            holders[token].append(file)
    related: dict[CandidateFile, None] = {}
    for one in sample:
        scores: Counter[CandidateFile] = Counter()
        for token in sorted(tokens_of(one.path) & holders.keys(), key=lambda token: (len(holders[token]), token))[:3]:
            scores.update(dict.fromkeys(holders[token][: 50 * _SAMPLE], len(files) // len(holders[token])))
        related |= dict.fromkeys(file for file, _ in scores.most_common(_IMAGES_A_MASK))
    return list(related)
