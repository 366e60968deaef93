"""Count the rows that are read or skipped, and detect columns whose type has changed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow.compute as pc

from streamlearn.columns.column import Column
from streamlearn.columns.number.decimal_mark import check_decimal_mark
from streamlearn.columns.text import text
from streamlearn.columns.values import MAX_KNOWN_UNPARSED_COUNT, replace_na_words_with_empty
from streamlearn.errors import DataError, quote
from streamlearn.io.text.batch import TextBatch, UnparsedValues
from streamlearn.runtime.arithmetic import Array, find_unique_sorted
from streamlearn.schema.schema import Schema

MAX_SKIP_MESSAGE_COUNT = 3
MIN_CELL_COUNT = 20


@dataclass
class RowCounts:
    read_count: int = 0
    skipped_count: int = 0
    skip_messages: list[str] = field(default_factory=list)
    unlabelled_count: int = 0
    unparsed_counts: Counter[str] = field(default_factory=Counter)
    unparsed_hashes: dict[str, frozenset[int]] = field(default_factory=dict)
    repeated_hashes: dict[str, frozenset[int]] = field(default_factory=dict)  # in several rows
    absent_character_classes: set[tuple[str, str]] = field(default_factory=set)  # (column, class)

    def add_batch(self, batch: TextBatch, is_labelled: Array | None = None) -> None:
        """Count the rows of `batch`. In training, `is_labelled` is a bool mask of (row_count,)."""
        check_decimal_mark(batch)
        if is_labelled is not None:
            if batch.is_first_batch and self.read_count:  # the schema covers the first input
                self.absent_character_classes.update(
                    _find_absent_character_classes(batch, batch.names, ())
                )
            self.unlabelled_count += (
                len(batch) - len(batch.skipped_lines) - int(np.count_nonzero(is_labelled))
            )
        self.read_count += len(batch)
        self.skipped_count += len(batch.skipped_lines)
        self.skip_messages += [
            message for _, message in sorted(batch.skipped_lines.items())[:MAX_SKIP_MESSAGE_COUNT]
        ]
        del self.skip_messages[MAX_SKIP_MESSAGE_COUNT:]
        for name, unparsed in batch.unparsed_values.items():
            self.unparsed_counts[name] += unparsed.unparsed_count
            self._record_unparsed_hashes(name, unparsed.hashes, unparsed.repeated_hashes)

    def merge(self, other: "RowCounts") -> None:
        self.read_count += other.read_count
        self.skipped_count += other.skipped_count
        self.skip_messages = (self.skip_messages + other.skip_messages)[:MAX_SKIP_MESSAGE_COUNT]
        self.unlabelled_count += other.unlabelled_count
        self.unparsed_counts.update(other.unparsed_counts)
        self.absent_character_classes |= other.absent_character_classes
        for name, hashes in other.unparsed_hashes.items():
            self._record_unparsed_hashes(name, hashes, other.repeated_hashes[name])

    def _record_unparsed_hashes(
        self, name: str, hashes: frozenset[int], repeated_hashes: frozenset[int]
    ) -> None:
        known_hashes = self.unparsed_hashes.get(name, frozenset())
        if len(known_hashes) <= MAX_KNOWN_UNPARSED_COUNT:
            known_repeated_hashes = self.repeated_hashes.get(name, frozenset())
            self.repeated_hashes[name] = (
                known_repeated_hashes | repeated_hashes | (known_hashes & hashes)
            )
            self.unparsed_hashes[name] = known_hashes | hashes

    def update_schema(self, schema: Schema) -> Schema:
        """Return `schema` updated with these counts, so scoring accepts all training values."""

        def update_column(column: Column) -> Column:
            name = column.name
            # A value that occurs in one row is only counted: its hash could identify that row.
            known_hashes = {*column.known_unparsed_hashes, *self.repeated_hashes.get(name, ())}
            singleton_count = column.singleton_unparsed_count
            singleton_count += len(self.unparsed_hashes.get(name, frozenset()) - known_hashes)
            is_listable = (
                len(known_hashes) + singleton_count <= MAX_KNOWN_UNPARSED_COUNT
                and not column.has_many_unparsed_values
            )
            return replace(
                column,
                unparsed_fraction=max(
                    column.unparsed_fraction,
                    round(self.unparsed_counts[name] / max(self.read_count, 1), 6),
                ),
                unparsed_count=column.unparsed_count + self.unparsed_counts[name],
                known_unparsed_hashes=tuple(sorted(known_hashes)) if is_listable else (),
                singleton_unparsed_count=singleton_count if is_listable else 0,
                character_classes=tuple(
                    character_class
                    for character_class in column.character_classes
                    if (name, character_class) not in self.absent_character_classes
                ),
            )

        preprocessing = replace(
            schema.preprocessing, sources=tuple(map(update_column, schema.preprocessing.sources))
        )
        return replace(
            schema, columns=tuple(map(update_column, schema.columns)), preprocessing=preprocessing
        )


def format_skipped_rows(skipped_count: int, messages: list[str]) -> list[str]:
    heading = f"Skipped {skipped_count:,} bad row{'s' * (skipped_count != 1)}:"
    return [heading, *(f"  {message}" for message in messages)] if skipped_count else []


class ColumnTypeChecker:
    """Raises DataError if a column's type has changed, which would silently drop a feature."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.columns = {
            column.name: column for column in (*schema.columns, *schema.preprocessing.sources)
        }
        self.unparsed_runs: dict[str, UnparsedValues] = {}  # over consecutive batches

    def check_batch(self, batch: TextBatch) -> None:
        check_decimal_mark(batch)
        if batch.is_first_batch:
            self._check_character_classes(batch)
        previous_runs, self.unparsed_runs = self.unparsed_runs, {}
        for name, unparsed in batch.unparsed_values.items():
            column = self.columns.get(name)
            if not column or unparsed.hashes.issubset(column.known_unparsed_hashes):
                continue
            if previous_run := previous_runs.get(name):
                unparsed = previous_run._replace(
                    unparsed_count=previous_run.unparsed_count + unparsed.unparsed_count,
                    non_missing_count=previous_run.non_missing_count + unparsed.non_missing_count,
                )
            self.unparsed_runs[name] = unparsed
            if _has_type_changed(column, unparsed, batch):
                actual = f"values like {quote(unparsed.example)}"
                raise _create_type_change_error(
                    unparsed.location, name, column.display_name, actual
                )

    def check_request(self, batch: TextBatch) -> None:
        """Check a complete request, in which a single unknown unparsed value is an error.

        Thread-safe, because no state is modified.
        """
        self._check_character_classes(batch)
        for name, unparsed in batch.unparsed_values.items():
            column = self.columns[name]
            if unparsed.hashes.issubset(column.known_unparsed_hashes):
                continue
            if column.unparsed_fraction and not (
                column.known_unparsed_hashes or column.singleton_unparsed_count
            ):
                continue  # training had many distinct unparsed values, or no value
            example = quote(unparsed.example) + " and other words" * (len(unparsed.hashes) > 1)
            raise DataError(
                f"{unparsed.location}: column {quote(name)} holds {column.kind}s, "
                f"but has {example}. Give null for a missing value."
            )

    def _check_character_classes(self, batch: TextBatch) -> None:
        if len(batch) < MIN_CELL_COUNT:
            return
        classes_by_column = {
            column.name: column.character_classes
            for column in self.schema.columns
            if column.character_classes
        }
        absent_classes = _find_absent_character_classes(
            batch, list(classes_by_column), self.schema.preprocessing.na
        )
        for (name, character_class), example in absent_classes.items():
            if character_class in classes_by_column[name] and not self._has_class_when_normalized(
                batch, name, character_class
            ):
                raise _create_type_change_error(
                    batch.format_location(0), name, character_class, f"none ({quote(example)})"
                )

    def _has_class_when_normalized(self, batch: TextBatch, name: str, character_class: str) -> bool:
        """Whether the first normalized values of the column `name` all match `character_class`.

        For example, a boolean column reads 1 as true, which has letters.
        """
        column = next(column for column in self.schema.columns if column.name == name)
        texts = column.read_distinct_texts(
            batch.take(slice(text.CHARACTER_CLASS_ROW_COUNT)), self.schema.preprocessing.na
        )[0]
        is_present = text.as_mask(pc.not_equal(texts, ""))
        is_match = text.match_regex(texts, text.CHARACTER_CLASS_PATTERNS[character_class])
        return bool(is_match[is_present].all())


