"""The command without a folder, with the shipped model."""

import contextlib

import filelock
from playwright.sync_api import expect

from custom_components.sites.run_folder import LOCK
from tests.browser.driving import Server


def test_it_opens_on_phantoms_and_its_run_ends_with_it(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with contextlib.closing(Server(None)) as server, browser.new_page() as page:
        page.goto(server.url)
        expect(page.locator(".progress")).to_be_visible()
        expect(case := page.get_by_role("link", name="phantom-000")).to_be_visible()
        case.click()
        expect(page.locator(".caption")).to_have_text(["T1", "T1c", "T2", "FLAIR"])
        expect(page.locator("#top")).to_contain_text("Generated phantoms, not patients")
    filelock.FileLock(tmp_path / "outputs/review/phantoms" / LOCK, blocking=False).acquire()
