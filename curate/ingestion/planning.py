"""Settling how a folder is read: by the user's patterns, by an earlier plan or by inference, and always checked."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from curate.errors import UsageError
from curate.ingestion.candidates import candidate_entries, without_candidates_files
from curate.ingestion.checks.evidence import Sampler
from curate.ingestion.checks.objections import Objection, Severity
from curate.ingestion.checks.readings import check_reading
from curate.ingestion.config import LAYOUT_SETTINGS, NO_ROLE, Config
from curate.ingestion.discovery.entry import Entry, identity
from curate.ingestion.discovery.matching import Layout
from curate.ingestion.discovery.patterns import ANY_DICOM
from curate.ingestion.discovery.roles import by_segments, numbered, with_roles
from curate.ingestion.discovery.search import Inventory, Search, search, take_inventory
from curate.ingestion.explaining import LeftOut, answered, overview, question
from curate.ingestion.inference.decision import infer
from curate.ingestion.options import IngestOptions
from curate.ingestion.survey import SurveyedFile
from curate.settled import Settled
from curate.tasks import Mapper
from curate.text import listed, plain, sentence


@dataclass
class Plan:
    """How a folder is read, and what that finds in it."""

    config: Config
    inventory: Inventory
    found: Search
    given: Config
    """What the user said, without anything that was inferred or kept."""
    left_out: list[LeftOut] = field(default_factory=list)
    roles: dict[str, str] = field(default_factory=dict)
    """The role that each rater was given, as a config file spells it."""
    candidates: list[Entry] = field(default_factory=list)
    """The masks that the patterns of candidates find. They are in neither the inventory nor `found`."""
    earlier_raters: Collection[str] = ()
    """Those whom the kept plan names. Their files may have left since."""
    names_as_before: bool = False
    """Whether nothing that the user said gives cases or raters other names than an earlier ingest did."""


def make_plan(root: Path, options: IngestOptions, settled: Settled, run: Mapper, notes: list[str]) -> Plan:
    """Return the plan for a folder, or raise UnclearLayout if its files contradict or do not decide it."""
    given = (Config.read(Path(options.config)) if options.config else Config()).changed(**options.settings())
    earlier = _kept_plan(settled, given)
    config = _completed(given, earlier) if earlier else given
    # An earlier plan may have ignored the very predictions that are now named as candidates.
    to_list = config.changed(ignore=given.patterns["ignore"]) if config.patterns["candidates"] else config
    inventory = take_inventory(root, to_list, Path(options.table) if options.table else None, run, notes)
    inventory, candidates_files = without_candidates_files(inventory, config)
    sampler = Sampler(run)
    if inventory.lists_masks:
        plan = Plan(config, inventory, search(inventory, config, notes, strict=True), given)
    elif not config.patterns["masks"]:
        plan = _inferred(inventory, given, sampler, options.is_final, notes)
    else:
        plan = Plan(config, inventory, search(inventory, config, notes, strict=not earlier), given)
        if earlier and not given.patterns["masks"]:
            if not plan.found.entries:
                notes.clear()
                return make_plan(root, options, Settled(), run, notes)
            notes.append("Found the files by the patterns of an earlier run. Pass --decide-anew to infer them again.")
        if not earlier or _has_news(plan, earlier):
            _check(plan, sampler, notes, only_raters=earlier is not None and config.patterns == earlier.patterns)
    is_given = bool(given.patterns["candidates"])
    plan.candidates = candidate_entries(inventory, candidates_files, plan.config, notes, strict=is_given)
    plan.earlier_raters = earlier.raters.keys() if earlier else ()
    # Raters who are numbered, or named by segments, do not belong to a file.
    names_by_file = not (plan.config.anonymous or plan.config.segments)
    plan.names_as_before = names_by_file and (earlier is not None or not given.patterns["masks"])
    if not plan.config.segments:
        plan.roles = plan.found.roles
        _check_raters_exist(plan, {entry.rater for entry in plan.found.entries}, options)
    return plan


def with_all_raters(
    plan: Plan, files: Sequence[SurveyedFile], options: IngestOptions, notes: list[str]
) -> list[SurveyedFile]:
    """Return the files once for each rater whom their segments name, and with anonymous readers numbered."""
    config = plan.config
    if config.segments:
        split: list[Entry] = []
        unfit: list[str] = []
        for file in files:
            names = [segment.structure.name for segment in file.content.segments]
            entries = by_segments(file.entry, names, config)
            if entries != [file.entry]:
                unfit += set(names).difference(*(entry.segments for entry in entries))
            split += entries
        cast = with_roles(split, config, (), notes)
        file_of = {(file.entry.case, identity(file.entry.mask)): file for file in files}
        files = [replace(file_of[entry.case, identity(entry.mask)], entry=entry) for entry in cast.entries]
        plan.roles = cast.roles
        plan.left_out.append(LeftOut(unfit, "they are dropped, or their names do not fit `segments`", "segment"))
        for entries, why in cast.left_out:
            plan.left_out.append(LeftOut([name for entry in entries for name in entry.segments], why, "segment"))
        _check_raters_exist(plan, {file.entry.rater for file in files}, options)
    if config.anonymous:
        files = [replace(file, entry=one) for file, one in zip(files, numbered([file.entry for file in files]))]
        notes.append(
            "The readers are anonymous and were numbered for each object, so a rater's scores are no person's."
        )
    return list(files)


def left_out_of(plan: Plan) -> list[LeftOut]:
    """Return all that the plan leaves out, each with the most exact reason that is known."""
    explained = {name for some in plan.left_out for name in some.names}
    others = []
    for entries, why in plan.found.left_out:
        names = {plan.inventory.catalogue.name(entry.mask.files[0]) for entry in entries}
        others.append(LeftOut(sorted(names - explained), why))
    return [*plan.left_out, *others]


def keep_plan(plan: Plan, settled: Settled) -> str:
    """Keep the plan for later runs. Return it as a config file that reads the folder without any guess."""
    roles = {rater: role for rater, role in plan.roles.items() if role == NO_ROLE or not plan.config.anonymous}
    text = plan.config.with_roles(roles).to_toml()
    settled.topic("layout").update({"plan": text, "ignored by the user": list(plan.given.patterns["ignore"])})
    return text


def _kept_plan(settled: Settled, given: Config) -> Config | None:
    """Return the plan of an earlier ingest, unless the user now describes the masks anew."""
    kept = settled.topic("layout")
    plan = Config.parse(kept.get("plan", ""), "The kept plan")
    if not plan.patterns["masks"] or given.patterns["masks"] not in ([], plan.patterns["masks"]):
        return None
    # What the user asked to ignore was no guess, and holds only as long as they ask it.
    return plan.changed(ignore=[text for text in plan.patterns["ignore"] if text not in kept["ignored by the user"]])


def _completed(given: Config, plan: Config) -> Config:
    """Return the user's config with what an earlier plan adds to it."""
    # A recipe or the inference may have dropped segments, which belongs to the layout.
    keys = (*LAYOUT_SETTINGS, "drop") if plan.segments else LAYOUT_SETTINGS
    kept = {key: plan.settings[key] for key in keys if key in plan.settings and key not in given.settings}
    kept["ignore"] = list(dict.fromkeys([*plan.patterns["ignore"], *given.patterns["ignore"]]))
    roles = {rater: section.role for rater, section in plan.raters.items() if section.role}
    return given.changed(**kept).with_roles(roles)


