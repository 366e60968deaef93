"""Encode class names as int32 class indices."""

import re
import shlex
from typing import Self

import numpy as np

from streamlearn.errors import DataError, format_list, quote
from streamlearn.io.csv.summary_rows import NA_WORDS
from streamlearn.io.text.batch import DictionaryEncoding, TextBatch
from streamlearn.options import TargetOptions
from streamlearn.parsers import MAX_CLASSES
from streamlearn.runtime.arithmetic import Array
from streamlearn.tasks.classification.state import (
    BINARY_CLASS_PAIRS,
    BOOLEAN_CLASS_PAIRS,
    COLLECTING,
    FIXED,
    GROWING,
    NUMBER_PATTERN,
    ONE_VS_REST,
    ClassificationState,
    get_class_key,
    normalize_class_name,
    sort_classes,
)
from streamlearn.tasks.label_encoder import LabelEncoder, LabelMapping
from streamlearn.tasks.task_inference import (
    LOW_CARDINALITY,
    NULL_MARKERS,
    NumericTargetError,
    is_numeric_distribution,
)

NO_LABEL = -1
UNSEEN_CLASS = MAX_CLASSES  # when scoring, a class that a multiclass model was not trained on
BINARY_INDEX_BY_KEY = {"0": 0, "false": 0, "no": 0, "1": 1, "true": 1, "yes": 1}
ZERO_PADDED_PATTERN = re.compile(r"0\d")


