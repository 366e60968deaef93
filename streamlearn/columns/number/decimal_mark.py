"""Detect the decimal mark of an input, and check it against later batches."""

import numpy as np
import pyarrow.compute as pc

from streamlearn.columns.number import currency
from streamlearn.columns.number.syntax import parse_with_each_mark
from streamlearn.columns.text.text import match_regex, normalize_distinct
from streamlearn.errors import DataError, quote
from streamlearn.io.text.batch import TextBatch, get_string_bytes
from streamlearn.runtime.arithmetic import Array

DEFAULT_MARK_BY_DELIMITER = {";": ",", ",": "."}  # for `1,234` without other evidence
HAS_MARK_PATTERN = r"^[^a-zA-Z]*\d[.,]\d+[^a-zA-Z.,]*$"
MARK_NAMES = {".": "point", ",": "comma"}
MARK_SAMPLE_CELL_COUNT = 20_000


def resolve_decimal_mark(batch: TextBatch) -> str:
    """Return the mark detected in the input's first batch, or else the model's, or else "".

    Independent rows, such as those of a request, always use the model's mark. The result is fixed
    by the first batch, so all threads get the same one.
    """
    state = batch.input.detection_state
    if "mark is confirmed" not in state:
        model_mark = state.get("usual mark", "")
        # Skip detection, for latency, if a single row lacks the other mark.
        matches_model_mark = (
            len(batch) == 1 and (b"." if model_mark == "," else b",") not in batch.data.tobytes()
        )
        detected_mark = (
            ""
            if matches_model_mark or state.get("independent rows")
            else _detect_decimal_mark(batch)
        )
        state["mark is confirmed"] = bool(detected_mark)
        if detected_mark or model_mark:
            batch.input.detected_formats["decimal"] = detected_mark or model_mark
    return batch.input.detected_formats.get("decimal", "")


def _detect_decimal_mark(batch: TextBatch) -> str:
    column_indices = np.flatnonzero([name not in batch.decimal_marks for name in batch.names])
    sample_row_count = MARK_SAMPLE_CELL_COUNT // len(batch.names) + 1
    texts = batch.take(slice(sample_row_count)).stack_strings(column_indices)
    if not len(texts := texts.filter(match_regex(texts, HAS_MARK_PATTERN))):
        return ""
    is_invalid_with_point, is_invalid_with_comma = np.isnan(
        parse_with_each_mark(currency.strip_currency_and_unit(normalize_distinct(texts)[0]))
    )
    point_count = (is_invalid_with_comma & ~is_invalid_with_point).sum()
    comma_count = (is_invalid_with_point & ~is_invalid_with_comma).sum()
    return "," if comma_count > point_count else "." if point_count else ""


def record_mark_evidence(batch: TextBatch, column_indices: Array, mark: str) -> None:
    """Record example cells in `batch.decimal_mark_evidence`.

    For each decimal mark, these are the first cell that is valid only with that mark, and the first
    ambiguous cell that was parsed with it.
    """
    column_indices = column_indices[
        [batch.names[index] not in batch.decimal_marks for index in column_indices]
    ]
    text_bytes = get_string_bytes(texts := batch.stack_strings(column_indices)).tobytes()
    if b"." not in text_bytes and b"," not in text_bytes:
        return
    texts, codes = normalize_distinct(texts)
    point_values, comma_values = parse_with_each_mark(
        pc.if_else(match_regex(texts, HAS_MARK_PATTERN), texts, "")
    )
    is_ambiguous = np.abs(point_values - comma_values) > 0
    assumes_comma = np.full(len(texts), mark == ",")
    if not mark and DEFAULT_MARK_BY_DELIMITER.get(batch.input.delimiter) == ",":
        assumes_comma = match_regex(texts, ",")
    masks = {
        ("proves", "."): np.isnan(comma_values) & ~np.isnan(point_values),
        ("proves", ","): np.isnan(point_values) & ~np.isnan(comma_values),
        ("assumes", "."): is_ambiguous & ~assumes_comma,
        ("assumes", ","): is_ambiguous & assumes_comma,
    }
    for key, mask in masks.items():
        if mask.any() and key not in batch.decimal_mark_evidence:
            index = mask[codes].argmax()
            example = (
                int(batch.line_numbers[index // len(column_indices)]),
                texts[codes[index]].as_py(),
            )
            batch.decimal_mark_evidence = batch.decimal_mark_evidence | {key: example}


def check_decimal_mark(batch: TextBatch) -> None:
    """Raise DataError if `batch` contradicts an assumed decimal mark. Call in batch order."""
    if not batch.decimal_mark_evidence or batch.input.detection_state["mark is confirmed"]:
        return
    evidence = batch.input.detection_state["evidence"] = (
        batch.decimal_mark_evidence | batch.input.detection_state.get("evidence", {})
    )
    assumed_marks = {mark for relation, mark in evidence if relation == "assumes"}
    proven_marks = {mark for relation, mark in evidence if relation == "proves"}
    for assumed_mark, proven_mark in (".,", ",."):
        if assumed_mark in assumed_marks and proven_marks == {proven_mark}:
            ambiguous_line, ambiguous_text = evidence["assumes", assumed_mark]
            proof_line, proof_text = evidence["proves", proven_mark]
            source, advice = "the first rows", ", or move that row to the top"
            if batch.input.detection_state.get("independent rows"):
                source = "the training rows"
                advice = f", and with decimal {MARK_NAMES[assumed_mark]}s"
            unit = batch.input.location_unit
            raise DataError(
                f"{batch.input.name}, {unit} {proof_line}: {quote(proof_text)} has a "
                f"decimal {MARK_NAMES[proven_mark]}, but {source} did not show that, and "
                f"{quote(ambiguous_text)} in {unit} {ambiguous_line} was read as if the file had "
                f"decimal {MARK_NAMES[assumed_mark]}s.\n"
                f"Save the numbers without thousands separators{advice}."
            )
    if (
        proven_marks == {batch.input.detected_formats.get("decimal", ".")}
        and assumed_marks <= proven_marks
    ):
        batch.input.detection_state["mark is confirmed"] = True
