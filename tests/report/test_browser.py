import io

import numpy as np
import PIL.Image
import pytest
from playwright.sync_api import expect

from curate.findings import Finding
from curate.grid import Grid
from curate.mask import Mask
from curate.model import Annotation, Case, Image
from curate.report.page import Provenance, render
from curate.report.pictures import picture
from curate.votes.rules import Rules
from tests.report.builders import RUN, case_page_of, page_of, picture_of, tables_of

HOSTILE = ["<script>alert(1)</script>", "=1+1", '"><img src=x onerror=alert(2)>', "{{ 7*7 }} 評価者"]


def drawn(voxels_by_rater, channels=None):
    grid = Grid.plain(next(iter(voxels_by_rater.values())).shape, (3, 1, 1))
    annotations = tuple(Annotation("liver", rater, Mask.of(voxels)) for rater, voxels in voxels_by_rater.items())
    image = channels and Image.of_channels({name: Image.of(pixels, grid) for name, pixels in channels.items()})
    case = Case("one", grid, annotations, image)
    return picture(case, "liver", annotations[0].mask, Rules())


def pixels_of(element):
    return np.asarray(PIL.Image.open(io.BytesIO(element.screenshot())).convert("RGB"), int)


def is_on_screen(element):
    return element.evaluate(
        """element => {
          const box = element.getBoundingClientRect();
          return box.width > 0 && box.top >= 0 && box.bottom <= innerHeight && box.left >= 0 && box.right <= innerWidth;
        }"""
    )


def cohort_with_findings(cases=30):
    """Rater b has two findings in each of the cases 0 to 3 and 28, in two structures."""
    names = [f"case-{number}" for number in range(cases)]
    findings = [
        Finding(case, structure, "b", kind, {"cause": f"The {structure} of {case} is {kind}, by a very long way."})
        for case in [*names[:4], names[28]]
        for structure, kind in (("cup", "shifted"), ("disc", "outlier"))
    ]
    return tables_of(cases=names, structures=["cup", "disc"], findings=findings)


@pytest.fixture(scope="module")
def report():
    return page_of(cohort_with_findings())


def test_users_text_stays_text(show):
    findings = [Finding(name, name, name, kind, {"cause": name}) for name in HOSTILE for kind in ("outlier", "failed")]
    run = Provenance(HOSTILE[0], "2031-04-05", HOSTILE[2], {HOSTILE[0]: HOSTILE[2]}, {"a": HOSTILE[0]})
    page = show(page_of(tables_of(HOSTILE, HOSTILE[:2], HOSTILE[:3], findings), run))
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
    assert sorted(page.locator("#overview tbody th").all_inner_texts()) == sorted(HOSTILE)
    legend = page.locator(".layers").first.inner_text()
    assert all(name in legend for name in HOSTILE)

    page = show(case_page_of(picture_of(HOSTILE[0], HOSTILE[2], HOSTILE)))
    assert page.title() == page.inner_text("h1") == f"Case {HOSTILE[0]}"


def test_tables_sort_by_keyboard_with_undefined_values_last(show):
    tables = tables_of(["r10", "r9", "r2", "r1"])
    tables["raters"]["hausdorff_95"] = [10.0, 9.0, np.nan, 100.0]
    page = show(page_of(tables))
    table = page.locator("table.raters")

    def order_after_pressing(name):
        table.get_by_role("button", name=name).press("Enter")
        return table.locator("tbody th").all_inner_texts()

    assert order_after_pressing("95% distance") == ["r9", "r10", "r1", "r2"]
    assert order_after_pressing("95% distance") == ["r1", "r10", "r9", "r2"]
    assert order_after_pressing("Rater") == ["r1", "r2", "r9", "r10"]
    assert table.locator("[aria-sort]").all_inner_texts() == ["Rater"]


def test_slices_step_and_raters_switch_by_keyboard(show):
    page = show(page_of(tables_of()))
    card, other = page.locator(".card").all()
    slider, stage = card.get_by_role("slider"), card.locator(".stage")
    assert card.locator("output").inner_text() == "Slice 6 of 7"
    assert "not on this slice" in card.inner_text()

    slider.press("ArrowLeft")
    assert card.locator("output").inner_text() == card.locator(".slice:visible").get_attribute("data-title")
    assert card.locator("output").inner_text() == "Slice 5 of 7"
    assert "not on this slice" not in card.inner_text()

    everyone = stage.screenshot()
    card.get_by_role("checkbox", name="b", exact=True).press("Space")
    slider.focus()
    assert stage.screenshot() != everyone
    slider.press("ArrowLeft")
    assert card.locator(".rater[data-layer]:visible").count() == 2
    assert other.locator("output").inner_text() == "Slice 6 of 7"


