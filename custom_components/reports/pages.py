"""Rendering a report: one HTML file that needs no network and runs no script."""

import base64
import functools
import operator
from pathlib import Path
from typing import Any

import jinja2

from custom_components.files import write_text
from custom_components.regions import LEVEL_COLOURS, LEVEL_NAMES, REGIONS
from custom_components.reports.charts import line_chart
from custom_components.reports.pictures import MAX_PICTURES, PANEL_PIXELS

_PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_PAGES.globals |= {
    "regions": REGIONS,
    "tissues": list(zip(LEVEL_NAMES, LEVEL_COLOURS, strict=True))[1:],
    "panel_pixels": PANEL_PIXELS,
    "max_pictures": MAX_PICTURES,
    "line_chart": line_chart,
}
_PAGES.filters |= {
    "dig": lambda nested, *keys: functools.reduce(operator.getitem, keys, nested),
    "embed": lambda path: f"data:image/webp;base64,{base64.b64encode(path.read_bytes()).decode()}",
    "percent": lambda value: "–" if value is None else f"{100 * value:.1f}",
    "decimal": lambda value: "–" if value is None else f"{value:.1f}",
}


def write_report(path: Path, page: str, **content: Any) -> None:
    """Render the template ``page``. Every page takes ``title``, ``record`` and ``problems``."""
    write_text(path, _PAGES.get_template(f"{page}.html").render(content))
