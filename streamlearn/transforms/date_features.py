"""Select date-derived features and add them to the pipeline during schema inference."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from streamlearn.columns.column import Column
from streamlearn.columns.date.calendar import SECONDS_PER_DAY, compute_iso_weeks
from streamlearn.columns.date.column import DateColumn
from streamlearn.io.text.names import fold_name
from streamlearn.options import DataOptions
from streamlearn.schema import selection, time_evidence
from streamlearn.schema.column_types import infer_columns
from streamlearn.schema.date_derivations import ASSEMBLE, DIFFERENCE, ISO_WEEK, DateDerivation
from streamlearn.schema.date_parts import find_date_parts
from streamlearn.schema.infer import ColumnRoles, FeatureColumns
from streamlearn.schema.inference_sample import InferenceSample
from streamlearn.schema.schema import Preprocessing
from streamlearn.schema.time_inference import select_event_date
from streamlearn.transforms.dates import DateTransformer, Timestamps, compute_day_difference
from streamlearn.transforms.pipeline import Pipeline

DERIVED_NAME_PATTERN = r"^days_|(iso_week|_ymd?)(_\d+)?\*?$"
MAX_DIFFERENCE_COUNT = 10
MIN_WEEK_SPAN_SECONDS = 366 * SECONDS_PER_DAY  # so that some weeks occur in two years
MIN_DISTINCT_WEEK_COUNT = 27  # monthly dates have fewer, and their month is already a feature
MIN_DUPLICATE_FRACTION = 0.99  # of an assembled date's rows, equal to those of a date column


def defer_derived_patterns(options: DataOptions, names: Sequence[str]) -> DataOptions:
    """Return `options` without the patterns of --ignore and --only that need derived columns.

    `names` are the input's columns. `add_date_features` applies and validates those patterns.
    """

    def filter_patterns(pattern_lists: Sequence[str]) -> tuple[str, ...]:
        return tuple(
            pattern
            for text in pattern_lists
            for pattern in selection.split_patterns(text, names)
            if selection.has_match(pattern, names)
            or not re.search(DERIVED_NAME_PATTERN, fold_name(pattern))
        )

    # Without any other pattern, --only selects no source from which to derive a column.
    only = filter_patterns(options.only) or options.only
    return replace(options, ignore=filter_patterns(options.ignore), only=only)


def add_date_features(
    features: FeatureColumns,
    roles: ColumnRoles,
    sample: InferenceSample,
    pipeline: Pipeline,
    options: DataOptions,
) -> tuple[FeatureColumns, ColumnRoles]:
    """Return `features` and `roles` with the columns derived from the dates among `features`.

    `pipeline` gets their transformer, and `sample` gets their values.
    """
    finder = _DerivationFinder(sample, features.columns, roles.names, options.na)
    derivations = finder.find_derivations(getattr(options, "time_column", None))
    names = [*roles.names, *(derivation.name for derivation in derivations)]
    selection.select_by_patterns(options.only, names, "--only")
    ignored_names = selection.select_by_patterns(options.ignore, names, "--ignore")
    exclusion_reasons, feature_names = dict(features.exclusion_reasons), []
    for derivation in derivations:
        if derivation.name in ignored_names:
            exclusion_reasons[derivation.name] = "ignored"
        elif ignored_names.keys().isdisjoint(derivation.input_names):
            feature_names.append(derivation.name)
    used_derivations = Preprocessing(date_derivations=tuple(derivations)).resolve_date_derivations(
        [*feature_names, *roles.split_names]
    )[0]
    if used_derivations:
        transformer = DateTransformer(used_derivations, features.columns, options.na)
        sample.transform_buffer(transformer.transform)
        sample.remaining_batches = pipeline.append_transformer(
            transformer, sample.remaining_batches
        )
    columns = infer_columns(sample, feature_names, {}, options.na, options.threads, is_plain=False)
    return (
        features._replace(
            columns=[*features.columns, *columns], exclusion_reasons=exclusion_reasons
        ),
        replace(roles, names=names, features=[*roles.features, *feature_names]),
    )


class _DerivationFinder:
    """Finds the date derivations of the feature `columns`. Output names avoid `names`."""

    def __init__(
        self,
        sample: InferenceSample,
        columns: Sequence[Column],
        names: Sequence[str],
        na: Sequence[str],
    ) -> None:
        self.sample, self.columns, self.na = sample, columns, na
        self._used_names = set(map(fold_name, names))
        self._dates: dict[str, Timestamps] = {}  # of all rows of `sample`

    def find_derivations(self, time_name: str | None) -> list[DateDerivation]:
        """Return the derivations, in evaluation order. `time_name` is the column of --time."""
        for column in self.columns:
            if isinstance(column, DateColumn):
                chunks = [
                    Timestamps.from_column(column, batch, self.na) for batch in self.sample.batches
                ]
                if not np.isnan((timestamps := _concat_timestamps(chunks)).local_seconds).all():
                    self._dates[column.name] = timestamps
        derivations = list(self._assemble_dates())
        if not self._dates:
            return []
        name_by_key = {fold_name(name): name for name in self._dates}
        event_name = name_by_key.get(fold_name(time_name or "")) or select_event_date(
            {name: timestamps.local_seconds for name, timestamps in self._dates.items()}
        )
        derivations += itertools.islice(self._iter_differences(event_name), MAX_DIFFERENCE_COUNT)
        if event_name and _has_repeated_weeks(self._dates[event_name]):
            derivations.append(self._create(f"{event_name}_iso_week", ISO_WEEK, event_name))
        return derivations

    def _assemble_dates(self) -> Iterator[DateDerivation]:
        """Yield derivations of dates from year, month and day columns, and update `_dates`.

        Duplicates of an existing date are skipped.
        """
        for parts in find_date_parts(self.sample, self.columns, self.na):
            timestamps = _concat_timestamps(
                [Timestamps.from_parts(parts, batch, self.na) for batch in self.sample.batches]
            )
            if any(_is_duplicate(timestamps, other, len(parts)) for other in self._dates.values()):
                continue
            part_names = [part.name for part in parts]
            derivation = self._create(_format_assembled_name(part_names), ASSEMBLE, *part_names)
            self._dates[derivation.name] = timestamps
            yield derivation

    def _iter_differences(self, event_name: str | None) -> Iterator[DateDerivation]:
        """Yield the non-constant date differences, starting with those that use `event_name`.

        Differences between chronologically consecutive dates are next.
        """
        if len(self._dates) < 2:
            return
        medians = {name: np.nanmedian(date.local_seconds) for name, date in self._dates.items()}
        names = sorted(medians, key=lambda name: (medians[name], name))
        pairs = [
            (names[index], names[index + distance])
            for distance in range(1, len(names))
            for index in range(len(names) - distance)
        ]
        pairs.sort(key=lambda pair: event_name not in pair)
        for start, end in pairs[: 4 * MAX_DIFFERENCE_COUNT]:
            days = compute_day_difference(self._dates[start], self._dates[end])
            if np.fmin.reduce(days) < np.fmax.reduce(days):
                yield self._create(f"days_{start}_to_{end}", DIFFERENCE, start, end)

    def _create(self, name: str, operation: str, *input_names: str) -> DateDerivation:
        """Return a derivation for `operation`, adding a suffix to `name` on a collision."""
        candidates = itertools.chain([name], (f"{name}_{index}" for index in itertools.count(2)))
        name = next(name for name in candidates if fold_name(name) not in self._used_names)
        self._used_names.add(fold_name(name))
        return DateDerivation(name, operation, input_names)


def _format_assembled_name(part_names: Sequence[str]) -> str:
    """Return `arrival_ym` for `arrival_year` and `arrival_month`. The default prefix is `date`."""
    words_by_position = zip(*(re.split(r"[\W_]+", name) for name in part_names), strict=False)
    common_words = itertools.takewhile(lambda words: len(set(words)) == 1, words_by_position)
    prefix = "_".join(words[0] for words in common_words)
    return f"{prefix or 'date'}_{'ymd'[: len(part_names)]}"


def _concat_timestamps(chunks: Sequence[Timestamps]) -> Timestamps:
    utc_chunks = [chunk.utc_seconds for chunk in chunks if chunk.utc_seconds is not None]
    return chunks[0]._replace(
        local_seconds=np.concatenate([chunk.local_seconds for chunk in chunks]),
        utc_seconds=np.concatenate(utc_chunks) if utc_chunks else None,
    )


def _is_duplicate(assembled: Timestamps, other: Timestamps, part_count: int) -> bool:
    """Whether the dates `assembled` from `part_count` columns duplicate the dates `other`."""
    differences = (other.days - assembled.days)[~np.isnan(assembled.local_seconds)]
    max_difference = 0 if part_count == 3 else 30
    is_equal = (differences >= 0) & (differences <= max_difference)
    return bool(is_equal.mean() >= MIN_DUPLICATE_FRACTION)


def _has_repeated_weeks(timestamps: Timestamps) -> bool:
    seconds = timestamps.local_seconds
    seconds = time_evidence.subsample_values(seconds[~np.isnan(seconds)])
    return (
        time_evidence.measure_span(seconds, 0.01) >= MIN_WEEK_SPAN_SECONDS
        and len(np.unique(compute_iso_weeks(Timestamps(seconds).days))) >= MIN_DISTINCT_WEEK_COUNT
    )