def _has_news(plan: Plan, earlier: Config) -> bool:
    """Whether the folder holds a rater, or the user gives a pattern, that the earlier plan was not checked with."""
    names_raters = not (plan.config.anonymous or plan.config.segments)
    has_new_rater = names_raters and any(not earlier.of(rater).role for rater in plan.found.roles)
    return has_new_rater or plan.config.patterns != earlier.patterns


def _inferred(inventory: Inventory, given: Config, sampler: Sampler, is_final: bool, notes: list[str]) -> Plan:
    reading = infer(inventory, given, sampler, is_final)
    layout = Layout.of(reading.config, inventory.catalogue.root)
    has_patterns = list(layout.masks) != [ANY_DICOM]
    notes.append(f"{reading.proposal.origin}: `{layout}`" if has_patterns else f"{reading.proposal.origin}.")
    if reading.config.segments:
        notes.append(f"Read the names of the segments as {listed(map(repr, reading.config.segments))}.")
    found = search(inventory, reading.config, notes, strict=False)
    plan = Plan(reading.config, inventory, found, given, list(reading.proposal.left_out))
    _act_on(plan, reading.report.objections, notes)
    return plan


def _check(plan: Plan, sampler: Sampler, notes: list[str], only_raters: bool) -> None:
    """Check patterns that the user gave. With `only_raters`, all but the new raters have passed before."""
    root = plan.inventory.catalogue.root
    named = Layout.of(plan.config, root).named_raters
    objections = check_reading(plan.found.entries, plan.config, named, sampler).objections
    objections = [one for one in objections if one.rater or not only_raters]
    # A kept pattern that was only inferred does not vouch for a new rater, as one that the user wrote does.
    is_guess = not plan.given.patterns["masks"]
    doubted = [one for one in objections if is_guess and one.rater and one.severity == Severity.WARNS]
    if stopping := [one for one in objections if one.severity == Severity.STOPS] + doubted:
        table = overview(plan.found.entries, {entry.structure for entry in plan.found.entries} - {""}, ())
        raise question(root, stopping, [answered(plan.config, stopping)], table)
    _act_on(plan, objections, notes)


def _act_on(plan: Plan, objections: Sequence[Objection], notes: list[str]) -> None:
    """Leave out the raters who are none, and report what the user should know."""

    def is_excluded(entry: Entry, objection: Objection) -> bool:
        return entry.rater == objection.rater and entry.role.is_rater

    excluding = [one for one in objections if one.severity == Severity.EXCLUDES]
    plan.config = answered(plan.config, excluding)
    for one in excluding:
        own = [entry for entry in plan.found.entries if is_excluded(entry, one)]
        names = [plan.inventory.catalogue.name(entry.mask.files[0]) for entry in own]
        plan.left_out.append(LeftOut(names, one.text))
        plan.found.entries[:] = [entry for entry in plan.found.entries if not is_excluded(entry, one)]
        notes.append(
            f'{sentence(one.text)}, so they do not vote. To count them, set role = "rater" for it in a --config.'
        )
    for one in objections:
        if one.severity in (Severity.WARNS, Severity.REPORTS):
            notes.append(f"{sentence(one.text)}. {one.otherwise}".strip())


def _check_raters_exist(plan: Plan, raters: Collection[str], options: IngestOptions) -> None:
    """Stop at a section for a rater whom no file has, since its settings were meant for somebody."""
    everyone = {*raters, *plan.roles, *(entry.rater for entry in plan.candidates)}
    if unknown := set(map(plain, plan.given.raters)) - set(map(plain, (*everyone, *plan.earlier_raters))):
        raise UsageError(
            f"{options.config}: there is no rater {listed(unknown)}. The raters are: {listed(everyone, 10)}."
        )
