"""Readings are checked against the files, in folders whose words curate does not know."""

import itertools
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from curate.errors import UsageError
from curate.ingestion.check import check
from curate.ingestion.checks import measuring
from curate.ingestion.checks.derivation import Derivation, derivation
from curate.ingestion.explaining import UnclearLayout
from curate.manifest.decoded import read_once
from curate.mask import Mask
from curate.settled import Settled
from curate.tasks import in_turn
from tests.ingestion.folders import SHAPE, holds, ingested, listing, said, save, segmentation, series
from tests.ingestion.trees import APART, CASES, NAMES, NESTED, NUMBERED, Tree, disc, majority, outlined, tinted

SERIES = [{"c": case, "v": number} for case, number in ((1, 3), (2, 1), (3, 2))]
VISITS = [{"c": case, "v": visit} for case in ("k1", "k2") for visit in ("antes", "despues")]
PATTERNS = {"masks": ["{case}/{rater}.png"], "images": ["{case}/foto.png"]}


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path)


def asked(root, match, **options):
    with pytest.raises(UnclearLayout, match=match) as error:
        ingested(root, **options)
    assert "QUESTION" in error.value.config
    return error.value.config


def staple(masks):
    images = [sitk.GetImageFromArray(mask.astype(np.uint8)) for mask in masks]
    return sitk.GetArrayFromImage(sitk.STAPLE(images)) > 0.5


@pytest.mark.parametrize(
    ("images", "masks", "names"),
    [
        ("{c}/{v} Thorax.nii", "{c}/seg/{r}.nii", {"cases": SERIES}),
        ("bilder/pat{c}/{v}.nii", "seg/{r}/pat{c}.nii", {"cases": SERIES}),
        ("图像/{c}.png", "标注/{r}/{c}_{s}.png", {"raters": ("张", "李"), "structures": "盘杯", "discs": NESTED}),
        ("{c}/снимок.nii", "{c}/{s}_{r}.nii", {"cases": ("Иван", "Пётр"), "structures": ("печень", "почка левая")}),
        ("{c}/a.png", "{c}/{s}{r}.png", {"raters": "123", "structures": ("foie", "rate")}),
        ("{c}/a.png", "{c}/{s}{r}.png", {"raters": ("Ines", "Jorge"), "structures": ("Leber", "Milz")}),
        ("{c}.png", "{r}_{c}.png", {"cases": "123", "raters": "123"}),
        ("scan_00{c}.nii", "{r}/{c}.nii", {"cases": "789"}),
        ("{c}.nii", "{c}.{r}.nii", {"cases": ("1.2.840.5", "1.2.840.55", "1.2.9.5")}),
        ("{c}/tc.nii", "{c}/{r}_2021{n}.nii", {}),
        ("img/{c}/{v}.nii", "lab/{r}/{v}_{c}.nii", {"cases": VISITS}),
        (("{c}/T1.nii", "{c}/T2.nii"), "{c}/r{r}.nii", {"raters": "12"}),
        (("{c}_a.nii", "{c}_a_km.nii"), "{c}_{r}.nii", {}),
        (("TEP/{c}.nii", "TDM/{c}.nii"), "{r}/{c}.nii", {}),
    ],
)
def test_paths_are_read_by_their_structure_and_the_plan_says_the_same(tree, images, masks, names):
    result = ingested(tree.add(images, masks, **names).root)
    tree.assert_read(result, len(names.get("structures", "s")))
    assert ingested(tree.root, result.plan).manifest.rows == result.manifest.rows


def test_two_sites_may_file_their_cases_differently(tree):
    tree.add("Bonn/{c}/ct.nii", "Bonn/{c}/{r}.nii", ("k1", "k2"))
    tree.add("Lyon/img/{c}.nii", "Lyon/lab/{r}/{c}.nii", ("x7", "x8"))
    assert listing(ingested(tree.root)) == set(itertools.product(("k1", "k2", "x7", "x8"), ["mask"], NAMES))


def test_folders_give_the_split_and_the_patient(tree):
    visits = (("train", "s1", "s1_a"), ("train", "s1", "s1_b"), ("Test", "s2", "s2_a"))
    tree.add("{x}/{p}/{c}/ct.nii", "{x}/{p}/{c}/{r}.nii", [dict(zip("xpc", visit)) for visit in visits])
    result = ingested(tree.root)
    rows = result.manifest.rows
    assert said(result, "Patients    2: s1, s2") and said(result, "Splits      2: Test, train")
    assert {(row.extra["split"].lower(), row.extra["patient"], row.case) for row in rows} == {
        (split.lower(), patient, case) for split, patient, case in visits
    }


