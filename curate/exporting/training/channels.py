"""Which channels a training set has, and in which order."""

from collections import Counter
from collections.abc import Mapping, Sequence

from curate.errors import UsageError
from curate.text import compact, counted, listed, natural

ANNOTATED = "annotated"
"""Users give this in place of a channel's name, to get only the image that each case's masks were drawn on."""


def chosen_channels(cases: Mapping[str, Sequence[str]], wanted: Sequence[str], notes: list[str]) -> list[str]:
    """Return the channels that every case is to have, given those that each has.

    An empty list stands for the one image that each case's masks were drawn on, whatever its name.
    """
    counts = Counter(name for names in cases.values() for name in names)
    named = sorted(filter(None, counts), key=lambda name: natural(name.casefold()))
    if [text.casefold() for text in wanted] == [ANNOTATED] and ANNOTATED not in named:
        return []
    if wanted:
        return [_known(text, named) for text in dict.fromkeys(wanted)]
    if all(len(names) == 1 for names in cases.values()):
        if len(counts) > 1:
            notes.append(f"Each case has one image, and all are written as one channel: {listed(named)}.")
        return named if len(counts) == 1 else []
    # A network needs every channel in every case, so a rare one would cost most of the cases.
    usual = [name for name in named if 2 * counts[name] >= len(cases)]
    if not usual:
        raise UsageError(
            f"No channel is in half of the cases: {listed(named, 20)}. Name them alike with {{channel}} or a table, or "
            "pass `--channels annotated` for only the image that each case was drawn on."
        )
    rare = [name for name in named if name not in usual]
    if rare:
        notes.append(
            f"Left out {counted(len(rare), 'channel')} that most cases lack: {listed(rare)}. --channels overrides that."
        )
    return usual


def _known(text: str, names: Sequence[str]) -> str:
    if text in names:
        return text
    for name in names:
        if compact(name) == compact(text):
            return name
    choices = f"the channels are: {listed(names, 20)}" if names else "no image has a name"
    raise UsageError(f"--channels names '{text}', but {choices}.")