def test_a_picture_keeps_its_aspect_when_enlarged_and_on_a_phone(show):
    tall = drawn({"a": np.ones((1, 60, 30))})
    page = show(case_page_of(tall), viewport={"width": 380, "height": 700})
    box = page.locator(".frame").bounding_box()
    assert round(box["height"] / box["width"], 1) == 2

    page = show(page_of(tables_of()))
    before = page.locator(".frame").first.bounding_box()
    page.get_by_role("button", name="Enlarge").first.click()
    after = page.locator(".frame").first.bounding_box()
    assert round(after["width"]) == round(after["height"]) > 1.3 * before["width"]
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 380


def test_raters_differ_by_more_than_colour(show):
    page = show(case_page_of(picture_of("one", "liver", list("abcde"))))
    styles = page.locator(".names .rater").evaluate_all(
        "paths => paths.map(path => getComputedStyle(path)).map(style => [style.stroke, style.strokeDasharray])"
    )
    assert [len(set(values)) for values in zip(*styles)] == [5, 5]


def test_it_reads_without_scripts(show):
    page = show(page_of(tables_of()), java_script_enabled=False)
    assert page.locator(".slice:visible").count() == 2
    assert page.locator("input:visible").count() == 0


def test_print_shows_every_structure_and_no_controls(show):
    page = show(page_of(tables_of(cases=["one"], structures=list("tuvwxyz"))))
    assert page.locator("table.raters:visible").count() == 1
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator("table.raters:visible").count() == 7
    assert page.locator("input:visible, nav:visible").count() == 0


def test_many_raters_switch_off_together(show):
    page = show(case_page_of(picture_of("one", "liver", [f"r{number}" for number in range(30)])))
    page.get_by_role("checkbox", name="All 30 raters").press("Space")
    page.get_by_role("checkbox", name="r17").press("Space")
    assert page.locator(".shown .rater:visible").count() == 1
    assert page.locator(".shown .consensus").is_visible()


def test_names_lead_to_a_raters_cases_and_to_pictures_and_back_returns(show, report):
    page = show(report)
    page.locator("#overview").get_by_role("link", name="b", exact=True).click()
    cases = page.locator(".rater-cases:visible")
    assert is_on_screen(cases.get_by_role("heading", name="The cases of rater b"))
    assert set(cases.locator("tbody th").all_inner_texts()[:10]) == {f"case-{number}" for number in (0, 1, 2, 3, 28)}

    for link, title in (
        (cases.get_by_role("link", name="case-2", exact=True).first, "case-2"),
        (page.locator("#found").get_by_role("link", name="The disc of case-28"), "case-28 disc"),
        (page.locator(".words").get_by_role("link", name="case-1"), "case-1 cup"),
    ):
        link.click()
        assert title in page.locator(".card:target .name").inner_text()
        assert is_on_screen(page.locator(".card:target .frame"))
        page.go_back()
        expect(link).to_be_in_viewport()


def test_the_queue_has_a_row_a_case_with_its_rater_and_all_its_findings(show, report):
    page = show(report)
    copied = page.evaluate(
        """() => {
          const rows = document.querySelectorAll("#entries tbody tr");
          getSelection().setBaseAndExtent(rows[0], 0, rows[9], rows[9].childNodes.length);
          return getSelection().toString();
        }"""
    )
    rows = [line.split("\t") for line in copied.strip().splitlines()]
    assert [row[1] for row in rows] == [f"case-{number}" for number in range(10)]
    assert rows[0][2] == "b"
    assert "The cup of case-0 is shifted" in rows[0][4]
    assert "The disc of case-0 is outlier" in rows[0][4]


