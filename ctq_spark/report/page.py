"""The published run as one HTML file that needs no network."""

import base64
import html
from dataclasses import dataclass, field
from importlib.resources import files

from isal import igzip
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ctq_spark.errors import UserError
from ctq_spark.report import graph
from ctq_spark.report.contents import contents_of
from ctq_spark.report.portraits import OTHER_COLOUR
from ctq_spark.store.location import absolute
from ctq_spark.store.runs import Record
from ctq_spark.store.state import State
from ctq_spark.terminal import text

FILE_NAME = "report.html"


@dataclass(frozen=True)
class Report:
    """`Report(render(record))` shows in a notebook, in a frame that cannot reach the notebook around it."""

    page: str = field(repr=False)
    height: int = 900

    def _repr_html_(self) -> str:
        style = f"width: 100%; height: {self.height}px; border: 0"
        source = html.escape(self.page)
        return f'<iframe title="Report" sandbox="allow-scripts" style="{style}" srcdoc="{source}"></iframe>'


def write_report(record: Record, file: str | None = None) -> str:
    """Write the report, by default into the output folder, and give its address."""
    page = render(record).encode()
    if file is None:
        return record.tables.state.save(FILE_NAME, page)
    folder, _, name = absolute(file).rpartition("/")
    if not name.lower().endswith((".html", ".htm")):
        raise UserError(f"The report is a web page, so its name ends in .html: try {folder}/{name}/{FILE_NAME}.")
    try:
        return State(folder or "/").save(name, page)
    except OSError as error:
        raise UserError(f"Cannot write {file}: {error}. Give a place that can be written.") from None


def render(record: Record) -> str:
    """The whole page."""
    templates = Environment(
        loader=PackageLoader("ctq_spark.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"percent": _percent, "count": "{:,.0f}".format, "duration": _duration, "point": _point}
    # Packed, the library is a third of its size. The browser unpacks it.
    plotly = igzip.compress((files("plotly") / "package_data" / "plotly.min.js").read_bytes(), 2, mtime=0)
    return templates.get_template("report.html").render(
        contents_of(record), graph=graph, other_colour=OTHER_COLOUR, plotly=Markup(base64.b64encode(plotly).decode())
    )


def _visible(value: object) -> object:
    """Spells out the control characters and direction marks of any text that the templates print."""
    return text(value).plain if isinstance(value, str) and not isinstance(value, Markup) else value


def _percent(share: float) -> str:
    if share >= 0.0095 or share < 1e-9:
        return f"{abs(share):.0%}"
    return f"{share:.1%}" if share >= 0.0005 else "<0.1%"


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "unknown"
    return f"{seconds:.0f} s" if seconds < 119.5 else f"{seconds / 60:.1f} min"


def _point(point: complex) -> str:
    return f"{point.real:.1f},{point.imag:.1f}"
