"""The real server in a process of its own, and Chromium to use it. The benchmark shares them."""

import contextlib
import re
import shutil
import subprocess
import sys

from playwright.sync_api import sync_playwright

OFFLINE = ("--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update")
#: Resolves once what was asked for before it has been drawn.
DRAWN = "() => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))"


class Server:
    def __init__(self, output_dir, port=0):
        self.output_dir, self.port = output_dir, port
        self.start()

    def start(self):
        command = ["-m", "custom_components", "review", f"--port={self.port}"]
        command += [f"--output_dir={self.output_dir}"] if self.output_dir else []
        self.process = subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE, text=True)
        found = next(filter(None, (re.search(r"http://127\.0\.0\.1:(\d+)/\S+", line) for line in self.process.stdout)))
        self.url, self.port = found[0], int(found[1])

    def close(self):
        self.process.terminate()
        self.process.communicate()


@contextlib.contextmanager
def chromium():
    program = shutil.which("chromium")
    if program is None:
        raise RuntimeError("chromium is not on PATH; on Debian, run apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)
