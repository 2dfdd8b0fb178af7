"""A reader's way through the page, from review through drawing to a verdict. The tests share one site, in order."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from custom_components.annotation.selection_file import unpack
from custom_components.files import read_json
from tests.browser.driving import DRAWN
from tests.browser.marked import CASES, MARKUP, bright_spot, darken, marker
from tests.support import chosen, table, voxels

FIT = "(all) => all.every((one) => one.scrollWidth <= one.clientWidth)"


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def open_case(page, name):
    page.get_by_role("link", name="Cases").click()
    page.get_by_role("link", name=name, exact=True).click()
    expect(page.locator(".place").first).to_contain_text("axial")


def slice_shown(page):
    page.evaluate(DRAWN)
    return int(re.search(r"\d+", page.locator(".place").first.inner_text())[0])


def scroll_to(page, number):
    key = "ArrowUp"
    while (distance := abs(slice_shown(page) - number)) > 0:
        page.keyboard.press(key)
        if abs(slice_shown(page) - number) >= distance:
            key = "ArrowDown"


def add_slice(page, name, number):
    open_case(page, name)
    scroll_to(page, number)
    press(page, "Correct this axial slice…")
    press(page, "Add this slice")
    expect(page.locator(".saved")).to_have_text(f"Slice {number} · Started · saved")


def drag(page, *points):
    """Through points that are given in pixels from the middle of the first image."""
    box = page.locator("canvas").first.bounding_box()
    for number, (x, y) in enumerate(points):
        page.mouse.move(box["x"] + box["width"] / 2 + x, box["y"] + box["height"] / 2 + y)
        if number == 0:
            page.mouse.down()
    page.mouse.up()


def sketch(page, site, name, number):
    expect(page.locator(".saved")).to_contain_text("saved")
    (slices,) = read_json(site / ".site" / "sketches" / f"{name}.json").values()
    return unpack(slices[str(number)])


def review_of(site, name, stage="vista"):
    (row,) = (row for row in table(site / stage / "cases.csv") if row["case"] == name)
    return row["decision"], row["comment"]


def test_the_worklist_is_ranked_and_searched(page, site):
    rows = sorted(
        table(site / "vista" / "cases.csv"), key=lambda row: (row["review"] != "yes", float(row["reliability"]))
    )
    expect(page.locator("td.name > a")).to_have_text([row["case"] for row in rows])
    page.get_by_label("Search").fill("SAGIT")
    expect(page.locator("td.name > a")).to_have_text(["sagittal"])


def test_reviews_reach_the_table_and_stay_text(page, site):
    open_case(page, MARKUP)
    page.get_by_label("Comment").fill(comment := "=1+1 <script>alert()</script> ö")
    press(page, "Reject")
    expect(page.locator(".saved")).to_contain_text("Saved: rejected")
    assert review_of(site, MARKUP) == ("rejected", f"'{comment}")
    open_case(page, "ras")
    page.keyboard.press("a")
    expect(page.locator(".saved")).to_contain_text("Saved: accepted")
    page.get_by_role("link", name="Cases").click()
    press(page, "Rejected")
    expect(page.locator("tbody tr")).to_contain_text([comment])
    assert page.locator("main img, main script").count() == 0


def test_a_second_tab_is_asked_before_it_replaces_a_review(tabs, site):
    first, second = tabs(), tabs()
    for page in (first, second):
        open_case(page, "lps")
    press(first, "Accept")
    expect(first.locator(".saved")).to_contain_text("Saved: accepted")
    press(second, "Reject")
    expect(second.get_by_role("dialog")).to_contain_text("reviewed in another tab: accepted")
    assert review_of(site, "lps") == ("accepted", "")
    press(second, "Replace it with mine")
    expect(second.locator(".saved")).to_contain_text("Saved: rejected")


@pytest.mark.parametrize("name", CASES)
def test_three_planes_show_the_marker_on_the_right_sides(page, site, name):
    index, axis = marker(site, name)
    open_case(page, name)
    for button in ("3 planes", "T1", "Hidden"):
        press(page, button)
    axial, coronal, sagittal = (page.get_by_label(f"T1, {plane}") for plane in ("axial", "coronal", "sagittal"))
    darken(page, axial)
    scroll_to(page, index[axis] + 1)
    assert bright_spot(page, axial) is None
    scroll_to(page, index[axis])
    spot = bright_spot(page, axial)
    page.mouse.click(spot["x"], spot["y"])
    for canvas, sides in ((axial, "RA"), (coronal, "RS"), (sagittal, "AS")):
        spot, pane = bright_spot(page, canvas), canvas.locator("..")
        assert spot["across"] < 0.49 and spot["down"] < 0.49
        assert pane.locator(".left").inner_text() + pane.locator(".top").inner_text() == sides
    shown = sorted(int(re.search(r"\d+", text)[0]) for text in page.locator(".place").all_inner_texts())
    assert shown == sorted(index)


@pytest.mark.parametrize("name", CASES)
def test_a_dot_is_painted_on_the_marker(page, site, name):
    """The last test finds it in the final mask."""
    index, axis = marker(site, name)
    open_case(page, name)
    scroll_to(page, index[axis])
    press(page, "Correct this axial slice…")
    expect(page.locator(".saved")).to_contain_text(f"Slice {index[axis]} ·")
    if (name, index[axis]) not in chosen(site / "selection"):
        press(page, "Add this slice")
    press(page, "Hidden")
    darken(page, canvas := page.get_by_label("T1, axial"))
    spot = bright_spot(page, canvas)
    page.mouse.move(spot["x"] + 15, spot["y"] + 10)
    page.keyboard.down("Control")
    page.mouse.wheel(0, -250)
    page.keyboard.up("Control")
    page.get_by_label("Brush size").fill("1")
    press(page, "Enhancing tumour")
    zoomed = bright_spot(page, canvas)
    assert zoomed["x"] < spot["x"] - 10
    page.mouse.click(zoomed["x"], zoomed["y"])
    press(page, "Done")
    expect(page.locator(".queue li").filter(has_text=f"{name}{index[axis]}")).to_contain_text("Done")


def test_the_tools_and_undo(page, site):
    add_slice(page, "ras", 10)
    blank = sketch(page, site, "ras", 10)
    page.keyboard.press("p")
    for corner in ((-40, -30), (40, -30), (40, 30), (-40, 30), (-40, -30)):
        drag(page, corner)
    box = sketch(page, site, "ras", 10)
    xs, ys = np.nonzero(box != blank)
    assert {*box[xs, ys]} == {1} and (box[xs.min() : xs.max() + 1, ys.min() : ys.max() + 1] == 1).all()
    assert 1.1 < (np.ptp(xs) + 1) / (np.ptp(ys) + 1) < 1.6

    for key in "f2":
        page.keyboard.press(key)
    drag(page, (0, 0))
    assert (sketch(page, site, "ras", 10)[xs, ys] == 2).all()
    page.keyboard.press("e")
    drag(page, (-60, 0), (60, 0))
    erased = sketch(page, site, "ras", 10)
    assert not erased[xs.min() : xs.max() + 1].any(axis=0)[ys.min() : ys.max() + 1].all() and 2 in erased
    for key, expected in (("Control+z", None), ("Control+z", box), ("Control+y", None), ("Control+y", erased)):
        page.keyboard.press(key)
        assert expected is None or np.array_equal(sketch(page, site, "ras", 10), expected)

    page.keyboard.press("b")
    drag(page, (-125, -140), (-125, -120))
    page.keyboard.press("ArrowUp")
    drag(page, (0, 0))
    expect(page.locator(".hint")).to_contain_text("not on your list")
    press(page, "Back to 10")
    assert np.array_equal(sketch(page, site, "ras", 10), erased)  # nothing outside the brain, or on that other slice
    press(page, "Discard…")
    press(page, "Discard")
    expect(page.locator(".saved")).to_have_text("Slice 10 · Not on your list")


def test_one_finger_draws_and_two_zoom_without_drawing(page, site):
    add_slice(page, "anisotropic", 6)
    blank, box = sketch(page, site, "anisotropic", 6), page.locator("canvas").first.bounding_box()
    session, picture = page.context.new_cdp_session(page), page.locator("canvas").last.screenshot()

    def touch(kind, *offsets):
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        points = [{"x": x + offset, "y": y, "id": number} for number, offset in enumerate(offsets)]
        session.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})

    for step in (("Start", -20), ("Start", -20, 20), ("Move", -50, 50), ("End",)):
        touch(*step)
    assert np.array_equal(sketch(page, site, "anisotropic", 6), blank)
    assert page.locator("canvas").last.screenshot() != picture
    for step in (("Start", -40), ("Move", 40), ("End",)):
        touch(*step)
    expect(page.get_by_role("button", name="Undo")).to_be_enabled()
    xs, _ = np.nonzero(sketch(page, site, "anisotropic", 6) != blank)
    assert 12 < 2 * np.ptp(xs) < 30  # in mm; without the zoom it would be over 45
    press(page, "Discard…")
    press(page, "Discard")
    expect(page.locator(".saved")).to_contain_text("Not on your list")


def test_a_second_tab_is_asked_before_it_replaces_strokes(tabs, site):
    first, second = tabs(), tabs()
    add_slice(first, "lps", 11)
    second.goto(first.url)
    expect(second.locator(".saved")).to_contain_text("Slice 11")
    drag(first, (-30, 0), (30, 0))
    theirs = sketch(first, site, "lps", 11)
    drag(second, (0, -30), (0, 30))
    expect(second.get_by_role("dialog")).to_contain_text("changed in another tab")
    press(second, "Show that version")
    assert np.array_equal(sketch(second, site, "lps", 11), theirs)
    press(second, "Undo")
    assert not np.array_equal(sketch(second, site, "lps", 11), theirs)


def test_strokes_survive_a_reload_and_a_killed_server(tabs, server, site):
    page = tabs()
    add_slice(page, "sagittal", 28)
    drag(page, (-30, 0), (30, 0))
    first = sketch(page, site, "sagittal", 28)
    page.mouse.move(0, 0)
    page.evaluate(DRAWN)
    picture, address = page.locator(".panes").screenshot(), page.url.partition("#")[2]
    page.reload()
    expect(page.locator(".place").first).to_have_text("axial 28")
    assert page.locator(".panes").screenshot() == picture

    server.process.kill()
    server.process.communicate()
    drag(page, (0, -30), (0, 30))
    expect(page.get_by_role("alert")).to_contain_text("not saved yet")
    page.close()
    server.start()
    page = tabs()
    page.goto(f"{server.url}#{address}")
    expect(page.locator(".saved")).to_have_text("Slice 28 · Started · saved")
    both = sketch(page, site, "sagittal", 28)
    assert (both[first > 0] > 0).all() and np.count_nonzero(both) > np.count_nonzero(first)


@pytest.mark.parametrize("size", [(1280, 640), (820, 1180), (1024, 768)])
def test_every_screen_fits(page, size):
    page.set_viewport_size({"width": size[0], "height": size[1]})
    screens = {"Cases": "tbody tr", "ras": "button.accepted", "Annotate": "button:text-is('Done')", "Adapt": ".card"}
    for link, needed in screens.items():
        page.get_by_role("link", name=link, exact=link == "ras").first.click()
        expect(page.locator(needed).first).to_be_in_viewport(ratio=1)
        assert page.locator("html, main, .scroller, aside").evaluate_all(FIT)


def test_done_leads_to_a_verdict_and_the_next_round(page, site):
    page.get_by_role("link", name="Annotate").first.click()
    for name, number in chosen(site / "selection"):
        item = page.locator(".queue li").filter(has_text=f"{name}{number}")
        if "Done" not in item.inner_text():
            expect(page.locator("h1")).to_have_text(name)
            expect(page.locator(".saved")).to_contain_text(f"Slice {number} ·")
            page.keyboard.press("d")
            expect(item).to_contain_text("Done")
    page.get_by_role("link", name="Adapt").click()
    expect(page.locator(".card").first).to_contain_text("Changes on 2 slices count only once you press Done")
    press(page, "Adapt")
    expect(page.locator(".progress")).to_be_visible()
    open_case(page, "anisotropic")  # while the run holds the folder
    page.get_by_role("link", name="Adapt").click()
    expect(page.locator(".progress")).to_be_hidden()
    expect(page.locator(".verdict")).to_contain_text(read_json(site / "adaptation" / "run.json")["verdict"]["sentence"])

    statuses = {(row["case"], int(row["slice"])): row["status"] for row in table(site / "annotations.csv")}
    assert {*statuses.values()} == {"annotated"}
    for name in CASES:
        (index, axis), final = marker(site, name), voxels(site / "final" / "masks" / f"{name}.nii.gz")
        expected = voxels(site / "vista" / "masks" / f"{name}.nii.gz").copy()
        assert expected[index] != 3 and (name, index[axis]) in statuses
        expected[index] = 3
        assert np.array_equal(final.take(index[axis], axis), expected.take(index[axis], axis)), name
    assert review_of(site, "ras", ".") == ("outdated (was accepted)", "")

    before = chosen(site / "selection")
    press(page, "Choose slices for round 2")
    expect(page.get_by_role("button", name="Choose slices for round 3")).to_be_enabled()
    assert len(chosen(site / "selection")) == 2 * len(before)
    open_case(page, "ras")
    expect(page.locator("aside")).to_contain_text("The mask has changed since it was accepted")
    press(page, "Before / after")
    expect(page.locator(".caption")).to_have_text(["T1c, before annotation", "T1c, now"])
