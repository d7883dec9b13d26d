"""The audit in a few sentences, for the top of the report and for the terminal."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from curate.metrics.statistics import FEWEST_PATIENTS, MOST_PLANNED_CASES
from curate.report.cells import Cells, cells_of
from curate.text import counted, joined, named, sentence

if TYPE_CHECKING:
    from pandas import DataFrame, Series

type Tables = Mapping[str, DataFrame]
type Subject = Literal["case", "structure", "rater"]
type Link = Callable[[Subject, str], str]
"""Spells the name of a case, a structure or a rater. The page uses it to turn names into links."""

FEW = 3
"""A sentence lists this many names, and only counts the rest."""

FAULT_NOUNS = {
    "minority": ("structure", " that only a minority drew"),
    "conflict": ("gross conflict", " between raters"),
    "outlier": ("mask", " far from the others"),
    "skipped_slices": ("mask", " with skipped slices"),
    **{kind: (f"{kind} mask", "") for kind in ("inverted", "swapped", "mirrored", "shifted", "copied", "empty")},
}
"""The noun that counts each kind of finding, and the words that follow it. Other kinds are counted by their name."""


def summary(tables: Tables, link: Link = lambda subject, name: name) -> list[str]:
    """Return the sentences that sum up an audit, beginning with its scope."""
    writer = _Writer(tables, link)
    topics = (
        writer.scope,
        writer.failures,
        writer.agreement,
        writer.candidates,
        writer.references,
        writer.drift,
        writer.standing,
        writer.lowest,
        writer.habits,
        writer.unconnected,
        writer.faults,
        writer.queue,
    )
    return [sentence(text) for topic in topics for text in topic()]


def standings(pairs: DataFrame) -> DataFrame:
    """Return for each structure and rater whether they are clearly `ahead` of, or `behind`, most of the others.

    A rater who is ahead must also be clearly behind nobody.
    """
    import pandas as pd

    lead = pairs["difference"].where(pairs["separable"].fillna(False), 0)
    both_ways = pd.concat([pairs.assign(lead=lead), pairs.assign(rater=pairs["other_rater"], lead=-lead)])
    both_ways = both_ways.assign(ahead=both_ways["lead"] > 0, behind=both_ways["lead"] < 0)
    shares = both_ways.groupby(["structure", "rater"])[["ahead", "behind"]].mean()
    ahead = (shares["ahead"] > 0.5) & (shares["behind"] == 0)
    return pd.DataFrame({"ahead": ahead, "behind": shares["behind"] > 0.5}).reset_index()


def mask_findings(findings: DataFrame) -> DataFrame:
    """Return the findings about single masks: neither a failure, nor a rater's habit across the cohort."""
    return findings[findings["case"].notna() & (findings["kind"] != "failed")]


def suspect_masks(findings: DataFrame) -> Series:
    """Return how many of each rater's masks have a finding, the most first."""
    masks = mask_findings(findings).drop_duplicates(["case", "structure", "rater"])
    return masks.groupby("rater").size().sort_values(ascending=False, kind="stable")


def some(names: Iterable[str], noun: str) -> str:
    """Return the first few names and the number of the rest, as in "a, b, c and 4 more cases"."""
    items = list(names)
    if len(items) <= FEW + 1:
        return joined(items)
    return joined([*items[:FEW], counted(len(items) - FEW, f"more {noun}")])