COMPUTED = {
    "majority": lambda masks, _: majority(masks),
    "union": lambda masks, _: np.any(masks, axis=0),
    "black on white": lambda masks, _: ~np.all(masks, axis=0),
    "votes": lambda masks, _: (50 * np.sum(masks, axis=0)).astype(np.uint8),
    "staple": lambda masks, _: staple(masks),
}


@pytest.mark.parametrize("kind", COMPUTED)
@pytest.mark.parametrize("options", [{}, PATTERNS], ids=["inferred", "given"])
def test_a_mask_that_follows_from_the_others_does_not_vote(tree, kind, options):
    tree.add("{c}/foto.png", "{c}/{r}.png", raters=(*NAMES, "lena", "mo")).extra("{c}/ortak.png", COMPUTED[kind])
    result = ingested(tree.root, **options)
    tree.assert_read(result)
    assert re.search("Left out +3 files, such as k01/ortak.png: .*computed from the others", result.notes[-1])


def test_a_computed_mask_votes_on_request_and_check_then_reports_it(tree):
    tree.add("{c}/foto.png", "{c}/{r}.png").extra("{c}/ortak.png", COMPUTED["majority"])
    result = ingested(tree.root, '[raters.ortak]\nrole = "rater"', **PATTERNS)
    assert [(one.kind, one.rater) for one in check(result.manifest, in_turn)] == [("layout", "ortak")]


def test_a_new_rater_is_checked_although_the_plan_is_kept(tree):
    settled = Settled()
    ingested(tree.add("{c}/foto.png", "{c}/{r}.png").root, settled=settled)
    tree.extra("{c}/ortak.png", COMPUTED["majority"]).assert_read(ingested(tree.root, settled=settled))


@pytest.mark.parametrize("ignore", [[], ["drafts"]])
def test_a_program_that_turns_up_under_a_kept_plan_is_asked_about_once(tree, ignore):
    settled = Settled()
    ingested(tree.add("{c}/foto.png", "{c}/{r}.png").root, settled=settled, ignore=ignore)
    tree.extra("{c}/unet.png", lambda *_: disc(*APART[0], tree.random))
    config = asked(tree.root, "named like a program", settled=settled, ignore=ignore)
    for answer in (config, None):
        tree.assert_read(ingested(tree.root, answer, settled, ignore=ignore))


@pytest.mark.parametrize("count", [2, 3, 7, 15])
def test_no_independent_rater_follows_from_the_others_even_beside_their_union_and_intersection(count):
    random = np.random.default_rng(count)
    for _ in range(3):
        drawn = [disc(20, 24, 12, random) for _ in range(count)]
        computed = [Mask.of(voxels) for voxels in (np.any(drawn, axis=0), np.all(drawn, axis=0), majority(drawn))]
        masks = [*map(Mask.of, drawn), *computed]
        assert {derivation(mask, masks) for mask in masks[:count]} == {Derivation.INDEPENDENT}
        assert {derivation(mask, masks) for mask in computed} == {Derivation.EXACT}


def test_a_rater_who_left_the_shared_start_as_it_was_still_votes(tree):
    tree.add("{c}/foto.png", "{c}/{r}.png", raters=NUMBERED)
    for path, (case, rater) in tree.votes.items():
        start = tree.drawn[case][1]["L1"][0]
        tree.write(path, start | {"L1": False, "L2": disc(30, 36, 4), "L3": disc(10, 38, 4)}[rater])
    tree.assert_read(ingested(tree.root))


def test_instances_are_united_and_their_merged_label_map_is_left_out(tree):
    tree.add("{c}/tc.nii", "{c}/obj/{s}_{r}.nii", raters=NUMBERED, structures=("rinon_1", "masa_1", "masa_2"))
    for fields, drawn in tree.drawn.values():
        votes = [majority(masks) for masks in zip(*drawn.values())]
        tree.write(f"{fields['c']}/total.nii", (votes[0] + 2 * np.any(votes[1:], axis=0)).astype(np.uint8))
    result = ingested(tree.root)
    tree.assert_read(result, 2)
    drawn = tree.drawn[0][1]
    expected = {("masa", rater): own[1] | own[2] for rater, own in drawn.items()}
    holds(result, "k01", expected | {("rinon", rater): own[0] for rater, own in drawn.items()})


