"""A report as one HTML file that needs no network and runs no script."""

import itertools
import math
from importlib import resources

import jinja2
from markupsafe import Markup

from lossgap.report import html_charts
from lossgap.report.document import Document, readable, setting_cells, tone
from lossgap.report.panels import Cell, Curves
from lossgap.version import VERSION

_SHADES = {"under 1e-6": 1e-6, "under 1e-4": 1e-4, "under 1e-2": 1e-2, "more": math.inf}


def html_text(document: Document) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else readable(str(value)),
    )
    numbers = itertools.count()

    def charts(curves: Curves) -> list[Markup]:
        draws = (html_charts.curves_svg, html_charts.gap_svg)
        return [Markup(draw(curves, f"chart-{next(numbers)}")) for draw in draws]

    source = (resources.files("lossgap.report") / "html_page.jinja").read_text(encoding="utf-8")
    return environment.from_string(source).render(
        document=document,
        version=VERSION,
        colours=html_charts,
        shades=list(_SHADES),
        charts=charts,
        tone=tone,
        shade=_shade,
        describe=_describe,
        setting_cells=setting_cells,
    )


def _shade(cell: Cell | None) -> str:
    if cell is None:
        return "unseen"
    if not cell.outside:
        return "same" if cell.identical else "inside"
    limits = enumerate(_SHADES.values())
    return next((f"out{level}" for level, limit in limits if cell.distance < limit), "broken")


def _describe(cell: Cell | None) -> str:
    if cell is None or cell.identical:
        return "identical" if cell else "not recorded"
    if not math.isfinite(cell.distance):
        return "missing, NaN or infinite"
    return f"{cell.distance:.1e}" + (f" ({cell.allowed:.1e} allowed)" if cell.allowed else "")