@dataclass(frozen=True)
class _Writer:
    """Each public method yields the sentences on one topic, or none if there is nothing to say."""

    tables: Tables
    link: Link

    def scope(self) -> Iterator[str]:
        if self.tables["cases"].empty:
            yield "No case could be audited."
            return
        agreement = self.tables["agreement"]
        structures = list(agreement["structure"])
        what = joined(structures) if 1 < len(structures) <= FEW else counted(len(structures), "structure")
        cases = counted(self.tables["cases"]["case"].nunique(), "case")
        if raters := self.tables["raters"]["rater"].nunique():
            yield f"{counted(raters, 'rater')} annotated {what} in {cases}."
        else:
            yield f"This audit covers {what} in {cases}."
        pooled = agreement.loc[agreement["raters"] == 0, "structure"]
        if len(pooled):
            yield (
                f"The files hold only pooled votes for {some(pooled, 'structure')}, not who drew what, "
                "so agreement is measured but no rater can be judged."
            )

    def failures(self) -> Iterator[str]:
        findings = self.tables["findings"]
        cases = findings.loc[findings["kind"] == "failed", "case"].dropna().unique()
        if len(cases):
            yield f"{counted(len(cases), 'case')} could not be processed: {self._some('case', cases)}."

    def agreement(self) -> Iterator[str]:
        scores = self.tables["agreement"].dropna(subset="dice").sort_values("dice", kind="stable")
        scale = "on a scale from 0 (not at all) to 1 (identical)"
        if len(scores) == 1:
            yield f"On average, two raters' masks overlap by {scores['dice'].iloc[0]:.2f} (Dice), {scale}."
        elif len(scores):
            ends = scores.iloc[[0, -1]].itertuples()
            worst, best = (f"{row.dice:.2f} for {self.link('structure', row.structure)}" for row in ends)
            yield f"The average overlap of two raters' masks (Dice) runs from {worst} to {best}, {scale}."
        elif len(self.tables["cases"]):
            yield "No structure was drawn in a case that two raters annotated, so agreement cannot be measured."

    def candidates(self) -> Iterator[str]:
        """Give each verdict on Dice in full if there are few, and else each candidate's structures by verdict."""
        verdicts = self.tables["candidates"].query("measure == 'dice'")
        if len(verdicts) <= FEW + 1:
            yield from map(verdict_sentence, cells_of(verdicts))
            return
        for candidate, own in verdicts.groupby("candidate"):
            by_verdict = own.groupby("verdict")["structure"]
            parts = [f"{verdict} on {self._some('structure', structures)}" for verdict, structures in by_verdict]
            margin = own["margin"].iloc[0]
            yield f"Beside the raters, at a margin of {margin:g} Dice, candidate '{candidate}' is {'; '.join(parts)}."
            if gaps := self._some("structure", own.loc[own["missing_cases"] > 0, "structure"]):
                yield f"Candidate '{candidate}' could not be scored in some cases of {gaps}."

    def references(self) -> Iterator[str]:
        scores = self.tables["references"].dropna(subset="dice")
        if scores.empty:
            return
        means = scores.groupby(["role", "name"])["dice"].mean()
        parts = []
        for role, own in means.groupby("role"):
            low, high = f"{own.min():.2f}", f"{own.max():.2f}"
            who = f"the {role}s" if len(own) > 1 else f"the {role}"
            parts.append(f"{low} for {who}" if low == high else f"{low} to {high} for {who}")
        yield f"The mean Dice with the reference is {joined(parts)}."
        verdicts = scores.dropna(subset="difference")
        if len(verdicts) <= FEW + 1:
            for row in cells_of(verdicts):
                verdict = "undecided against" if row["verdict"] == "undecided" else f"{row['verdict']} to"
                yield (
                    f"By the reference, candidate '{row['name']}' is {verdict} the raters on {row['structure']}: "
                    f"its Dice differs from theirs by {row['difference']:+z.3f}{_interval(row)}."
                )

    def drift(self) -> Iterator[str]:
        """Name the groups in which the raters' agreement most clearly differs from that in the others."""
        groups = self.tables["groups"].query("role == 'panel' and measure == 'dice'")
        apart = groups[(groups["difference_low"] > 0) | (groups["difference_high"] < 0)]
        # Of two groups, each differs from the other, and the lower one is the news.
        apart = apart.sort_values("difference", kind="stable").drop_duplicates(["column", "structure"])
        for row in cells_of(apart[:FEW]):
            way = "higher" if row["difference"] > 0 else "lower"
            yield (
                f"Where {row['column']} is {row['value']}, the raters' agreement on {row['structure']} is {way} than "
                f"elsewhere, by {row['difference']:+z.3f} Dice{_interval(row)}."
            )

    def standing(self) -> Iterator[str]:
        if self.tables["pairs"].empty:
            return
        if self.tables["agreement"]["raters"].max() == 2:
            yield "No structure has more than two raters, and agreement cannot show which of two is right."
            return
        standing = standings(self.tables["pairs"])
        for side, how in (("ahead", "closer to"), ("behind", "further from")):
            if standing[side].any():
                yield f"Clearly {how} the group than most colleagues: {self._who(standing[standing[side]])}."
        if not standing[["ahead", "behind"]].any(axis=None):
            yield "The data does not single out any rater as clearly better or worse than most colleagues."

    def lowest(self) -> Iterator[str]:
        """Name a rater who comes last on most structures, even if no one structure has the cases to prove it."""
        ranked = self.tables["raters"].dropna(subset="adjusted_dice")
        lowest_dice = ranked.groupby("structure")["adjusted_dice"].transform("min")
        # A tie for the last place singles nobody out.
        last = ranked[ranked["adjusted_dice"] == lowest_dice].drop_duplicates("structure", keep=False)
        compared = ranked["structure"].nunique()
        for rater, times in last["rater"].value_counts().items():
            if times > max(compared / 2, 1):
                where = f"all {compared}" if times == compared else f"{times} of {compared}"
                yield f"{self._rater(rater)} comes last by Dice on {where} structures."

    def habits(self) -> Iterator[str]:
        findings = self.tables["findings"]
        for kind, how in (("large", "larger"), ("small", "smaller")):
            if who := self._who(findings[findings["kind"] == kind]):
                yield f"Consistently drawing {how} than the others: {who}."

    def unconnected(self) -> Iterator[str]:
        """Warn of the first structure whose raters fall into groups that share no case, and count the rest."""
        linked = self.tables["raters"].dropna(subset="overlap_group")
        split = [(name, own) for name, own in linked.groupby("structure") if own["overlap_group"].nunique() > 1]
        if split:
            structure, own = split[0]
            groups = [self._some("rater", group["rater"]) for _, group in own.groupby("overlap_group")]
            others = f" (and {counted(len(split) - 1, 'other structure')})" if len(split) > 1 else ""
            yield (
                f"On {self.link('structure', structure)}{others}, {len(groups)} groups of raters share no case, such "
                f"as {groups[0]} on one side and {groups[1]} on the other. Their habits and skill cannot be compared "
                "until some cases are read by one of each."
            )

    def faults(self) -> Iterator[str]:
        findings = mask_findings(self.tables["findings"])
        if findings.empty:
            if len(self.tables["pairs"]):
                yield "The checks found no mask that is copied, misplaced, empty or far from the others."
            return
        # A copy or a conflict has a row for each of its raters, and is counted once.
        counts = findings.drop_duplicates(["case", "structure", "message"]).groupby("kind", sort=False).size()
        text = f"The checks found {joined([_counted_faults(count, kind) for kind, count in counts.items()])}."
        left_out = findings[findings["left_out"].fillna(False)].drop_duplicates(["case", "structure", "rater"])
        if len(left_out):
            text += f" The default consensus leaves out {counted(len(left_out), 'mask')}."
        yield text
        by_rater = [f"{self._rater(rater)} has {count:,}" for rater, count in suspect_masks(findings).items()]
        if by_rater:
            yield f"Masks that are faulty or suspect: {some(by_rater, 'rater')}."

    def queue(self) -> Iterator[str]:
        queue = self.tables["cases"]
        if queue["case"].nunique() > 1 and queue["dice"].notna().any():
            yield f"Review these cases first: {self._some('case', queue['case'].unique()[:FEW])}."

    def _rater(self, rater: str) -> str:
        return named(self.link("rater", rater))

    def _some(self, subject: Subject, names: Iterable[str]) -> str:
        return some((self.link(subject, name) for name in names), subject)

    def _who(self, rows: DataFrame) -> str:
        """Return the raters in `rows`, each with their structures, beginning with the rater who has the most."""
        structure_count = len(self.tables["agreement"])
        mentions = []
        for rater, structures in sorted(rows.groupby("rater")["structure"], key=lambda group: -len(group[1])):
            if structure_count == 1:
                mentions.append(self._rater(rater))
            elif len(structures) == structure_count:
                mentions.append(f"{self._rater(rater)} (every structure)")
            else:
                mentions.append(f"{self._rater(rater)} ({self._some('structure', sorted(structures))})")
        return some(mentions, "rater")


