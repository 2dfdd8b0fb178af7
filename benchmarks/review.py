"""The review page in Chromium against the real server, idle and while adaptation runs.

    python -m benchmarks.review [SCANS_1MM] --listed 600

It runs the chain on three cases, by default 1 mm phantoms. Copies of their records fill the worklist, and half of those
have a review. A time runs from the action until the result is drawn. It needs Playwright, and Chromium on PATH.
"""

import contextlib
import shutil
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import fire

from benchmarks.cohorts import linked
from benchmarks.timing import BUNDLES, row, runner
from custom_components.cases import write_phantoms
from custom_components.sites import Site
from custom_components.sites.reviews import Reviews, subject
from tests.browser.driving import DRAWN, Server, chromium

CASES = 3
_UNTIL = f"""const until = async (test) => {{ do await ({DRAWN})(); while (!test()); }};"""
_LISTED = f"""async (count) => {{ {_UNTIL}
  await until(() => document.querySelectorAll("tbody tr").length === count);
  return performance.now();
}}"""
_OPENED = f"""async (link) => {{ {_UNTIL}
  const start = performance.now();
  link.click();
  await until(() => document.querySelector(".place")?.textContent);
  return performance.now() - start;
}}"""
_SCROLLED = f"""async (key) => {{ {_UNTIL}
  const place = document.querySelector(".place");
  const [start, before] = [performance.now(), place.textContent];
  document.body.dispatchEvent(new KeyboardEvent("keydown", {{ key, bubbles: true }}));
  await until(() => place.textContent !== before);
  return performance.now() - start;
}}"""


def fill_worklist(site: Site, listed: int) -> None:
    records, reviews = site.records(), Reviews(site.path)
    for number in range(listed - len(records)):
        record, name = records[number % len(records)], f"copy{number:04d}"
        site.save(record | {"case": name})
        shutil.copy(site.case_file(record["case"], ".webp"), site.case_file(name, ".webp"))
        shutil.copy(site.path / "masks" / f"{record['case']}.nii.gz", site.path / "masks" / f"{name}.nii.gz")
        if number % 2:
            reviews.add(name, "accepted", "A comment.", subject(name, site))


def measure(page: Any, url: str, listed: int, when: str) -> None:
    times: dict[str, list[float]] = {f"a worklist of {listed}": [], "open a case": [], "change slice": []}
    worklist, case, scroll = times.values()
    for number in range(2 * CASES):
        page.goto(url, wait_until="commit")
        worklist.append(page.evaluate(_LISTED, listed))
        case.append(page.get_by_role("link", name=f"case{number % CASES:03d}", exact=True).evaluate(_OPENED))
        scroll += [page.evaluate(_SCROLLED, key) for key in ("ArrowUp", "ArrowDown") for _ in range(10)]
    for job, found in times.items():
        row(f"review, {when}: {job}", median(found) / 1000, note=f"(median; at worst {max(found) / 1000:.3f} s)")


def main(dataset_dir: str | None = None, listed: int = 600) -> None:
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        if dataset_dir is None:
            write_phantoms(root / "phantoms", CASES, spacing=1)
        scans = linked(Path(dataset_dir or root / "phantoms"), root / "scans", CASES, labels=False)
        settings = {"dataset_dir": scans, "output_dir": root / "site", "method": "none", "max_iterations": 10_000}
        runner(BUNDLES / "site_adaptation/configs/workflow.yaml", **settings)
        fill_worklist(Site(root / "site" / "vista"), listed)
        with chromium() as browser:
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            page.set_default_timeout(600_000)
            start = time.perf_counter()
            with contextlib.closing(Server(root / "site")) as server:
                row("review: start, until the address is printed", time.perf_counter() - start)
                page.goto(server.url)
                page.wait_for_selector("tbody tr")
                row("review: start, until the worklist is shown", time.perf_counter() - start)
                measure(page, server.url, listed, "idle")
                page.goto(f"{server.url}#/annotate")
                for left in range(CASES, 0, -1):
                    page.wait_for_selector(f".list:has-text('{CASES - left} of') >> .. >> .saved:has-text('To do')")
                    page.get_by_role("button", name="Done", exact=True).click()
                page.get_by_role("button", name="Adapt", exact=True).click()
                page.wait_for_selector(".progress:has-text('Fine-tuning: ')")
                measure(page, server.url, listed, "adapting")


if __name__ == "__main__":
    fire.Fire(main)
