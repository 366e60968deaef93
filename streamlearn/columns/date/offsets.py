"""Parse UTC offsets, and compute the shifts from UTC to local time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.columns.text.text import as_mask, match_regex
from streamlearn.runtime.arithmetic import Array

_OFFSET_PATTERN = r"(?:(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?|z|utc|gmt)$"
_HAS_TIME_PATTERN = r"(?i):\d\d|\d ?[ap]m|\dt\d"  # the `-05` of 2024-01-05 is not an offset
DAYLIGHT_SAVING_SECONDS = 3600


def parse_offsets(texts: pa.Array, date_format: str | None = None) -> Array:
    """Return the UTC offset suffix of each of the trimmed `texts` in seconds, or NaN if absent."""
    if date_format and not date_format.endswith("%z"):
        return np.full(len(texts), np.nan)
    suffixes = pc.ascii_lower(pc.utf8_slice_codeunits(texts, -len("+00:00"))).dictionary_encode()
    fields = pc.extract_regex(suffixes.dictionary, _OFFSET_PATTERN)
    hours, minutes = (
        pc.utf8_lpad(fields.field(name).fill_null(""), 1, "0").cast(pa.int64()).to_numpy()
        for name in ("hours", "minutes")
    )
    signs = np.where(as_mask(pc.equal(fields.field("sign").fill_null(""), "-")), -1, 1)
    seconds = np.where(as_mask(fields.is_valid()), signs * (hours * 60 + minutes) * 60, np.nan)
    seconds = seconds[suffixes.indices.to_numpy()]
    if date_format or np.isnan(seconds).all():
        return seconds
    return np.where(match_regex(texts, _HAS_TIME_PATTERN), seconds, np.nan)


def infer_default_offset(offsets: Array, counts: Array) -> int | None:
    """Return the offset for values in UTC, or None if no value has an offset other than 0.

    If `offsets` are those of one time zone, it is their mode, so that an export of the same
    rows in UTC keeps its hours. Otherwise it is 0.
    """
    has_offset = ~np.isnan(offsets)
    distinct_offsets, indices = np.unique(offsets[has_offset], return_inverse=True)
    if not distinct_offsets.any():
        return None
    if 0 in distinct_offsets or np.ptp(distinct_offsets) > DAYLIGHT_SAVING_SECONDS:
        return 0
    return int(distinct_offsets[np.bincount(indices, counts[has_offset]).argmax()])


def compute_local_shifts(offsets: Array, default_offset: int | None) -> Array:
    """Return the UTC-to-local shifts in seconds, using `default_offset` where `offsets` is 0."""
    return np.nan_to_num(np.where(offsets == 0, default_offset or 0, offsets))