def verdict_sentence(row: Cells) -> str:
    """Return the verdict of a row of the table `candidates` whose measure is Dice."""
    subject = f"Candidate '{row['candidate']}'"
    if not row["cases"]:
        return (
            f"{subject} cannot be compared with the raters on {row['structure']}: that takes a case "
            "that it and two independent raters annotated."
        )
    setting = f"on {row['structure']}, at a margin of {row['margin']:g} Dice"
    evidence = (
        f"its Dice is {row['mean']:.3f} against their {row['raters_mean']:.3f} in {counted(row['cases'], 'case')}, "
        f"a difference of {row['difference']:+z.3f}{_interval(row)}"
    )
    if row["verdict"] != "undecided":
        text = f"{subject} is {row['verdict']} to the raters {setting}: {evidence}."
    else:
        text = f"{subject} is undecided against the raters {setting}: {evidence}. {_what_would_decide(row)}"
    if row["missing_cases"]:
        text += f" It could not be scored in {counted(row['missing_cases'], 'further case')}."
    return text


def _what_would_decide(row: Cells) -> str:
    if row["cases_needed"]:
        return f"About {counted(row['cases_needed'], 'case')} in all would decide it."
    if row["difference_low"] is None:
        return f"An interval takes {FEWEST_PATIENTS} patients."
    if row["missing_cases"] and row["difference_low"] > -row["margin"]:
        return "It left the structure out of too many cases to pass."
    return f"So near the margin, even {MOST_PLANNED_CASES:,} cases would hardly decide it."


def _interval(row: Cells) -> str:
    if row["difference_low"] is None:
        return ""
    return f" (95% interval {row['difference_low']:+z.3f} to {row['difference_high']:+z.3f})"


def _counted_faults(count: int, kind: str) -> str:
    noun, following = FAULT_NOUNS.get(kind, ("finding", f" of the kind '{kind.replace('_', ' ')}'"))
    return counted(count, noun) + following