def test_a_region_that_holds_all_masks_is_left_out(tree):
    tree.add("{c}/irm.nii", "{c}/{r}.nii").extra("{c}/cerveau.nii", lambda *_: disc(16, 18, 20))
    tree.assert_read(ingested(tree.root))


@pytest.mark.parametrize(
    ("make", "question"),
    [
        (lambda masks, _: ndimage.gaussian_filter(np.mean(masks, axis=0), (0, 0.7, 0.7)) > 0.5, "closer to a vote"),
        (lambda *_: disc(30, 38, 5), "far less like the others"),
        (lambda masks, _: masks[0], "'ines' and 'ortak' are the same"),
    ],
)
def test_a_doubtful_rater_is_a_question_whose_config_works(tree, make, question):
    config = asked(tree.add("{c}/foto.png", "{c}/{r}.png").extra("{c}/ortak.png", make).root, question)
    assert {rater for *_, rater in listing(ingested(tree.root, config))} >= set(NAMES)


OVERLAYS = {
    "outline": lambda masks, picture: outlined(picture, masks[0]),
    "white outline": lambda masks, picture: outlined(picture, masks[1], (255, 255, 255)),
    "fill": lambda masks, picture: tinted(picture, majority(masks)),
}


@pytest.mark.parametrize("kind", OVERLAYS)
@pytest.mark.parametrize("name", ["{c}/image.png", "vista/{c}_ines.png", "a/{c}.jpg"])
def test_a_picture_with_the_answer_on_it_is_not_the_image(tree, kind, name):
    tree.add("{c}/zz.png", "{c}/{c}_{r}.png", discs=NESTED).extra(name, OVERLAYS[kind])
    tree.assert_read(ingested(tree.root))


@pytest.mark.parametrize("kind", OVERLAYS)
def test_overlays_that_the_user_names_as_images_stop_the_ingest_unless_trusted(tree, kind):
    tree.add("{c}/zz.png", "{c}/m/{r}.png", discs=NESTED).extra("{c}/foto.png", OVERLAYS[kind])
    options = PATTERNS | {"masks": ["{case}/m/{rater}.png"]}
    config = asked(tree.root, "k01/foto.png has the masks' outlines drawn on it", **options)
    assert not any(row.image for row in ingested(tree.root, config).manifest.rows)
    trusted = ingested(tree.root, 'trust = ["images"]', **options)
    assert [one.kind for one in check(trusted.manifest, in_turn)] == ["layout"]


@pytest.mark.parametrize(
    "make",
    [
        lambda masks, _: ndimage.distance_transform_edt(~masks[0]).astype(np.float32),
        lambda masks, scan: scan * majority(masks),
        lambda _, scan: scan[:, :30, :30],
    ],
)
def test_a_volume_that_is_computed_or_cropped_is_no_channel(tree, make):
    tree.add("{c}/zz.nii", "{c}/{r}.nii").extra("{c}/a.nii", make).assert_read(ingested(tree.root))


def test_patterns_that_pair_masks_with_a_farther_image_stop_the_ingest(tree):
    tree.add("P{c}/{v} CT.nii", "P{c}/seg_{r}.nii", SERIES)
    asked(tree.root, "P1/3 CT.nii is nearer", masks=["P{case}/seg_{rater}.nii"], images=["*/{case} CT.nii"])


def test_patterns_that_take_structures_for_raters_stop_the_ingest_unless_trusted(tree):
    tree.add("{c}/foto.png", "{c}/{s}.png", raters="x", structures=("foie", "rate"))
    config = asked(tree.root, "foie, rate do not overlap", **PATTERNS)
    assert len(listing(ingested(tree.root, config))) == 6


def test_a_scan_in_place_of_a_mask_fails_only_its_case(tree):
    tree.add("{c}/tc.nii", "{c}/{r}.nii")
    shutil.copy(tree.root / "k01/tc.nii", tree.root / "k01/jorge.nii")
    assert [(one.case, one.rater) for one in ingested(tree.root).problems] == [("k01", "jorge")]


def test_names_that_never_recur_are_anonymous_readers(tree):
    result = ingested(tree.add("{c}/tc.nii", "{c}/lectura_{n}.nii").root)
    tree.assert_read(result, knows_raters=False)
    assert {rater for *_, rater in listing(result)} == {"anonymous-1", "anonymous-2", "anonymous-3"}