def _find_absent_character_classes(
    batch: TextBatch, names: Sequence[str], na: Sequence[str]
) -> dict[tuple[str, str], str]:
    """Map each (column, character class) absent from `batch`'s first rows to an example value."""
    if (
        not names
        or len(batch := batch.take(slice(text.CHARACTER_CLASS_ROW_COUNT))) < MIN_CELL_COUNT
    ):
        return {}
    texts, codes = text.normalize_distinct(batch.stack_columns(batch.get_column_indices(names)))
    codes, absent_classes = codes.reshape(len(batch), len(names)), {}
    is_present = text.as_mask(pc.not_equal(replace_na_words_with_empty(texts, na), ""))[codes]
    for character_class, pattern in text.CHARACTER_CLASS_PATTERNS.items():
        is_absent = ~(text.match_regex(texts, pattern)[codes] & is_present).any(axis=0)
        for index in np.flatnonzero(is_absent & (is_present.sum(axis=0) >= MIN_CELL_COUNT)):
            if len(values := find_unique_sorted(codes[is_present[:, index], index])) > 1:
                absent_classes[names[int(index)], character_class] = texts[values[0]].as_py()
    return absent_classes


def _has_type_changed(column: Column, unparsed: UnparsedValues, batch: TextBatch) -> bool:
    unknown_count = len(unparsed.hashes.difference(column.known_unparsed_hashes))
    may_be_known = (
        column.has_many_unparsed_values or unknown_count <= column.singleton_unparsed_count
    )
    if may_be_known and unparsed.unparsed_count <= column.unparsed_count:
        return False  # they may be the same values as in training
    if column.unparsed_fraction > 0.01:
        return (
            unparsed.non_missing_count >= 200
            and unparsed.unparsed_count
            > unparsed.non_missing_count * (1 + column.unparsed_fraction) / 2
        )
    is_whole_file = batch.is_first_batch and batch.is_last_batch and not batch.skipped_lines
    if is_whole_file and unparsed.unparsed_count == unparsed.non_missing_count > 1:
        return True
    return (
        unparsed.non_missing_count >= MIN_CELL_COUNT
        and 2 * unparsed.unparsed_count > unparsed.non_missing_count
    )


def _create_type_change_error(location: str, name: str, expected: str, actual: str) -> DataError:
    return DataError(
        f"{location}: column {quote(name)} held {expected} in training, but has {actual} here.\n"
        "Write it as it was in training, or train again on data like this."
    )
