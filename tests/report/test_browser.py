import numpy as np

from curate.findings import Finding
from curate.report.page import render_case
from tests.report.builders import page_of, picture_of, tables_of

HOSTILE = ["<script>alert(1)</script>", "=1+1", '"><img src=x onerror=alert(2)>', "{{ 7*7 }} 評価者"]


def test_users_text_stays_text(show):
    findings = [Finding(name, name, name, kind, {"cause": name}) for name in HOSTILE for kind in ("outlier", "failed")]
    run = {"method": HOSTILE[2], "parameters": {HOSTILE[0]: HOSTILE[2]}, "seed": 0, "versions": {"a": HOSTILE[0]}}
    page = show(page_of(tables_of(HOSTILE, HOSTILE[:2], HOSTILE[:3], findings), run))
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
    assert sorted(page.locator("#overview tbody th").all_inner_texts()) == sorted(HOSTILE)
    legend = page.locator(".layers").first.inner_text()
    assert all(name in legend for name in HOSTILE)

    page = show(render_case(HOSTILE[0], [picture_of(HOSTILE[0], HOSTILE[2], HOSTILE)]))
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
    tall = {**picture_of("one", "liver", ["a", "b"]), "size": [30, 60]}
    page = show(render_case("one", [tall]), viewport={"width": 380, "height": 700})
    box = page.locator(".slice:visible").bounding_box()
    assert round(box["height"] / box["width"], 1) == 2

    page = show(page_of(tables_of()))
    before = page.locator(".slice:visible").first.bounding_box()
    page.get_by_role("button", name="Enlarge").first.click()
    after = page.locator(".slice:visible").first.bounding_box()
    assert round(after["width"]) == round(after["height"]) > 1.3 * before["width"]
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 380


def test_raters_differ_by_more_than_colour(show):
    page = show(render_case("one", [picture_of("one", "liver", list("abcdef"))]))
    styles = page.locator(".shown .rater path").evaluate_all(
        "paths => paths.map(path => getComputedStyle(path)).map(style => [style.stroke, style.strokeDasharray])"
    )
    assert [len(set(values)) for values in zip(*styles)] == [6, 6]


def test_it_reads_without_scripts(show):
    page = show(page_of(tables_of()), java_script_enabled=False)
    assert page.locator(".slice:visible").count() == 2
    assert page.locator("input:visible").count() == 0


def test_print_shows_every_structure_and_no_controls(show):
    page = show(page_of(tables_of(cases=["one"], structures=list("vwxyz"))))
    assert page.locator("table.raters:visible").count() == 1
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator("table.raters:visible").count() == 5
    assert page.locator("input:visible, nav:visible").count() == 0


def test_many_raters_switch_off_together(show):
    page = show(render_case("one", [picture_of("one", "liver", [f"r{number}" for number in range(30)])]))
    page.get_by_role("checkbox", name="All 30 raters").press("Space")
    page.get_by_role("checkbox", name="r17").press("Space")
    assert page.locator(".shown .rater:visible").count() == 1
    assert page.locator(".shown .consensus").is_visible()
