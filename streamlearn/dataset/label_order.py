"""Detect rows that are sorted or grouped by label, which online learning cannot handle."""

import math

import numpy as np

from streamlearn.errors import DataError
from streamlearn.runtime.arithmetic import Array, pad_array

WINDOW_ROW_COUNT = 64  # the binary labels of one window pack into a uint64
MIN_WINDOW_COUNT, MIN_STREAM_WINDOW_COUNT = 10, 1000
# The stream threshold is higher: a detection on a pipe aborts the run, instead of shuffling.
SAMPLE_AUTOCORRELATION_THRESHOLD, STREAM_AUTOCORRELATION_THRESHOLD = 0.03, 0.1
# In a log in time order, a class's rate may drift this much. Longer runs bias the final model.
LOG_AUTOCORRELATION_THRESHOLD = 0.5
MIN_DRIFT_AUTOCORRELATION = 0.005
MIN_FINAL_RUN_LENGTH = 1000
MIN_FINAL_RUN_NATS = 50  # the negative log probability of the run among shuffled rows


class SortedInputError(DataError):
    """Label-sorted rows were detected after training in input order had started."""

    def __init__(self, row_count: int) -> None:
        super().__init__(
            f"by row {row_count:,} the rows prove to be sorted or grouped by label, which ruins "
            "learning in order.\nPass --shuffle always."
        )


class LabelOrder:
    """Streaming statistics of the rate of equal labels within windows of rows."""

    def __init__(self) -> None:
        self.class_counts = np.zeros(0, np.int64)  # over the complete windows
        self.equal_pair_count = 0  # ordered pairs of rows with the same window and label
        self.window_count = 0
        self.pending_labels = np.zeros(0, np.int32)  # of the incomplete last window
        self.last_label = self.last_run_length = 0
        self.allowed_autocorrelation = 0.0  # that drift in time explains; it raises each threshold

    @property
    def row_count(self) -> int:
        return self.window_count * WINDOW_ROW_COUNT + len(self.pending_labels)

    def add(self, labels: Array) -> None:
        """Add the next `labels`: class or stratum indices >= 0, shape (row_count,)."""
        if not len(labels):
            return
        run_length = len(labels) - 1 - (labels != labels[-1]).tobytes().rfind(True)
        if run_length == len(labels) and labels[-1] == self.last_label:
            run_length += self.last_run_length
        self.last_label, self.last_run_length = int(labels[-1]), run_length

        labels = np.concatenate([self.pending_labels, labels])
        window_count = len(labels) // WINDOW_ROW_COUNT
        row_count = window_count * WINDOW_ROW_COUNT
        labels, self.pending_labels = labels[:row_count], labels[row_count:]
        class_count = max(int(labels.max(initial=0)) + 1, len(self.class_counts))
        counts = _count_by_window(labels.reshape(window_count, WINDOW_ROW_COUNT), class_count)
        self._add_counts(counts.sum(axis=1), int(np.vdot(counts, counts)) - row_count, window_count)

    def merge(self, other: "LabelOrder", class_mapping: Array | None = None) -> None:
        """Add the windows of `other`, whose class `i` is class `class_mapping[i]` here."""
        counts = other.class_counts
        if class_mapping is not None and len(counts):
            counts = pad_array(counts, len(class_mapping))[: len(class_mapping)]
            counts = np.bincount(class_mapping, weights=counts).astype(np.int64)
        self._add_counts(counts, other.equal_pair_count, other.window_count)

    def _add_counts(self, class_counts: Array, equal_pair_count: int, window_count: int) -> None:
        totals = pad_array(self.class_counts, len(class_counts))
        self.class_counts = totals + pad_array(class_counts, len(totals))
        self.equal_pair_count += equal_pair_count
        self.window_count += window_count

    def compute_autocorrelation(self) -> float:
        """Return the rate of equal labels within windows, corrected for chance as in Cohen's kappa.

        It is 0 for shuffled rows however rare a class is, near 0 for a log in time order, and 1 for
        sorted rows.
        """
        if self.window_count < MIN_WINDOW_COUNT:
            return 0.0
        counts = self.class_counts.tolist()
        chance_rate = sum(count * count for count in counts) / sum(counts) ** 2
        if chance_rate == 1:
            return 1.0
        pair_count = self.window_count * WINDOW_ROW_COUNT * (WINDOW_ROW_COUNT - 1)
        return (self.equal_pair_count / pair_count - chance_rate) / (1 - chance_rate)

    def allow_drift(self, is_numeric: bool) -> None:
        """Assume chronological row order, which permits any label trend if `is_numeric`."""
        self.allowed_autocorrelation = math.inf if is_numeric else LOG_AUTOCORRELATION_THRESHOLD

    def has_drift(self) -> bool:
        return self.compute_autocorrelation() > MIN_DRIFT_AUTOCORRELATION

    def _is_correlated(self, threshold: float) -> bool:
        return self.compute_autocorrelation() > max(threshold, self.allowed_autocorrelation)

    def is_sample_sorted(self) -> bool:
        """Return whether the inference sample is label-sorted. Used before training starts."""
        return self._is_correlated(SAMPLE_AUTOCORRELATION_THRESHOLD)

    def is_prefix_sorted(self) -> bool:
        """Return whether the rows read so far from an unfinished stream are label-sorted."""
        return self.window_count > MIN_STREAM_WINDOW_COUNT and self._is_correlated(
            STREAM_AUTOCORRELATION_THRESHOLD
        )

    def is_input_sorted(self) -> bool:
        """Return whether a fully read stream is label-sorted or ends in an improbable label run."""
        if self.allowed_autocorrelation == math.inf:
            return False
        is_correlated = self._is_correlated(STREAM_AUTOCORRELATION_THRESHOLD)
        return is_correlated or self.has_improbable_final_run(self)

    def has_improbable_final_run(self, stream: "LabelOrder") -> bool:
        """Return whether `stream` ends in a run of one label that is improbable by `class_counts`.

        An online learner fits its last rows best, so such a run alone biases the model.
        """
        if stream.last_run_length < MIN_FINAL_RUN_LENGTH:
            return False
        label_rate = self.class_counts[stream.last_label] / self.class_counts.sum()
        return bool(-stream.last_run_length * math.log(label_rate) > MIN_FINAL_RUN_NATS)


def _count_by_window(windows: Array, class_count: int) -> Array:
    """Return the int64 class counts of each row of `windows`.

    The shape is (max(class_count, 2), window_count).
    """
    window_count = len(windows)
    if class_count <= 2:
        bitmaps = np.packbits(windows != 0).view(np.uint64)
        positive_counts = np.bitwise_count(bitmaps).astype(np.int64)
        return np.array([WINDOW_ROW_COUNT - positive_counts, positive_counts])
    flat_indices = windows * window_count + np.arange(window_count)[:, None]
    counts = np.bincount(flat_indices.ravel(), minlength=class_count * window_count)
    return counts.reshape(class_count, window_count)
