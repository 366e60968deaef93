"""Render `profile --report`. `columns` are the profile's JSON entries, highest gain first."""

from typing import Any, NamedTuple

import numpy as np

from streamlearn.reports import charts
from streamlearn.reports.charts import Card, LabelMeans
from streamlearn.reports.pages import write_page
from streamlearn.reports.profile import ColumnSample, Profile, format_column_values
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.files import FilePath

MAX_PLOTTED_COLUMN_COUNT = 48
MAX_CORRELATION_COLUMN_COUNT = 24
MAX_BAR_COUNT = 12
MAX_DATE_COLUMN_COUNT = 2
BIN_COUNT = 24
TIMELINE_BIN_COUNT = 48
TIMELINE_WIDTH = 7  # inches
MIN_GROUP_ROW_COUNT = 20  # for a group's mean label to be plotted


class Target(NamedTuple):
    """The numeric form of the label, whose mean is plotted for each group of rows."""

    values: Array  # float64, shape (sample_row_count,); NaN if unlabelled
    name: str
    statistic: str  # as in `LabelMeans`


def write_profile_page(path: FilePath, profile: Profile) -> None:
    statistics, target = profile.statistics, _create_target(profile)
    columns = sorted(statistics["columns"], key=lambda column: -(column["information"] or 0))
    with charts.apply_style():
        overview_cards = [*_create_label_cards(target), *_create_overview_cards(profile, columns)]
        timeline_cards = _create_timeline_cards(profile, columns, target)
        correlation_svg = _plot_correlations(profile, columns, target)
        distributions = [
            (column, _plot_distribution(column, profile.columns[column["name"]], target))
            for column in columns[:MAX_PLOTTED_COLUMN_COUNT]
        ]
    write_page(
        path,
        "profile.html",
        statistics=statistics,
        target=target,
        overview_cards=overview_cards,
        timeline_cards=timeline_cards,
        correlation_svg=correlation_svg,
        distributions=distributions,
        format_column_values=format_column_values,
    )


def _create_target(profile: Profile) -> Target | None:
    """Return the `Target` of `profile`, or None without a label.

    Its values are the numeric label, or an indicator of the positive (or else most frequent) class.
    """
    task, labels, classes = profile.task, profile.labels, profile.statistics["classes"]
    if task is None:
        return None
    if not classes:
        return Target(task.formatter.decode_predictions(labels[:, None]).ravel(), task.name, "mean")
    output_names = task.formatter.output_names
    candidate_indices = [
        index for index, entry in enumerate(classes) if entry["name"] in output_names
    ]
    class_index = max(candidate_indices, key=lambda index: classes[index]["rows"])
    values = np.where(task.label_encoder.is_labelled(labels), labels == class_index, np.nan)
    return Target(values, f"{task.name} = {classes[class_index]['name']}", "rate")


def _aggregate_groups(
    group_indices: Array, group_count: int, target: Target | None
) -> tuple[Array, LabelMeans | None]:
    """Return each group's fraction of the rows, and its mean `target`.

    A row whose value in `group_indices` is -1 belongs to no group.
    """

    def sum_by_group(weights: Array | None) -> Array:
        return np.bincount(group_indices + 1, weights, minlength=group_count + 1)[1:]

    fractions = sum_by_group(weights=None) / len(group_indices)
    if target is None:
        return fractions, None
    labelled_counts = sum_by_group(~np.isnan(target.values))
    sums = sum_by_group(np.nan_to_num(target.values))
    is_plotted = labelled_counts >= min(MIN_GROUP_ROW_COUNT, len(group_indices) / 50)
    means = np.where(is_plotted, sums / np.maximum(labelled_counts, 1), np.nan)
    return fractions, LabelMeans(means, float(np.nanmean(target.values)), target.statistic)


def _create_label_cards(target: Target | None) -> list[Card]:
    if target is None or target.statistic == "rate" or np.isnan(target.values).all():
        return []
    svg = _plot_value_histogram(target.values, target=None, is_date=False)
    return [Card(target.name, "The label's values, without the furthest 1%.", svg)]


def _create_overview_cards(profile: Profile, columns: list[dict[str, Any]]) -> list[Card]:
    classes = profile.statistics["classes"]
    gain_caption = (
        f"The fraction of the uncertainty about its {'class' if classes else 'quartile'} "
        "that a column removes on its own."
    )
    cards = []
    for title, caption, entries, key in (
        ("Classes", "Their fractions of the labelled rows.", classes, "share"),
        ("What explains the label", gain_caption, columns, "information"),
        ("Missing values", "The fraction of rows without a value.", columns, "missing"),
    ):
        pairs = [(entry["name"], entry[key]) for entry in entries if entry[key]]
        if top_pairs := sorted(pairs, key=lambda pair: -pair[1])[:MAX_BAR_COUNT]:
            names, fractions = zip(*top_pairs, strict=True)
            cards.append(Card(title, caption, charts.plot_bars(names, fractions, width=4)))
    return cards