def test_numbered_pictures_in_which_a_mask_swells_and_shrinks_are_slices(tree):
    for case, (number, radius) in itertools.product(CASES, enumerate((0, 4, 7, 9, 7, 4, 0))):
        tree.write(f"{case}/bild/{number}.png", tree.scan([(20, 24, radius)], coloured=False))
        for rater in NAMES:
            tree.write(f"{case}/{rater}/{number}.png", disc(20, 24, radius or -9, tree.random))
    assert {row.shape for row in ingested(tree.root).manifest.rows} == {(7, *SHAPE[1:])}


@pytest.mark.parametrize("name", ["{s}_{r}", "{r} {s}", "{s}{r}"])
def test_raters_are_found_within_the_names_of_one_file(tree, name):
    drawn = {}
    for case in CASES[:2]:
        drawn = {
            (organ, rater): disc(*place, tree.random)
            for organ, place in zip(("Vessie", "Sein"), APART)
            for rater in "123"
        }
        rois = {name.format(s=organ, r=rater): mask for (organ, rater), mask in drawn.items()}
        for organ in ("Vessie", "Sein"):
            rois[name.format(s=organ, r="9")] = majority([drawn[organ, rater] for rater in "123"])
        rois["Contour_externe 2"] = np.ones(SHAPE, bool)
        segmentation(tree.root / case / "RS", series(tree.root / case / "dicom", case), rois, format="rtstruct")
    result = ingested(tree.root)
    holds(result, "k02", drawn)
    assert said(result, "Contour_externe 2")


def test_a_file_for_each_nodule_and_anonymous_reader_loses_no_nodule(tree):
    expected = {}
    for count, case in enumerate(CASES, 1):
        scan = series(tree.root / case / "dicom", case)
        expected = {("Herd", f"anonymous-{reader}"): False for reader in (1, 2)}
        for nodule, reader in itertools.product(range(count), (1, 2)):
            mask, serial = disc(*APART[nodule], tree.random), f"{count}{nodule}{reader}"
            segmentation(tree.root / case / f"{serial}/1", scan, {f"Herd {nodule + 1} - X{serial}": mask}, "Anonymous")
            expected["Herd", f"anonymous-{reader}"] |= mask
    holds(ingested(tree.root, 'segments = "{structure} {part} - {rater}"\nanonymous = true'), "k03", expected)
    holds(ingested(tree.root), "k03", expected)


def test_the_checks_open_a_bounded_number_of_masks_once_each(tree, monkeypatch):
    tree.add("img/{c}.png", "{r}/{c}.png", cases=[f"k{number:02}" for number in range(30)])
    opened = []
    monkeypatch.setattr(
        measuring,
        "read_once",
        lambda *given: opened.append(given[0].path) or read_once(*given),
    )
    tree.assert_read(ingested(tree.root))
    assert len(opened) == len(set(opened)) == 18


