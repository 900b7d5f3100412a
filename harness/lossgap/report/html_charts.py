"""Charts as inline SVG. No text from a user's file is drawn: legends are part of the page."""

import io
import re
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lossgap.report.panels import Curves
from lossgap.traces.curves import Floats, Ints

REFERENCE, CANDIDATE, BAND, ALARM = "#2f7fc1", "#e07b1a", "#5aa469", "#d43f3f"
# Replaced by the page's own text colour, which follows the reader's theme.
_INK = "#010203"
_BUCKETS = 500
_MARKED_UP_TO = 40
# matplotlib overflows when it lays out an axis near the largest float.
_LARGEST = 1e100
_STYLE: dict[str, Any] = {
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-3, 5),
    **dict.fromkeys(
        ("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), _INK
    ),
}


def curves_svg(curves: Curves, name: str) -> str:
    """`name` keeps this chart's ids apart from those of the others on the page."""
    with matplotlib.style.context(["default", _STYLE]):
        axes = _axes(curves, curves.metric)
        _line(axes, curves.steps, curves.reference, color=REFERENCE, linewidth=2.4)
        _line(axes, curves.steps, curves.candidate, color=CANDIDATE, linewidth=1.1)
        return _svg(axes, name)


def gap_svg(curves: Curves, name: str) -> str:
    with matplotlib.style.context(["default", _STYLE]):
        axes = _axes(curves, curves.gap_label)
        _shade(axes, curves.steps, curves.band)
        for gaps in () if curves.seed_gaps is None else curves.seed_gaps:
            axes.plot(curves.steps, _drawable(gaps), color=_INK, alpha=0.3, linewidth=0.6)
        _line(axes, curves.steps, curves.gap, color=CANDIDATE, linewidth=1.4)
        if curves.level:
            mean, band = curves.level
            _shade(axes, curves.steps, band)
            kept = extremes(mean)
            axes.plot(curves.steps[kept], mean[kept], color=_INK, linewidth=1.2)
        return _svg(axes, name)


def extremes(values: Floats) -> Ints:
    """The places to draw: each stretch's lowest and highest, so that a lone spike stays."""
    if len(values) <= 2 * _BUCKETS:
        return np.arange(len(values))
    kept = {0, len(values) - 1}
    for places in np.array_split(np.arange(len(values)), _BUCKETS):
        # Both of these stop at the first NaN, so that stays too.
        kept |= {int(places[values[places].argmin()]), int(places[values[places].argmax()])}
    return np.array(sorted(kept))


def _axes(curves: Curves, label: str) -> Axes:
    figure = Figure(figsize=(5.4, 2.5))
    axes = figure.add_axes((0.14, 0.18, 0.83, 0.74), xlabel="step", ylabel=label)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if curves.first_step is not None:
        axes.axvline(curves.first_step, color=ALARM, linestyle=":", linewidth=1.2)
    return axes


def _shade(axes: Axes, steps: Ints, band: Floats) -> None:
    kept = extremes(band)
    axes.fill_between(steps[kept], -band[kept], band[kept], color=BAND, alpha=0.3, linewidth=0.8)


def _drawable(values: Floats) -> Floats:
    return np.where(np.isfinite(values), np.clip(values, -_LARGEST, _LARGEST), np.nan)


def _line(axes: Axes, steps: Ints, values: Floats, *, color: str, linewidth: float) -> None:
    kept = extremes(values)
    steps, values = steps[kept], _drawable(values[kept])
    marker = "o" if len(steps) <= _MARKED_UP_TO else None
    axes.plot(steps, values, color=color, lw=linewidth, marker=marker, markersize=linewidth + 1.5)
    if len(broken := steps[np.isnan(values)]):
        top = axes.get_xaxis_transform()
        axes.plot(broken, np.ones(len(broken)), "x", color=ALARM, transform=top, clip_on=False)


def _svg(axes: Axes, name: str) -> str:
    drawn = io.StringIO()
    unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with matplotlib.rc_context({"svg.hashsalt": name}):
        axes.get_figure(root=True).savefig(drawn, format="svg", transparent=True, metadata=unsigned)  # type: ignore[union-attr]
    svg = drawn.getvalue()
    # Its one style rule would apply to the whole page, and its groups' ids repeat in every chart.
    svg = re.sub(
        r"<style.*?</style>|(?<=<g) id=\"[^\"]*\"", "", svg[svg.index("<svg") :], flags=re.S
    )
    return svg.replace(_INK, "currentColor")
