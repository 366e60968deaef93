"""Privacy rules that limit which data values are saved in a shareable model file."""

import itertools
import math
import re

from streamlearn.runtime.arithmetic import Array

MIN_STORED_ROW_COUNT, MIN_STORED_ROW_FRACTION = 20, 0.01  # a rarer value may identify a person
LONG_NUMBER_THRESHOLD = 1e6  # a larger number may be a phone, card or account number
PERSONAL_DATA_PATTERN = r"""(?ix)
    \S\s?(@|%40|[\[(]at[\])])\s?\S | :// | www\.      # e-mail and web addresses
    | \d+(\.\d+){3} | (\b[\da-f]{1,4}::?){3} | ([\da-f]{2}-){5}   # network addresses
    | \d([-+./()\s]{0,3}\d){6}                        # seven digits, however they are grouped
    | \b\d+\w?,?\s.*\b(st|street|rd|road|ave?|avenue|lane|ln|drive|dr|way|blvd|court|ct|place)\b
    | \b\d+\w?,?\s(rue|via|calle|rua|boulevard)\b | \bbox\s\d
    | (stra(ss|ß)e|str\.|weg|platz|gasse|gata|gate|veien|vej|straat)\s\d
    | ^(via|calle|rua|avenida)\s.*\d
"""


def compute_min_stored_row_count(row_count: int) -> float:
    """Return the minimum frequency, out of `row_count` rows, of a value that may be saved."""
    return max(MIN_STORED_ROW_COUNT, MIN_STORED_ROW_FRACTION * row_count)


def matches_personal_data(text: str) -> bool:
    """Whether `text` matches a personal-data pattern (address, long number); never saved."""
    return bool(re.search(PERSONAL_DATA_PATTERN, text))


def _compute_long_tolerance(edge: float) -> float:
    """Return the rounding error that keeps at most 7 digits of `edge` and drops at least 2."""
    return max(abs(edge) / 1e6, 100)


def _is_narrow(edges: list[float]) -> bool:
    """Whether `_compute_long_tolerance` would merge most of `edges`, as for 1e7 ± 0.2."""
    close_count = sum(
        abs(high) >= LONG_NUMBER_THRESHOLD and high - low < 4 * _compute_long_tolerance(high)
        for low, high in itertools.pairwise(edges)
    )
    return 2 * close_count >= len(edges)


def round_edges(
    edges: list[float], counts: Array, row_count: int, is_time: bool, is_integral: bool
) -> list[float]:
    """Return ascending bin `edges`, rounded to a tolerance derived from the adjacent gaps.

    The first edge is rounded down and the last up. `counts` is the number of rows, out of
    `row_count`, with each edge's value. A frequent edge with few significant digits is not personal
    data, so it is not rounded.
    """
    gaps = [math.inf, *(high - low for low, high in itertools.pairwise(edges)), math.inf]
    is_narrow = not is_integral and _is_narrow(edges)  # integers may be account numbers
    rounded_edges = list(edges)
    common_flags = (counts >= compute_min_stored_row_count(row_count)).tolist()
    for index, (edge, is_common) in enumerate(zip(edges, common_flags, strict=True)):
        is_long = abs(edge) >= LONG_NUMBER_THRESHOLD and not is_time
        if is_common and not is_long and (is_time or float(f"{edge:.6g}") == edge):
            continue
        tolerance = min(gaps[index], gaps[index + 1]) / 4 if len(edges) > 1 else abs(edge) / 10
        if is_long and not is_narrow:
            tolerance = max(tolerance, _compute_long_tolerance(edge))
        decimal_places = -math.floor(math.log10(max(tolerance, 1e-300)))
        rounded_edge, unit = round(edge, decimal_places), 10.0**-decimal_places
        is_last = index == len(edges) - 1 and index > 0
        reveals_value = is_long and rounded_edge == edge
        if is_last and (rounded_edge < edge or reveals_value):
            rounded_edge += unit
        elif not is_last and (((index == 0 or is_common) and rounded_edge > edge) or reveals_value):
            rounded_edge -= unit
        rounded_edges[index] = round(rounded_edge, decimal_places)
    return rounded_edges