def test_on_a_phone_reasons_and_evidence_fill_the_screens_width(show, report):
    page = show(report, viewport={"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    for table in ("#entries", "#found"):
        box = page.locator(f"{table} td.prose").first.bounding_box()
        assert box["width"] > 300
        assert box["x"] + box["width"] <= 390


def test_print_has_the_whole_queue_the_date_and_the_cohort(show, report):
    page = show(report)
    page.emulate_media(media="print")
    assert page.locator("#entries tbody tr:visible").count() == 30
    assert page.locator(".queue").evaluate("list => list.scrollHeight <= list.clientHeight")
    assert "spring-study · 2031-04-05" in page.inner_text("h1")


def test_the_wheel_steps_and_the_slice_number_stays_in_sight_when_enlarged(show):
    page = show(page_of(tables_of()), viewport={"width": 1300, "height": 600})
    card = page.locator(".card").first
    card.get_by_role("button", name="Enlarge").click()
    card.locator(".frame").hover()
    scrolled = page.evaluate("scrollY")
    page.mouse.wheel(0, -100)
    expect(card.locator("output")).to_have_text("Slice 5 of 7")
    assert page.evaluate("scrollY") == scrolled
    assert is_on_screen(card.locator("output"))
    assert is_on_screen(card.get_by_role("slider"))


def test_both_contours_of_a_copy_show(show):
    disc = np.hypot(*np.indices((400, 400)) - 200)[None] < 140
    # The first and the sixth rater have unbroken lines, which would hide each other entirely.
    raters = dict.fromkeys("af", disc)
    html = render(tables_of(list("abcdef"), ["one"]), RUN, [drawn(raters)])
    pixels = pixels_of(show(html).locator(".frame"))
    for colour in ((0x3F, 0xC5, 0xFF), (0xA3, 0xA3, 0xFF)):
        assert (np.abs(pixels - colour).max(axis=-1) < 12).sum() > 300


def test_a_skipped_slice_is_marked_and_not_disputed(show):
    whole = np.zeros((7, 40, 40), bool)
    whole[1:6, 10:30, 10:30] = True
    skipping = whole & (np.arange(7) != 2)[:, None, None]
    page = show(case_page_of(drawn({"a": whole, "b": whole, "c": skipping})))
    assert page.inner_text("output") == "Slice 3 of 7"
    assert page.inner_text(".warning") == "Not annotated by c"
    assert page.locator(".shown .disputed").get_attribute("d") == ""


def test_twelve_raters_keep_their_colours_and_are_all_named(show):
    raters = [f"consultant-of-the-northern-hospital-{number}" for number in range(12)]
    pictures = [picture_of("one", "liver", raters), picture_of("two", "liver", raters[3::2])]
    page = show(render(tables_of(raters), RUN, pictures))
    everyone, some = (
        dict(
            card.locator(".names label").evaluate_all(
                """labels => labels.map(one => [
                  one.querySelector('span').firstChild.data, getComputedStyle(one.querySelector('path')).stroke
                ])"""
            )
        )
        for card in page.locator(".card").all()
    )
    assert len(set(everyone.values())) == 12
    assert some == {rater: everyone[rater] for rater in raters[3::2]}
    assert page.locator(".names").first.evaluate("list => list.scrollHeight <= list.clientHeight")


def test_signed_measures_sort_and_self_consistency_has_a_scale(show):
    tables = tables_of()
    tables["raters"]["volume_bias"] = [0.1, -0.3, -0.05]
    tables["raters"][["self_consistency", "self_consistency_high"]] = 0.087
    page = show(render(tables, RUN, []))
    table = page.locator("table.raters")
    table.get_by_role("button", name="Volume bias").click()
    assert table.locator("tbody th").all_inner_texts() == ["b", "c", "a"]
    assert page.locator("figure:has-text('Self-consistency') .axis span").all_inner_texts() == ["0", "0.1"]


def test_channels_switch(show):
    pixels = np.zeros((1, 40, 40, 2))
    pixels[:, :, :20, 0] = pixels[:, :, 20:, 1] = 100
    page = show(case_page_of(drawn({"a": np.ones((1, 40, 40))}, {"t1": pixels[..., 0], "t2": pixels[..., 1]})))

    def left_is_bright():
        shown = pixels_of(page.locator(".frame"))
        return shown[len(shown) // 3, len(shown) // 4, 0] > 128

    assert left_is_bright()
    page.get_by_label("Channel").select_option("t2")
    assert not left_is_bright()
