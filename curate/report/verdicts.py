"""A candidate's verdict, and a group's drift, in a sentence."""

from curate.metrics.statistics import FEWEST_PATIENTS, MOST_PLANNED_CASES
from curate.report.cells import Cells
from curate.text import counted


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
        f"a difference of {_signed(row['difference'])}{_interval(row)}"
    )
    if row["verdict"] != "undecided":
        text = f"{subject} is {row['verdict']} to the raters {setting}: {evidence}."
    else:
        text = f"{subject} is undecided against the raters {setting}: {evidence}. {_what_would_decide(row)}"
    if row["missing_cases"]:
        text += f" It could not be scored in {counted(row['missing_cases'], 'further case')}."
    return text


def reference_sentence(row: Cells) -> str:
    """Return the verdict of a candidate's row of the table `references`."""
    verdict = "undecided against" if row["verdict"] == "undecided" else f"{row['verdict']} to"
    return (
        f"By the reference, candidate '{row['name']}' is {verdict} the raters on {row['structure']}: "
        f"its Dice differs from theirs by {_signed(row['difference'])}{_interval(row)}."
    )


def drift_sentence(row: Cells) -> str:
    """Return the sentence on a row of the table `groups` in which the raters' Dice stands out."""
    way = "higher" if row["difference"] > 0 else "lower"
    return (
        f"Where {row['column']} is {row['value']}, the raters' agreement on {row['structure']} is {way} than "
        f"elsewhere, by {_signed(row['difference'])} Dice{_interval(row)}."
    )


def _what_would_decide(row: Cells) -> str:
    if row["cases_needed"]:
        return f"About {counted(row['cases_needed'], 'case')} in all would decide it."
    if row["difference_low"] is None:
        return f"An interval takes {FEWEST_PATIENTS} patients."
    return f"So near the margin, even {MOST_PLANNED_CASES:,} cases would hardly decide it."


def _interval(row: Cells) -> str:
    if row["difference_low"] is None:
        return ""
    return f" (95% interval {_signed(row['difference_low'])} to {_signed(row['difference_high'])})"


def _signed(value: float) -> str:
    return f"{value:+z.3f}"
