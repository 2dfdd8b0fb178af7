"""HTML reports and their figures."""

from custom_components.reports.pages import write_report
from custom_components.reports.pictures import case_figure
from custom_components.reports.summary import summarise

__all__ = ["case_figure", "summarise", "write_report"]
