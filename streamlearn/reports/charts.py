"""Charts as inline SVG with `text` elements. Call the `plot_` functions inside `apply_style`."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from streamlearn.errors import import_extra
from streamlearn.runtime.arithmetic import Array

if TYPE_CHECKING:
    from matplotlib.axis import Axis

matplotlib = import_extra("matplotlib", "report")
mpl_figure = import_extra("matplotlib.figure", "report")
ticker = import_extra("matplotlib.ticker", "report")

BLUE, ORANGE, GRAY, LIGHT_BLUE = "#2f6fb0", "#d9701c", "#8a929c", "#b9d0e8"
WIDTH, HEIGHT = 4.6, 3.2  # the default size, in inches
MAX_ANNOTATED_HEATMAP_SIZE = 12
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "streamlearn",
    "text.parse_math": False,  # values may contain dollar signs
    "font.size": 8.5,
    "font.sans-serif": ["DejaVu Sans", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GRAY,
    "xtick.color": "#4a525c",
    "ytick.color": "#4a525c",
    "axes.labelcolor": "#4a525c",
    "legend.frameon": False,
}

Curve = tuple[ArrayLike, ArrayLike]  # x and y


class Card(NamedTuple):
    """A chart on a page."""

    title: str
    caption: str
    svg: str


class LabelMeans(NamedTuple):
    by_group: Array  # shape (group_count,); NaN is not plotted
    overall: float
    statistic: str  # "rate", which is plotted as a percentage from 0, or "mean"


@contextmanager
def apply_style() -> Iterator[None]:
    # The browser renders the text, so warnings about glyphs missing from the font do not apply.
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):
        yield


def truncate_text(text: str, max_length: int = 22) -> str:
    text = "".join(character if character.isprintable() else "\ufffd" for character in text)
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def _create_axes(width: float = WIDTH, height: float = HEIGHT, **subplot_options: Any) -> Any:
    return mpl_figure.Figure((width, height), layout="constrained").subplots(**subplot_options)


def _render_svg(axes: Any) -> str:
    """Render the figure of `axes` as an `svg` element without namespaces or a fixed size."""
    buffer = io.StringIO()
    metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    axes.figure.savefig(buffer, format="svg", metadata=metadata)
    attributes, _, body = buffer.getvalue().partition("<svg")[2].partition(">")
    attributes = re.sub(r' (xmlns(:\w+)?|width|height)="[^"]*"', "", attributes)
    return f"<svg role='img'{attributes}>{body}"


def _format_as_percent(axis: "Axis") -> None:
    axis.set_major_formatter(ticker.FuncFormatter(lambda fraction, _: f"{100 * fraction:.3g}%"))


def _format_as_dates(axis: "Axis") -> None:
    dates = import_extra("matplotlib.dates", "report")
    axis.set_major_formatter(dates.ConciseDateFormatter(axis.get_major_locator()))


def plot_bars(
    names: Sequence[str],
    fractions: Sequence[float],
    means: LabelMeans | None = None,
    width: float = WIDTH,
) -> str:
    """Plot a horizontal bar for each of `names`, and `means` in a second panel."""
    subplot_options = {"ncols": 2, "sharey": True} if means else {}
    height = 0.55 + 0.2 * len(names) + 0.2 * bool(means)
    panels = np.atleast_1d(_create_axes(width, height, **subplot_options))
    bar_axes, positions = panels[0], np.arange(len(names))
    bar_axes.barh(positions, fractions, color=LIGHT_BLUE if means else BLUE, height=0.7)
    max_length = 22 if means else 32
    bar_axes.set_yticks(positions, [truncate_text(name, max_length) for name in names])
    bar_axes.set_ylim(len(names) - 0.4, -0.6)
    _format_as_percent(bar_axes.xaxis)
    if means:
        mean_axes = panels[1]
        mean_axes.axvline(means.overall, color=GRAY, linestyle=":")
        mean_axes.plot(means.by_group, positions, "o", color=ORANGE, markersize=4.5, clip_on=False)
        bar_axes.set_xlabel("rows")
        mean_axes.set_xlabel(f"label's {means.statistic}")
        if means.statistic == "rate":
            mean_axes.set_xlim(left=0)
            _format_as_percent(mean_axes.xaxis)
    for axes in panels:
        axes.xaxis.set_major_locator(ticker.MaxNLocator(3 if means else 5))
        axes.tick_params(axis="y", length=0)
    return _render_svg(bar_axes)


def plot_histogram(
    bin_edges: Array,
    fractions: Array,
    means: LabelMeans | None = None,
    width: float = WIDTH,
    x_label: str = "",
) -> str:
    """Return an SVG histogram of `fractions`, with `means` on a second y axis.

    `bin_edges`, numeric or datetime64, has one more item than `fractions`.
    """
    axes, heights = _create_axes(width, height=2.2), np.append(fractions, fractions[-1])
    axes.fill_between(bin_edges, heights, step="post", color=LIGHT_BLUE, linewidth=0)
    axes.set(ylabel="rows", xlabel=x_label, ylim=(0, None))
    _format_as_percent(axes.yaxis)
    if bin_edges.dtype.kind == "M":
        _format_as_dates(axes.xaxis)
    if means:
        mean_axes, centers = axes.twinx(), bin_edges[:-1] + np.diff(bin_edges) / 2
        mean_axes.axhline(means.overall, color=GRAY, linestyle=":")
        mean_axes.plot(centers, means.by_group, "o-", color=ORANGE, markersize=3, linewidth=1.3)
        mean_axes.set_ylabel(f"label's {means.statistic}", color=ORANGE)
        if means.statistic == "rate":
            mean_axes.set_ylim(bottom=0)
            _format_as_percent(mean_axes.yaxis)
    return _render_svg(axes)


def plot_scatter(
    x: Array, y: Array, *, x_label: str, y_label: str, bounds: tuple[float, float]
) -> str:
    """Return an SVG scatter plot of `x` and `y` within `bounds`, with a dotted diagonal."""
    axes, margin = _create_axes(), (bounds[1] - bounds[0]) / 30
    axes.plot(x, y, "o", color=BLUE, markersize=2.5, markeredgewidth=0, alpha=0.4)
    axes.plot(bounds, bounds, color=GRAY, linestyle=":")
    limits = bounds[0] - margin, bounds[1] + margin
    axes.set(xlabel=x_label, ylabel=y_label, xlim=limits, ylim=limits)
    return _render_svg(axes)


def plot_curves(
    curves: dict[str, Curve],
    *,
    x_label: str,
    y_label: str,
    reference: Curve,
    has_log_x: bool = False,
    has_markers: bool = False,
    width: float = WIDTH,
) -> str:
    """Plot `curves` over the dotted line `reference`. Add a legend for multiple curves."""
    axes = _create_axes(width)
    axes.plot(*reference, color=GRAY, linestyle=":")
    line_format, color = "o-" if has_markers else "-", BLUE if len(curves) == 1 else None
    handles = [
        axes.plot(*curve, line_format, markersize=3.5, linewidth=1.6, color=color)[0]
        for curve in curves.values()
    ]
    if len(curves) > 1:
        axes.legend(handles, [f" {truncate_text(name)}" for name in curves], fontsize=7.5)
    if has_log_x:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
        axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    elif (x_kind := np.asarray(reference[0]).dtype.kind) == "M":
        _format_as_dates(axes.xaxis)
    elif x_kind == "i" and has_markers:
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    axes.set(xlabel=x_label, ylabel=y_label)
    return _render_svg(axes)


def plot_paired_dots(names: Sequence[str], series: dict[str, list[float]]) -> str:
    """Plot the two `series`, which have a value for each of `names`, as connected dots."""
    axes, positions = _create_axes(height=0.9 + 0.2 * len(names)), np.arange(len(names))
    axes.hlines(positions, *series.values(), color=LIGHT_BLUE)
    for (title, values), color in zip(series.items(), (BLUE, ORANGE), strict=True):
        axes.plot(values, positions, "o", color=color, markersize=4.5, label=title)
    axes.set_yticks(positions, [truncate_text(name, max_length=26) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.figure.legend(loc="outside upper right", ncols=2)
    return _render_svg(axes)


def plot_time_series(dates: Array, series: dict[str, list[float]]) -> str:
    """Plot the two `series`, which have a value for each of the datetime64 `dates`."""
    axes = _create_axes()
    for (title, values), color in zip(series.items(), (BLUE, ORANGE), strict=True):
        axes.plot(dates, values, color=color, linewidth=0.9, alpha=0.75, label=title)
    _format_as_dates(axes.xaxis)
    axes.figure.legend(loc="outside upper right", ncols=2)
    return _render_svg(axes)


def plot_heatmap(
    names: Sequence[str],
    matrix: Array,
    annotations: Array,
    *,
    is_signed: bool,
    x_label: str = "",
    y_label: str = "",
) -> str:
    """Plot a square `matrix` of values from 0 (or -1, if `is_signed`) to 1.

    A small matrix shows the strings `annotations` in its cells, and a large matrix has a color bar.
    """
    side_inches = min(3.2 + 0.22 * len(names), 9)
    axes = _create_axes(width=side_inches + 1, height=side_inches if len(names) > 2 else 3.1)
    names = [truncate_text(name, max_length=26) for name in names]
    mesh = axes.pcolormesh(
        matrix,
        cmap="RdBu_r" if is_signed else "Blues",
        vmin=-1 if is_signed else 0,
        vmax=1,
        edgecolors="white",
        linewidth=0.5,
    )
    centers = np.arange(len(names)) + 0.5
    rotation = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if len(names) > 4 else {}
    axes.set_xticks(centers, names, **rotation)
    axes.set_yticks(centers, names)
    axes.set(xlabel=x_label, ylabel=y_label, ylim=(len(names), 0), frame_on=False)
    axes.tick_params(length=0)
    if len(names) > MAX_ANNOTATED_HEATMAP_SIZE:
        axes.figure.colorbar(mesh, shrink=0.6, drawedges=False).solids.set_rasterized(False)
    else:
        for (row, column), text in np.ndenumerate(annotations):
            color = "white" if abs(matrix[row, column]) > 0.55 else "#1d242c"
            axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=color)
    return _render_svg(axes)
