"""Rendering a report: one HTML file that needs no network and runs no script."""

import base64
import functools
import io
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from custom_components.annotation.viewers import itksnap_number
from custom_components.files import write_text
from custom_components.regions import LEVEL_COLOURS, REGIONS
from custom_components.reports.charts import line_chart
from custom_components.reports.pictures import MAX_PICTURES


def _embed(path: Path) -> dict[str, Any]:
    """The attributes of an ``img`` that holds a WebP file."""
    content = path.read_bytes()
    width, height = Image.open(io.BytesIO(content)).size
    return {"src": f"data:image/webp;base64,{base64.b64encode(content).decode()}", "width": width, "height": height}


_PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_PAGES.globals |= {
    "regions": REGIONS,
    "outlines": {"whole tumour": LEVEL_COLOURS[1], "tumour core": LEVEL_COLOURS[2], "enhancing": LEVEL_COLOURS[3]},
    "itksnap_number": itksnap_number,
    "max_pictures": MAX_PICTURES,
    "line_chart": line_chart,
}
_PAGES.filters |= {
    "dig": lambda nested, *keys: functools.reduce(dict.get, keys, nested),
    "embed": _embed,
    "percent": lambda value: "–" if value is None else f"{100 * value:.1f}",
    "decimal": lambda value: "–" if value is None else f"{value:.1f}",
    "count_of": lambda value: "–" if value is None else f"{round(value, 2):g}",
}


def write_report(path: Path, page: str, **content: Any) -> None:
    """Render the template ``page``. Every page takes ``title``, ``record`` and ``problems``."""
    write_text(path, _PAGES.get_template(f"{page}.html").render(content))
