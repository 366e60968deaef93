"""The interface that converts the label column to the labels that learners train on."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

from streamlearn.io.text.batch import TextBatch
from streamlearn.options import TargetOptions
from streamlearn.runtime.arithmetic import Array

# Converts labels that were encoded before `finalize_encoding` to the final encoding.
LabelMapping = Callable[[Array], Array]


class LabelEncoder(ABC):
    """Fits its encoding to the labels that it encodes, until `finalize_encoding` is called.

    `labels` have shape (row_count,) and the loss's `label_dtype`.
    """

    may_drift: ClassVar[bool] = False  # labels are ordered, and can leave their initial range
    dropped_row_count = 0  # rows whose label `finalize_encoding` found to be invalid

    @property
    @abstractmethod
    def has_distinct_labels(self) -> bool:
        """Whether at least two different labels have been seen."""

    @property
    def has_negative_class(self) -> bool:
        """Whether label 0 is the negative class of a binary task."""
        return False

    @abstractmethod
    def parse(self, cells: TextBatch) -> Any:
        """Run the thread-safe first step of `encode`, and return its `parsed` argument."""

    @abstractmethod
    def encode(self, cells: TextBatch, scoring: bool = False, parsed: Any = None) -> Array:
        """Return the labels of `cells`. Call it on batches in input order.

        If `scoring` is true, the encoding is not updated.
        """

    @abstractmethod
    def is_labelled(self, labels: Array) -> Array:
        """Return a boolean mask that is false for unlabelled and skipped rows."""

    def is_known(self, labels: Array) -> Array:
        """Return a boolean mask of the `labels` that the model can predict."""
        return self.is_labelled(labels)

    @abstractmethod
    def assign_strata(self, labels: Array) -> Array:
        """Return each label's stratum index (its class or quartile), for order and leak checks."""

    @abstractmethod
    def finalize_encoding(
        self, options: TargetOptions, is_partial_sample: bool = False
    ) -> LabelMapping:
        """Stop fitting the encoding, and return the mapping for the labels encoded so far.

        With `is_partial_sample`, as on an unbounded stream, a class may not have occurred yet.
        """

    @abstractmethod
    def merge_state(self, other: Self) -> Array:
        """Merge `other`, a copy that encoded other rows.

        Return the stratum index in this encoder of each stratum of `other`.
        """

    def freeze_outputs(self) -> None:  # noqa: B027
        """Fix the output count, so that later labels that need more outputs are rejected."""

    def check_portable(self) -> None:  # noqa: B027
        """Raise DataError if another file of the same table could get a different encoding."""

    def encode_vw_labels(self, cells: TextBatch, labels: Array) -> Array:
        """Return the `labels` of `cells` in the output encoding of `convert`."""
        return labels
