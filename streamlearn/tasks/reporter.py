"""The interface that describes the label in summaries and profiles."""

from abc import ABC, abstractmethod
from typing import Any

from streamlearn.runtime.arithmetic import Array
from streamlearn.tasks.label_encoder import LabelMapping


class LabelReporter(ABC):
    """Describes the label. Requires a prior call to `LabelEncoder.finalize_encoding`."""

    @abstractmethod
    def describe_label(self) -> str:
        """Return the label's line in a model summary."""

    @abstractmethod
    def summarize_labels(self, stratum_counts: Array, map_labels: LabelMapping) -> dict[str, Any]:
        """Return the label's entries in `profile --json`.

        Args:
            stratum_counts: The row count of each stratum, in the encoding before finalization.
            map_labels: The result of `finalize_encoding`.
        """
