"""Making one structure of objects that each rater numbered for themselves, such as `label-1` or `Lesion 2`."""

import re
from collections import defaultdict
from dataclasses import replace

from curate.errors import UsageError
from curate.ingestion.naming.contents import UNNAMED, Contents, FileStructure, rewritten, with_files
from curate.ingestion.survey import SurveyedFile
from curate.settled import Settled
from curate.text import plain
from curate.votes.numbering import Numbered, Numbering, numbering_of

_NUMBERED_NAME = re.compile(
    r"(?P<family>colour)-(?P<colour>[0-9a-f]{6})|(?P<word>.*[^\W\d_]{2})[\s_#.-]*(?P<digits>\d+)"
)
"""One letter before a number, as in the vertebra L4, names an anatomical part and does not count."""


def with_instances(contents: Contents, wanted: bool | None, settled: Settled, notes: list[str]) -> Contents:
    """Return the contents with each family of instances as one structure. The user's word, `wanted`, is kept."""
    if wanted is not None:
        settled.topic("numbering")["stated"] = wanted
    wanted = settled.topic("numbering").get("stated")
    if wanted is False:
        return contents
    evidence: defaultdict[str, list[Numbered]] = defaultdict(list)
    examples: dict[str, tuple[SurveyedFile, str]] = {}
    for file, held in with_files(contents):
        if parts := _family_and_number(held):
            family, number = parts
            examples.setdefault(plain(family), (file, family))
            identities = [segment.identity for segment in held.segments if segment.identity]
            if identities and file.entry.role.votes:
                evidence[plain(family)].append(Numbered(file.entry.case, file.entry.rater, number, identities[0]))

    names = {}
    for key, (file, family) in examples.items():
        if wanted or _are_instances(key, evidence[key], file, settled):
            names[key] = UNNAMED if family in ("label", "colour") else family
            notes.append(
                f"Each rater numbered the objects of '{names[key]}' for themselves, so they are matched by place. "
                "If the numbers are classes, pass --no-instances."
            )
    if not names and not wanted:
        return contents
    return rewritten(contents, lambda _, held: _as_instance(held, names, bool(wanted)))


def _family_and_number(held: FileStructure) -> tuple[str, str] | None:
    match = _NUMBERED_NAME.fullmatch(held.name)
    if not match:
        return None
    return (match["family"], match["colour"]) if match["family"] else (match["word"], str(int(match["digits"])))


def keep_as_classes(settled: Settled) -> None:
    """Settle that numbers are classes, as they were to the versions that knew no instances."""
    settled.topic("numbering")["stated"] = False


def _are_instances(family: str, masks: list[Numbered], example: SurveyedFile, settled: Settled) -> bool:
    kept = settled.topic("instances")
    if family not in kept:
        numbering = numbering_of(masks)
        if numbering == Numbering.UNCLEAR:
            raise UsageError(
                f"The raters give the same objects different numbers (see {example.entry.mask.path}). If the numbers "
                "only count each rater's objects, pass --instances. If they are classes, pass --no-instances, and name "
                "any rater's own values under [raters.NAME.structures] in a --config."
            )
        if not masks:
            return False
        kept[family] = numbering == Numbering.INSTANCES
    return bool(kept[family])


def _as_instance(held: FileStructure, names: dict[str, str], all_wanted: bool) -> FileStructure:
    """Return the structure under its family's name. The assembly of rows unites those of one rater."""
    family, _ = _family_and_number(held) or ("", "")
    if plain(family) not in names:
        return replace(held, instances=True) if all_wanted and (held.unnamed or len(held.segments) > 1) else held
    name = names[plain(family)]
    structure = replace(held.structure, name=name, label=None, colour=None)
    return replace(held, structure=structure, aliases=held.aliases | {plain(name)}, instances=True, problem="")
