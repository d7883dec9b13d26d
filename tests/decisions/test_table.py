import csv
import itertools
from pathlib import Path

import pytest

from curate.decisions.hashes import Hashes
from curate.decisions.rulings import Action, Decision, State, ruling_on
from curate.decisions.table import DecisionTable
from curate.errors import InputError
from curate.formats import Source
from curate.manifest.row import CaseRows, Row
from curate.model import Structure

HEADER = "case,structure,decision,rater,note\n"
COHORT = [
    CaseRows(
        case,
        tuple(
            Row(case, Structure(structure), rater, Source("nifti", (Path("mask.nii"),)))
            for structure, raters in (("Spinal Cord", ["reader_1", "=b"]), ("liver", ["reader_1"]))
            for rater in raters
        ),
    )
    for case in ("007", "Case A", "01", "001")
]


def read(folder, text=None):
    if text is not None:
        (folder / "decisions.csv").write_bytes(text.encode())
    return DecisionTable.read(folder, COHORT, {})


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "007,Spinal Cord,leave-out,reader_1,\nCase A,,exclude,,\n",
        "\ufeffCase;Structure;Decision;Rater;Notes\r\n"
        "7;spinal_cord;Leave out;Reader 1;\r\ncase a;ALL;EXCLUDE;;\r\n;;;;\r\n",
        "Review, week 3\n\ndecision\trater\tcase\tstructure\n"
        "leave–out \treader_1\t7.0\tSpinal Cord\nexclude\t\tCase A\n\t\t01\n",
    ],
)
def test_a_file_as_people_save_it_gives_the_same_decisions(tmp_path, text):
    assert read(tmp_path, text).decisions == [
        Decision("007", "Spinal Cord", Action.LEAVE_OUT, "reader_1"),
        Decision("Case A", "", Action.EXCLUDE),
    ]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("007,,reject", "row 2: 'reject' is not a decision"),
        (",,accept", "names no case"),
        ("1,,accept", "could be the case 0?01, 0?01"),
        ("007,lever,accept", "no structure 'lever', but has liver"),
        ("007,,use", "use needs a rater"),
        ("007,,use,reader_2", "no rater 'reader_2'"),
        ("007,liver,use,=b", "has no mask of liver"),
        ("007,,exclude,reader_1", "exclude is not about a rater"),
        ('007,,accept,,"too large\n01,,exclude,,', "row 2: a cell runs on"),
        ("007,liver,keep", "in the column object"),
        ("007,,use,reader_1\n007,,use,=b", "rows 2 and 3: they contradict"),
        ("007,,use,reader_1\n007,,leave-out,reader_1", "rows 2 and 3: they contradict"),
    ],
)
def test_a_row_that_is_unclear_is_named(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, HEADER + rows)


def test_a_change_keeps_the_users_cells_and_runs_no_formula(tmp_path):
    table = read(
        tmp_path, "Week 3, by me\n\nCase;Decision;Minutes\n7;accept;-3\n01;;12\nCase A;exclude;1\n001;accept;\n"
    )
    new = Decision("001", "Spinal Cord", Action.SEND_BACK, "=b", '=1+1, "twice"', masks="voxels-1", time="now")
    table.changed(table.decisions[1:], [new]).write(tmp_path)
    assert read(tmp_path).decisions == [table.decisions[0], new]
    rows = list(csv.reader((tmp_path / "decisions.csv").read_text("utf-8-sig").splitlines(), delimiter=";"))
    assert [row[:3] for row in rows[:-1]] == [
        ["Week 3, by me"],
        [],
        ["Case", "Decision", "Minutes"],
        ["7", "accept", "-3"],
        ["01", "", "12"],
        ["Case A", "", "1"],
    ]
    assert not any(cell.startswith("=") for cell in rows[-1])


def test_the_order_of_rows_does_not_matter_and_one_structure_overrules_all():
    decisions = [
        Decision("one", "", Action.LEAVE_OUT, "a"),
        Decision("one", "", Action.USE, "b"),
        Decision("one", "liver", Action.USE, "a"),
        Decision("one", "", Action.ACCEPT),
    ]
    for order in itertools.permutations(decisions):
        liver, spleen, cyst = (
            ruling_on(structure, raters, order, Hashes("files-1"))
            for structure, raters in (("liver", "abc"), ("spleen", "abc"), ("cyst", "c"))
        )
        assert (liver.used, liver.left_out, spleen.used, spleen.left_out) == ("a", set(), "b", {"a"})
        assert (liver.state, cyst.state) == (State.OVERRIDDEN, State.ACCEPTED)


@pytest.mark.parametrize(
    ("actions", "state"),
    [((Action.ACCEPT, Action.SEND_BACK), State.SENT_BACK), ((Action.SEND_BACK, Action.ACCEPT), State.ACCEPTED)],
)
def test_of_accepting_and_sending_back_the_later_holds(actions, state):
    decisions = [Decision("007", "liver", action, "a" if action == Action.SEND_BACK else "") for action in actions]
    assert ruling_on("liver", ["a", "b"], decisions, Hashes("files-1")).state == state
