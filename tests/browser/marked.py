"""Cases with a bright voxel, by which a test finds one voxel on the screen without asking the page where it is."""

import nibabel as nib
import numpy as np

from tests.browser.driving import DRAWN

#: Each case's axes in its files, and its voxel sizes in steps of 2 mm, to the right, front and top.
CASES = {
    "ras": ("RAS", (2, 2, 2)),
    "lps": ("LPS", (2, 2, 2)),
    "sagittal": ("PIL", (3, 2, 2)),
    "anisotropic": ("LAI", (1, 2, 3)),
}
MARKUP = "<img src=x onerror=alert()>"
#: In the phantoms' right, front and upper part.
marker_mm = (16, 46, 38)

_BRIGHTEST = """(canvas) => {
  const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const box = canvas.getBoundingClientRect();
  let [x, y, count] = [0, 0, 0];
  for (let at = 0; at < data.length / 4; at++) {
    if (Math.min(data[4 * at], data[4 * at + 2]) < 200) continue;
    [x, y, count] = [x + (at % width) + 0.5, y + Math.floor(at / width) + 0.5, count + 1];
  }
  const [across, down] = [x / count / width, y / count / canvas.height];
  return count ? { across, down, x: box.left + across * box.width, y: box.top + down * box.height } : null;
}"""


def marker(site, name):
    """The bright voxel's index in the file, and the file's axial axis."""
    image = nib.load(site.parent / "scans" / name / f"{name}-t1n.nii.gz")
    index = np.unravel_index(np.argmax(image.dataobj), image.shape)
    return tuple(map(int, index)), next(axis for axis, code in enumerate(CASES[name][0]) if code in "SI")


def darken(page, canvas):
    """Drag the window until only the marker is bright."""
    box = canvas.bounding_box()
    page.mouse.move(box["x"] + 20, box["y"] + 10)
    page.mouse.down(button="right")
    page.mouse.move(box["x"] + 20, box["y"] + 410, steps=2)
    page.mouse.up(button="right")


def bright_spot(page, canvas):
    page.mouse.move(0, 0)
    page.evaluate(DRAWN)
    return canvas.evaluate(_BRIGHTEST)