def _plot_value_histogram(
    values: Array,
    target: Target | None,
    *,
    is_date: bool,
    bin_count: int = BIN_COUNT,
    width: float = charts.WIDTH,
) -> str:
    """Return an SVG histogram of `values`, which are epoch seconds if `is_date`.

    Otherwise, the lowest and highest 0.5% of `values` are omitted.
    """
    if is_date:
        lower_bound, upper_bound = np.nanmin(values), np.nanmax(values)
    else:
        lower_bound, upper_bound = np.nanquantile(values, [0.005, 0.995])
    edges = np.linspace(
        lower_bound,
        upper_bound if upper_bound > lower_bound else lower_bound + max(1, abs(lower_bound) / 100),
        bin_count + 1,
    )
    if not is_date and not (np.nan_to_num(values) % 1).any() and upper_bound - lower_bound < 1e9:
        # Each bin spans the same number of integers.
        bin_width = (upper_bound - lower_bound) // bin_count + 1
        edges = np.arange(lower_bound // 1, upper_bound + bin_width + 1, bin_width) - 0.5
    is_in_range = (values >= edges[0]) & (values <= edges[-1])
    bin_indices = np.where(is_in_range, np.searchsorted(edges[1:-1], values, "right"), -1)
    fractions, means = _aggregate_groups(bin_indices, len(edges) - 1, target)
    plotted_edges = edges.astype("datetime64[s]") if is_date else edges
    return charts.plot_histogram(plotted_edges, fractions, means, width=width)


def _plot_distribution(column: dict[str, Any], sample: ColumnSample, target: Target | None) -> str:
    """Plot `sample` as bars of its top values, or as a histogram if it has many ordered values."""
    counts = np.bincount(sample.codes)
    top_codes = np.argsort(-counts, kind="stable")[:MAX_BAR_COUNT]
    if sample.values is not None:
        if column["quantiles"] and counts[top_codes].sum() < 0.99 * len(sample.codes):
            return _plot_value_histogram(sample.values, target, is_date=sample.is_time)
        value_by_code = np.empty(len(counts))
        value_by_code[sample.codes] = sample.values
        top_codes = top_codes[np.argsort(value_by_code[top_codes])]
    bar_by_code = np.full(len(sample.texts), len(top_codes))
    bar_by_code[top_codes] = np.arange(len(top_codes))
    names = [sample.texts[code] or "(missing)" for code in top_codes]
    if len(top_codes) < len(sample.texts):
        names.append("(all others)")
    fractions, means = _aggregate_groups(bar_by_code[sample.codes], len(names), target)
    return charts.plot_bars(names, fractions.tolist(), means)


def _create_timeline_cards(
    profile: Profile, columns: list[dict[str, Any]], target: Target | None
) -> list[Card]:
    date_names = [
        column["name"]
        for column in columns
        if profile.columns[column["name"]].is_time and column["quantiles"]
    ]
    cards = []
    for name in date_names[:MAX_DATE_COLUMN_COUNT]:
        values = profile.columns[name].values
        assert values is not None
        svg = _plot_value_histogram(
            values, target, is_date=True, bin_count=TIMELINE_BIN_COUNT, width=TIMELINE_WIDTH
        )
        cards.append(Card(f"By {name}", "", svg))
    if target is not None and len(target.values) > 1:
        row_count, sample_row_count = profile.statistics["rows"], len(target.values)
        positions = np.linspace(0.25, row_count - 0.25, sample_row_count)
        edges = np.linspace(0, row_count, min(TIMELINE_BIN_COUNT, sample_row_count) + 1)
        bin_indices = np.searchsorted(edges[1:-1], positions)
        fractions, means = _aggregate_groups(bin_indices, len(edges) - 1, target)
        svg = charts.plot_histogram(edges, fractions, means, width=TIMELINE_WIDTH, x_label="row")
        cards.append(Card("By place in the input", "", svg))
    return cards


def _plot_correlations(
    profile: Profile, columns: list[dict[str, Any]], target: Target | None
) -> str:
    """Return an SVG heatmap of the Spearman correlations of `columns` and `target`.

    Missing values get the median rank. Return "" if fewer than two are ordered and non-constant.
    """
    values_by_name = {target.name: target.values} if target is not None else {}
    for column in columns:
        if (values := profile.columns[column["name"]].values) is not None:
            values_by_name[column["name"]] = values
    ranks: dict[str, Array] = {}
    for name, values in values_by_name.items():
        sorted_values = np.sort(values[~np.isnan(values)])
        if (
            len(ranks) < MAX_CORRELATION_COLUMN_COUNT
            and len(sorted_values)
            and sorted_values[0] < sorted_values[-1]
        ):
            # The sum of the two indices is twice the average rank of tied values.
            left_indices = sorted_values.searchsorted(values)
            right_indices = sorted_values.searchsorted(values, side="right")
            ranks[name] = np.where(
                np.isnan(values), len(sorted_values), left_indices + right_indices
            )
    if len(ranks) < 2:
        return ""
    matrix = np.corrcoef(list(ranks.values()))
    annotations = np.vectorize("{:.2f}".format)(matrix)
    return charts.plot_heatmap(list(ranks), matrix, annotations, is_signed=True)
