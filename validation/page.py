"""The report as one HTML page. Text is escaped and plots are images, so users' text stays text."""

from importlib import resources

import jinja2

from hjb.validation.drawing import svg_address
from hjb.validation.report import Report
from hjb.validation.statistics import Estimate, Z


def render(report: Report) -> str:
    files = resources.files("hjb.validation")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"picture": svg_address, "number": lambda value: f"{value:.3g}".replace("-", "−")}
    template = environment.from_string((files / "report.html").read_text(encoding="utf-8"))
    style = (files / "report.css").read_text(encoding="utf-8")
    return template.render(report=report, style=style, around=Estimate.around, z=Z)