class ClassificationLabelEncoder(LabelEncoder):
    def __init__(self, state: ClassificationState) -> None:
        self.state = state
        # For each class that this encoder added: its row count while collecting, and its first row.
        self._class_counts: list[int] = []
        self._first_locations: list[str] = []

    @property
    def has_distinct_labels(self) -> bool:
        return len(self.state.classes) > 1

    @property
    def has_negative_class(self) -> bool:
        return self.state.is_binary

    def parse(self, cells: TextBatch) -> DictionaryEncoding:
        return cells.dictionary_encode(self.state.name)

    def encode(
        self, cells: TextBatch, scoring: bool = False, parsed: DictionaryEncoding | None = None
    ) -> Array:
        state = self.state
        texts, codes = parsed or self.parse(cells)
        index_by_key = _index_classes(state.classes)
        # A data frame may have true where the training file had 1.
        if scoring and tuple(index_by_key) in BINARY_CLASS_PAIRS:
            index_by_key = BINARY_INDEX_BY_KEY | index_by_key
        keys = [get_class_key(text) for text in texts]
        label_by_code = np.array([index_by_key.get(key, NO_LABEL) for key in keys], np.int32)
        if NO_LABEL in label_by_code:
            missing_keys, invalid_codes = self._get_missing_keys(keys, index_by_key), []
            for row_index, code in _find_first_occurrences(cells, codes):
                if (key := keys[code]) in missing_keys:
                    continue
                if key in index_by_key or state.mode == ONE_VS_REST:
                    label_by_code[code] = index_by_key.get(key, 0)
                elif scoring and state.is_multiclass:
                    label_by_code[code] = UNSEEN_CLASS
                elif state.mode == FIXED:
                    invalid_codes.append(code)
                else:
                    index_by_key[key] = self._add_class(
                        texts[code], cells.format_location(row_index)
                    )
                    label_by_code[code] = index_by_key[key]
            self._reject_rows(cells, np.flatnonzero(np.isin(codes, invalid_codes)), texts, codes)
        labels = label_by_code.take(codes)
        if cells.skipped_lines:
            labels[~cells.get_valid_row_mask()] = NO_LABEL
        if state.mode == COLLECTING:
            counts = np.bincount(labels[labels >= 0], minlength=len(state.classes))
            self._class_counts = (counts + self._class_counts).tolist()
        return labels

    def is_labelled(self, labels: Array) -> Array:
        return labels > NO_LABEL

    def is_known(self, labels: Array) -> Array:
        return (labels > NO_LABEL) & (labels < len(self.state.classes))

    def assign_strata(self, labels: Array) -> Array:
        return labels

    def merge_state(self, other: Self) -> Array:
        index_by_key, other_classes = _index_classes(self.state.classes), other.state.classes
        for other_index, name in enumerate(other_classes):
            if (key := get_class_key(name)) not in index_by_key:
                # Indexed from the end, since only the added classes have a location.
                location = other._first_locations[other_index - len(other_classes)]
                index_by_key[key] = self._add_class(name, location)
            if self.state.mode == COLLECTING:
                self._class_counts[index_by_key[key]] += other._class_counts[other_index]
        return np.array([index_by_key[get_class_key(name)] for name in other_classes], np.int64)

    def finalize_encoding(
        self, options: TargetOptions, is_partial_sample: bool = False
    ) -> LabelMapping:
        state = self.state
        if state.mode != COLLECTING:
            return lambda labels: labels
        collected_classes = list(state.classes)
        classes = self._select_valid_classes(options)
        if len(classes) == 1 and is_partial_sample:
            classes = _complete_binary_pair(classes[0], options.positive)
        if len(classes) < 2:
            cause = f"is {quote(classes[0])} in every row" if classes else "is empty in every row"
            raise DataError(
                f"the label {quote(state.name)} {cause}, but it needs two values or more.\n"
                "Check --label, or name the classes with --classes."
            )
        self._check_not_numeric_target()
        state.classes = sort_classes(classes, options.positive)
        state.mode = GROWING if state.is_multiclass else FIXED
        if state.is_multiclass and options.positive is not None:
            positive_class = state.classes[-1]
            state.classes, state.mode = [f"not {positive_class}", positive_class], ONE_VS_REST
        index_by_key = _index_classes(state.classes)
        default_label = 0 if state.mode == ONE_VS_REST else NO_LABEL
        new_labels = [
            index_by_key.get(get_class_key(name), default_label) for name in collected_classes
        ]
        self.dropped_row_count = sum(
            class_count
            for class_count, label in zip(self._class_counts, new_labels, strict=False)
            if label == NO_LABEL
        )
        return np.array([*new_labels, NO_LABEL], np.int32).take  # index -1 maps NO_LABEL to itself

    def freeze_outputs(self) -> None:
        if self.state.mode == GROWING:
            self.state.mode = FIXED

    def check_portable(self) -> None:
        if self.state.mode != GROWING:
            return
        classes = self.state.classes
        is_range = classes[0].isdigit() and classes == [
            str(int(classes[0]) + offset) for offset in range(len(classes))
        ]
        flag_value = f"{classes[0]}..{classes[-1]}" if is_range else ",".join(classes)
        raise DataError(
            f"the label {quote(self.state.name)} has {len(classes)} classes, which every "
            f"file must number alike.\nPass --classes {shlex.quote(flag_value)}"
        )

    def _get_missing_keys(self, keys: list[str], index_by_key: dict[str, int]) -> set[str]:
        """Return the class keys that denote a missing label.

        "NA" is included if all classes are numeric or boolean.
        """
        missing_keys = {*NULL_MARKERS, *map(get_class_key, self.state.na)}
        class_keys = {*keys, *index_by_key} if self.state.mode == COLLECTING else set(index_by_key)
        if all(
            NUMBER_PATTERN.fullmatch(key) or any(key in pair for pair in BOOLEAN_CLASS_PAIRS)
            for key in class_keys - missing_keys - set(NA_WORDS)
        ):
            missing_keys.update(NA_WORDS)
        return missing_keys - index_by_key.keys()

    def _add_class(self, text: str, location: str) -> int:
        """Append the class `text`, first seen at `location`, and return its index."""
        classes = self.state.classes
        classes.append(normalize_class_name(text))
        self._class_counts.append(0)
        self._first_locations.append(location)
        if len(classes) > MAX_CLASSES:
            self._check_not_numeric_target()
            raise DataError(
                f"{location}: the label {quote(self.state.name)} has more than the limit of "
                f"{MAX_CLASSES:,} classes.\n"
                "Group the rare ones with --derive, or for a numeric target pass --task regression."
            )
        return len(classes) - 1

    def _check_not_numeric_target(self) -> None:
        """Raise NumericTargetError if the inferred classes are a regression target.

        Task inference is repeated because the sample of a sorted input may have had too few values.
        """
        classes = self.state.classes
        count_by_value = {
            float(name): class_count
            for name, class_count in zip(classes, self._class_counts, strict=False)
            if NUMBER_PATTERN.fullmatch(name) and not ZERO_PADDED_PATTERN.match(name)
        }
        is_mostly_numeric = len(count_by_value) > max(LOW_CARDINALITY, len(classes) / 2)
        if self.state.is_inferred and (is_mostly_numeric or len(count_by_value) == len(classes)):
            values = sorted(count_by_value)
            counts = [count_by_value[value] or 1 for value in values]
            if is_numeric_distribution(np.array(values), np.array(counts)):
                raise NumericTargetError(
                    f"the label {quote(self.state.name)} is a numeric target "
                    f"({format_list(classes, 3)}).\n"
                    "Pass --task regression, or else --task classification."
                )

    def _select_valid_classes(self, options: TargetOptions) -> list[str]:
        """Return the classes, or just the two dominant ones if the others are data errors.

        Raises:
            DataError: If there are such errors, and `options` do not skip bad rows.
        """
        classes = self.state.classes
        if len(classes) < 3:
            return classes
        keys = list(map(get_class_key, classes))
        ranking = sorted(range(len(classes)), key=lambda index: -self._class_counts[index])
        pair = next((pair for pair in BINARY_CLASS_PAIRS if set(pair) <= set(keys)), None)
        if pair and keys[ranking[0]] in pair:
            ranking.sort(key=lambda index: keys[index] not in pair)
        extra_indices = sorted(ranking[2:])
        counts = [self._class_counts[index] for index in ranking]
        is_rare = max(counts[2:]) <= 2 and 5 * sum(counts[2:]) <= counts[1]
        if pair and not any(classes[index].isdigit() for index in extra_indices):
            is_rare |= sum(counts[2:]) <= max(sum(counts) / 200, len(extra_indices) == 1)
        if not is_rare:
            return classes
        dominant_classes = sort_classes([classes[index] for index in ranking[:2]], positive=None)
        if not getattr(options, "skip_bad_rows", False):
            index = extra_indices[0]
            cause, hint = self._format_invalid_label(classes[index], dominant_classes)
            location = self._first_locations[index]
            raise DataError(f"{location}: {cause}.\n{hint}, or pass --skip-bad-rows.")
        return dominant_classes

    def _format_invalid_label(self, text: str, classes: list[str]) -> tuple[str, str]:
        """Return the error message and hint for a label `text` that is not in `classes`."""
        expected = " or ".join(map(quote, classes)) if len(classes) == 2 else format_list(classes)
        flag_value = ",".join([*classes, text.strip()]) if len(classes) == 2 else "..."
        return (
            f"label {quote(self.state.name)} is {quote(text)}, but its classes are {expected}",
            f"Correct the row, train with --classes {quote(flag_value)}",
        )

    def _reject_rows(
        self, cells: TextBatch, row_indices: Array, texts: list[str], codes: Array
    ) -> None:
        def format_error(row_index: int) -> tuple[str, str]:
            return self._format_invalid_label(texts[codes[row_index]], self.state.classes)

        if len(row_indices):
            _, hint = format_error(row_indices[0])
            cells.reject_rows(row_indices, lambda row_index: format_error(row_index)[0], hint)


def _index_classes(classes: list[str]) -> dict[str, int]:
    return {get_class_key(name): index for index, name in enumerate(classes)}


def _find_first_occurrences(cells: TextBatch, codes: Array) -> list[tuple[int, int]]:
    """Return (row index, code) for each code's first row that is not skipped, in row order."""
    valid_rows = cells.get_valid_row_mask() if cells.skipped_lines else slice(None)
    distinct_codes, first_indices = np.unique(codes[valid_rows], return_index=True)
    row_indices = np.arange(len(cells))[valid_rows][first_indices]
    return sorted(zip(row_indices, distinct_codes, strict=True))


def _complete_binary_pair(name: str, positive_class: str | None) -> list[str]:
    """Return `name`, the only observed class, and the other binary class if it can be inferred."""
    key = get_class_key(name)
    for pair in BINARY_CLASS_PAIRS:
        if key in pair:
            return list(pair)
    if positive_class and get_class_key(positive_class) != key:
        return [name, normalize_class_name(positive_class)]
    return [name]
