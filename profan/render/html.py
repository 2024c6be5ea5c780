"""The report: one page that needs no network."""

import re
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from profan.model.report import Report
from profan.model.tables import to_rows
from profan.model.text import printable
from profan.model.units import format_bytes


def render(report: Report) -> str:
    rows = {name: to_rows(table) for name, table in report.tables.items()}
    views = [{"host": each.host, **vars(view)} for each in report.digests for view in each.views]
    return _environment().get_template("report.html").render(report=report, rows=rows, views=views)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters.update(bytes=format_bytes, prose=_prose)
    environment.globals.update(inline=lambda name: Markup(_asset(name)), plotly=_plotly)
    return environment


def _asset(name: str) -> str:
    return files("profan.templates").joinpath(name).read_text(encoding="utf-8")


def _plotly() -> Markup:
    """The script is found without importing plotly's Python, which is slow."""
    spec = find_spec("plotly")
    folder = Path(spec.origin or "").parent if spec else Path()
    return Markup((folder / "package_data" / "plotly.min.js").read_text(encoding="utf-8"))


def _prose(text: str) -> Markup:
    return Markup(re.sub(r"`([^`]*)`", r"<code>\1</code>", str(escape(printable(text)))))