def test_the_command_writes_its_question_and_overwrites_no_edited_file(tmp_path):
    tree = Tree(tmp_path / "data").add("{c}/foto.png", "{c}/{r}.png", raters=(*NUMBERED, "Einigung"))
    (tmp_path / "m.toml").write_text("# mine")
    command = [sys.executable, "-m", "curate", "ingest", tree.root, "-o", tmp_path / "m.parquet", "-j", "1"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 2 and "m-2.toml" in done.stderr and "Raters      3: L1, L2, L3" in done.stderr
    assert (tmp_path / "m.toml").read_text() == "# mine"
    assert {rater for *_, rater in listing(ingested(tree.root, (tmp_path / "m-2.toml").read_text()))} == set(NUMBERED)


TABLES = {
    "labels.txt": '# ITK-SnAP\r\n 0 0 0 0 0 0 0 "Clear Label"\r\n1 9 0 0 1 1 1 "left lung"\r\n2 0 9 0 .5 1 1 "heart"',
    "colours.ctbl": "# Color table file\n0 Background 0 0 0 0\n1 left_lung 216 101 79 255\n2 heart 241 214 145 255\n",
    "colours.csv": '\ufeff"LabelValue","Name","Color_R","Color_G","Color_B"\n1,"left lung",1,2,3\n2,heart,4,5,6\n',
    "labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\nleft lung:1,1,1::\nheart:2,2,2::\n",
}


@pytest.mark.parametrize("name", TABLES)
def test_a_tools_table_names_the_labels_and_the_config_can_use_those_names(tree, name):
    for (shift, case), rater in itertools.product(enumerate(CASES), NAMES):
        lung, heart = (disc(row + 2 * shift, column, 6, tree.random) for row, column, _ in APART[:2])
        save(tree.root / case / f"{rater}.nii", (lung + 2 * heart).astype(np.uint8))
    (tree.root / name).write_text(TABLES[name], encoding="utf-8")
    (tree.root / "notes.txt").write_text("1 2 3")
    assert {one.replace("_", " ") for _, one, _ in listing(ingested(tree.root))} == {"left lung", "heart"}
    result = ingested(tree.root, f'labels = "{name}"\ndrop = "left lung"\n[structures]\ncor = "heart"')
    assert listing(result) == set(itertools.product(CASES, ["cor"], NAMES))
    assert not said(result, "No file holds")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ('segments = "{case}_{rater}"', "cannot hold {case}"),
        ('anonymous = "yes"', "true or false"),
        ('trust = "all"', "images, overlap, but not all"),
        ('[raters.ines]\nrole = "boss"', "role must be one of"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, config, cause):
    with pytest.raises(UsageError, match=cause):
        ingested(tmp_path, config)


@pytest.mark.parametrize("name", ["nnUNet", "model_v3", "AI"])
def test_a_program_among_people_is_a_question_whose_answer_makes_it_a_candidate(tree, name):
    config = asked(tree.add("{c}/foto.png", "{c}/{r}.png", raters=(*NAMES, name)).root, "named like a program")
    result = ingested(tree.root, config)
    assert [{rater for *_, rater in listing(result, role)} for role in ("rater", "candidate")] == [set(NAMES), {name}]
    assert said(ingested(tree.root, **PATTERNS), "named like a program")


@pytest.mark.parametrize("raters", [("AI", "JB", "KC"), ("unet", "nnunet", "medsam")])
def test_initials_and_a_panel_of_programs_vote(tree, raters):
    tree.assert_read(ingested(tree.add("{c}/foto.png", "{c}/{r}.png", raters=raters).root))


@pytest.mark.parametrize("name", ["Konsens", "adjudicated", "merged"])
def test_a_consensus_that_was_drawn_by_hand_is_known_by_its_name(tree, name):
    tree.add("{c}/foto.png", "{c}/{r}.png", raters=(*NAMES, name))
    assert {rater for *_, rater in listing(ingested(tree.root, **PATTERNS))} == set(NAMES)


@pytest.mark.parametrize("name", ["ines_revised", "ines_2024-03-01"])
def test_a_raters_second_file_under_a_longer_name_is_a_question(tree, name):
    config = asked(tree.add("{c}/foto.png", "{c}/{r}.png", raters=(*NAMES, name)).root, "version of those of 'ines'")
    assert {rater for *_, rater in listing(ingested(tree.root, config))} == set(NAMES)


@pytest.mark.parametrize("case", ["{p}/0{n}", "{p}/{p}_{n}"])
def test_a_centre_is_no_patient(tree, case):
    cases = [case.format(p=centre, n=number) for centre in ("center1", "center2") for number in "12"]
    result = ingested(tree.add("{c}/foto.png", "{c}/{r}.png", cases).root)
    tree.assert_read(result)
    assert not any("patient" in row.extra for row in result.manifest.rows)


def test_of_a_class_map_and_an_object_map_with_the_same_outlines_the_first_votes(tree):
    tree.add("img/{c}.png", "{r}/cls/{c}.png")
    for fields, drawn in tree.drawn.values():
        for index, (rater, (first,)) in enumerate(drawn.items()):
            second, numbers = disc(*APART[1], tree.random), np.roll([1, 2], index).astype(np.uint8)
            tree.write(f"{rater}/cls/{fields['c']}.png", first | second)
            tree.write(f"{rater}/obj/{fields['c']}.png", numbers[0] * first + numbers[1] * second)
    tree.assert_read(ingested(tree.root), 1)


def test_processed_images_go_before_the_raw_ones(tree):
    tree.add(["{c}/ok/T1_reg.nii", "{c}/ok/T2_reg.nii"], "{c}/{r}.nii")
    for name in ("T1", "T2"):
        tree.extra(f"{{c}}/raw/{name}.nii", lambda *_: tree.scan(APART[:1], coloured=False))
    tree.assert_read(ingested(tree.root))
