import pytest
from playwright.sync_api import expect

from tests.cohorts import ball
from tests.reviewing.project import RATERS, consensus, decisions, run


@pytest.fixture
def page(browser, start):
    """The app's list. The test fails on any script error, and on any request to another address."""
    link, trouble = start(), []
    page = browser.new_page(viewport={"width": 1300, "height": 800})
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: "409" in message.text or trouble.append(message.text))
    page.on("request", lambda request: request.url.startswith(link.partition("?")[0]) or trouble.append(request.url))
    page.goto(link)
    yield page
    page.context.close()
    assert not trouble


def drawn(page):
    page.wait_for_selector("#picture[aria-busy=false]")


def open_case(page, case, structure="label-1"):
    page.get_by_label("Structure").select_option(structure)
    page.wait_for_url(f"**/*structure={structure}*")
    page.get_by_role("link", name=case, exact=True).click()
    drawn(page)


def press_and_go(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)
    drawn(page)


def test_the_viewer_steps_turns_windows_zooms_and_switches_channels(page):
    open_case(page, "001")
    assert "is shifted" in page.inner_text(".reasons")
    assert page.locator(".scores tbody th").all_inner_texts() == list(RATERS)
    title, image = page.locator("output"), page.locator(".shown image")
    number = int(title.inner_text().split()[1])
    page.locator(".frame").hover()
    page.mouse.wheel(0, 100)
    expect(title).to_have_text(f"Slice {number + 1} of 8")
    page.keyboard.press("ArrowUp")
    expect(title).to_have_text(f"Slice {number} of 8")

    seen = [image.get_attribute("href")]

    def check_redrawn():
        expect(image).not_to_have_attribute("href", seen[-1])
        drawn(page)
        seen.append(image.get_attribute("href"))

    width = float(page.input_value(".width"))
    page.mouse.down(button="right")
    box = page.locator(".frame").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2 + 200, box["y"] + box["height"] / 2)
    page.mouse.up(button="right")
    check_redrawn()
    assert float(page.input_value(".width")) == pytest.approx(2 * width, rel=0.02)
    page.get_by_role("button", name="Bone").click()
    check_redrawn()
    assert (page.input_value(".width"), page.input_value(".level")) == ("1800", "400")
    page.keyboard.press("c")
    check_redrawn()
    assert page.get_by_label("Channel").input_value() == "inverse"
    for _ in range(4):
        page.keyboard.press("+")
    check_redrawn()

    for depth, sides in ((32, ["R", "S"]), (36, ["A", "S"]), (8, ["R", "A"])):
        page.keyboard.press("p")
        expect(title).to_contain_text(f"of {depth}")
        assert page.locator(".side").all_inner_texts() == sides
        assert page.locator(".shown .rater path[d^=M]").count() > 0


def test_one_key_decides_and_moves_on_and_undo_returns_to_the_old_consensus(page, project):
    open_case(page, "001")
    before = page.get_attribute(".shown .consensus path", "d")
    press_and_go(page, "2")
    assert "001" not in page.inner_text("h2")
    assert "use second_reader" in page.inner_text("#last")
    expect(page.locator("#last .consensus path")).to_be_visible()
    page.locator("#last a").click()
    drawn(page)
    assert page.get_attribute(".shown .consensus path", "d") != before
    assert "overridden" in page.inner_text("h2")

    press_and_go(page, "z")
    assert page.get_attribute(".shown .consensus path", "d") == before
    assert decisions(project) == []

    page.get_by_label("Stay on the case").check()
    press_and_go(page, "Shift+Digit2")
    page.keyboard.press("s")
    page.keyboard.type("A <b>fix</b>, please")
    press_and_go(page, "Enter")
    press_and_go(page, "a")
    press_and_go(page, "x")
    assert "A <b>fix</b>, please" in page.inner_text("#decisions")
    assert decisions(project) == [
        "001 label-1 leave-out second_reader",
        "001 label-1 send-back second_reader A <b>fix</b>, please",
        "001 label-1 accept",
        "001 exclude",
    ]


def test_it_jumps_to_a_disputed_object_which_can_be_kept(page, project):
    extra = ball((30, 5, 2), 3)
    assert not consensus(project, "002")[extra].any()
    open_case(page, "002")
    page.keyboard.press("o")
    expect(page.locator(".ring")).to_be_visible()
    assert page.inner_text("output") == "Slice 3 of 8"
    assert "Dropped" in page.inner_text("#objects")
    press_and_go(page, "k")
    expect(page.locator(".ring")).to_be_visible()
    assert "Kept by you" in page.inner_text("#objects")
    assert page.evaluate(
        """() => {
          const ring = document.querySelector(".ring"), path = document.querySelector(".shown .consensus path");
          const centre = new DOMPoint(ring.cx.baseVal.value, ring.cy.baseVal.value).matrixTransform(ring.getCTM());
          return path.isPointInFill(centre.matrixTransform(path.getCTM().inverse()));
        }"""
    )
    run(project)
    assert (consensus(project, "002")[extra] == 1).all()


def test_a_case_that_cannot_be_read_says_why_and_can_be_sent_back_or_excluded(page, project):
    page.set_viewport_size({"width": 390, "height": 800})
    page.get_by_role("link", name="003", exact=True).click()
    drawn(page)
    assert "third_reader" in page.inner_text(".problem")
    assert page.get_by_role("button", name="Accept").is_disabled()
    page.get_by_label("Stay on the case").check()
    # The letters of the note must not count as keys, although no rater is suspected.
    page.keyboard.type("sExport again")
    page.get_by_label("Send back to").select_option("third_reader")
    page.get_by_label("Note").focus()
    press_and_go(page, "Enter")
    press_and_go(page, "x")
    assert decisions(project) == ["003 send-back third_reader Export again", "003 exclude"]
    with page.expect_navigation():
        page.locator("#decisions button").first.click()
    assert decisions(project) == ["003 exclude"]
    assert page.evaluate("document.documentElement.scrollWidth") == 390
