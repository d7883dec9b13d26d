"""Findings: what went wrong, kept as a kind and its values, and put into words only when somebody reads them."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from curate.text import counted, joined, named, sentence


class Names(NamedTuple):
    """How a sentence spells names. A report for sharing passes functions that give pseudonyms."""

    rater: Callable[[str], str] = str
    structure: Callable[[str], str] = str

    def raters(self, *raters: str) -> str:
        """The raters in the order of the names that are shown, so that the order gives no real name away."""
        return named(*sorted(map(self.rater, raters)))


@dataclass(frozen=True)
class Finding:
    """Something that went wrong with a case, a mask or a rater. Fields that do not apply are None.

    Attributes
    ----------
    case, structure, rater : str or None
        What the finding is about.
    kind : str
        One of the kinds that docs/reference/audit.md lists.
    values : mapping
        The evidence, as JSON values.
    other_rater : str or None
        The second rater of a copy or a conflict.
    left_out : bool
        Whether the finding keeps this annotation out of the default fusion.
    message : str
        The finding in plain words.
    """

    case: str | None
    structure: str | None
    rater: str | None
    kind: str
    values: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    other_rater: str | None = None
    left_out: bool = False
    message: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", self.describe(Names()))

    def describe(self, names: Names) -> str:
        """The message, with raters and structures spelled as `names` says."""
        if "cause" in self.values:
            # An error's own text, which may name files, is shown as it was raised.
            return str(self.values["cause"])
        return sentence(KINDS[self.kind].describe(self, names))

    def to_record(self) -> dict[str, Any]:
        """The JSON values from which `Finding(**record)` makes it again."""
        return {name: value for name, value in asdict(self).items() if name != "message"}


def failure(case: str | None, cause: str, rater: str | None = None, kind: str = "failed") -> Finding:
    """The finding for an error that cost a case or a file."""
    return Finding(case, None, rater, kind, {"cause": cause})


_LEFT_OUT = "It is left out of the consensus."


def _rater(finding: Finding, names: Names) -> str:
    return names.raters(finding.rater or "")


def _slip(values: Mapping[str, Any], structure: str, names: Names) -> str:
    """The end of a sentence that begins with "The mask"."""
    match values:
        case {"slip": "inverted"}:
            return "is inverted, marking the background instead of the structure"
        case {"slip": "swapped", "partner": partner}:
            return f"is labelled {names.structure(structure)} but shows {names.structure(partner)}"
        case {"slip": "swapped"}:
            return "lies on the other side: left and right"
        case {"slip": "mirrored", "directions": directions}:
            return f"is mirrored {joined(directions)}"
        case {"slip": "mirrored"}:
            return "is transposed or turned by a quarter, with two of the image's axes exchanged"
    nouns = ("slice", "row", "column")
    steps = [counted(abs(step), noun) for step, noun in zip(values["offset"], nouns) if step]
    return f"is shifted by {values['distance']:.1f} {values['unit']} ({joined(steps)})"


def _misplaced(finding: Finding, names: Names) -> str:
    values, structure = finding.values, finding.structure or ""
    if "exchanged" in values:
        labels = f"{names.structure(structure)} and {names.structure(values['exchanged'])}"
        return f"{_rater(finding, names)} exchanged the labels {labels}. {_LEFT_OUT}"
    text = f"The mask of {_rater(finding, names)} {_slip(values, structure, names)}."
    text += f" Its Dice with the other raters is {values['dice']:.2f}"
    if values["restored_dice"] > values["dice"]:
        text += f", and would be {values['restored_dice']:.2f} if that were undone"
    if finding.left_out:
        return f"{text}. {_LEFT_OUT}"
    return f"{text}. It still counts, since that does not plainly explain all that the rater drew."


def _conflict(finding: Finding, names: Names) -> str:
    values, structure = finding.values, finding.structure or ""
    if "drew" in values and "partner" in values:
        sides = f"{names.raters(*values['drew'])} drew as {names.structure(structure)} what "
        sides += f"{names.raters(*values['found_nothing'])} drew as {names.structure(values['partner'])}"
        return f"{sides}, so no majority says what it is."
    if "drew" in values:
        sides = f"{names.raters(*values['drew'])} drew it and {names.raters(*values['found_nothing'])} found nothing"
        return f"{sides}, so no majority says whether it is there."
    pair = names.raters(finding.rater or "", finding.other_rater or "")
    text = f"{pair} are at odds, with a Dice of {values['dice']:.2f}, and no majority shows who is right."
    if "slip" in values:
        text += f" One of the two masks {_slip(values, structure, names)}."
    elif "exchanged" in values:
        labels = f"{names.structure(structure)} and {names.structure(values['exchanged'])}"
        text += f" One of the two exchanged the labels {labels}."
    return text


def _copied(finding: Finding, names: Names) -> str:
    values = finding.values
    evidence = "are identical" if values["identical"] else f"share {values['share']:.0%} of their outline exactly"
    if values["chance"] is not None:
        evidence += f", while the closest other rater shares {values['chance']:.0%} of the outline"
    if values["identical"]:
        effect = f"They count as one, that of {names.raters(values['kept'])}."
    else:
        effect = "What they share counts once, and each one's edits count as theirs."
    return (
        f"The masks of {names.raters(*values['raters'])} {evidence}. The files do not show who copied, or whether "
        f"they started from one contour. {effect}"
    )


def _minority(finding: Finding, names: Names) -> str:
    drew, found_nothing, no_mask = (finding.values[name] for name in ("drew", "found_nothing", "no_mask"))
    text = f"Only {names.raters(*drew)} drew it, of the case's {len(drew) + found_nothing + no_mask} raters."
    if found_nothing:
        text += f" {counted(found_nothing, 'rater')} marked no such structure, which counts against it."
    if no_mask:
        text += f" {counted(no_mask, 'rater')} gave no mask of it, which counts as not annotated."
    return text


def _empty(finding: Finding, names: Names) -> str:
    values = finding.values
    if not values["drew"]:
        return f"The only mask, that of {_rater(finding, names)}, is empty."
    text = f"{_rater(finding, names)} marked nothing"
    if values["found_nothing"] > 1:
        text += f", as did {counted(values['found_nothing'] - 1, 'other')}"
    text += f", while {counted(values['drew'], 'rater')} drew the structure."
    return f"{text} It counts as a vote that the structure is absent."


def _outlier(finding: Finding, names: Names) -> str:
    values = finding.values
    size = values["relative_size"]
    ratio = f"{size:,.1f} times" if size >= 2 else f"{size:.0%} of"
    return (
        f"The mask of {_rater(finding, names)} is far from those of {values['peers']} others: its Dice with them is "
        f"{values['dice']:.2f}, against {values['usual_dice']:.2f} among themselves, and it is {ratio} their size. "
        "It still counts in the consensus."
    )


def _skipped_slices(finding: Finding, names: Names) -> str:
    values = finding.values
    numbers = [str(index + 1) for index in values["slices"]]
    shown = joined(numbers if len(numbers) <= 6 else [*numbers[:5], "more"])
    effect = "They count as empty, as was asked." if values["count_as_empty"] else "They count as not annotated."
    skipped = f"skipped {counted(len(numbers), 'slice')} that others drew ({shown}, of {values['depth']})"
    return f"{_rater(finding, names)} {skipped}. {effect}"


def _size_habit(finding: Finding, names: Names) -> str:
    values = finding.values
    way = "larger" if finding.kind == "large" else "smaller"
    others = "the one other rater" if values["one_other"] else "most other raters"
    return (
        f"{_rater(finding, names)} drew {way} than {others} in {values['times']} of {values['cases']} cases, by "
        f"{values['bias']:.0%} on average (95% interval {values['low']:.0%} to {values['high']:.0%})."
    )


class Kind(NamedTuple):
    meaning: str
    describe: Callable[[Finding, Names], str]


KINDS = {
    "failed": Kind("The case could not be read or processed.", lambda finding, names: "It failed."),
    "minority": Kind("Fewer than half of the case's raters drew the structure.", _minority),
    "conflict": Kind("The raters are grossly at odds, and no majority shows who is right.", _conflict),
    "inverted": Kind("The background is marked instead of the structure.", _misplaced),
    "swapped": Kind("Two structures, or left and right, are exchanged.", _misplaced),
    "mirrored": Kind("The mask is flipped or transposed.", _misplaced),
    "shifted": Kind("The mask has the right shape in the wrong place.", _misplaced),
    "copied": Kind("Two raters' masks are the same, or nearly so.", _copied),
    "empty": Kind("The mask is empty.", _empty),
    "outlier": Kind("The mask is far from the others', who agree.", _outlier),
    "skipped_slices": Kind("Slices were left empty between drawn ones.", _skipped_slices),
    "large": Kind("Across the cohort, the rater draws larger than the others.", _size_habit),
    "small": Kind("Across the cohort, the rater draws smaller than the others.", _size_habit),
}
"""The kinds of finding that an audit reports, most urgent first."""
