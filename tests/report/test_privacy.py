"""Raters' names, and their parts, inside the names of cases and structures."""

import pytest

from curate.report.privacy import Pseudonyms

KEY = {"Qwerty A": "R1", "dr_asdf-müller": "R2", "WuZxcv": "R3", "Zxcv B": "R4", "7": "R5", "甲乙": "R6", "Li": "R7"}


@pytest.mark.parametrize(
    ("label", "shown"),
    [
        ("pt3_recheckQwerty", "pt3_recheckR1"),
        ("qwertyrecheck", "R1recheck"),
        ("by QWERTY A", "by R1"),
        ("boost_Asdf", "boost_R2"),
        ("Mueller2", "R22"),
        ("muller.v2", "R2.v2"),
        ("Mu\u0308ller", "R2"),
        ("gtvWu", "gtvR3"),
        ("GTV_zxcv", "GTV_rater"),
        ("肝甲乙", "肝R6"),
        ("liver_li", "liver_R7"),
        ("dr 7 a Liver", "dr 7 a Liver"),
    ],
)
def test_each_part_of_a_name_is_hidden_however_it_is_spelled(label, shown):
    assert Pseudonyms(KEY).label(label) == shown


def test_labels_that_differ_only_in_a_name_stay_apart():
    label = Pseudonyms(KEY).label
    assert len({label("boost_Asdf"), label("boost_Muller"), label("boost_R2"), label("boost_Asdf")}) == 3
