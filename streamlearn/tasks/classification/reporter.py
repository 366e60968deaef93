"""Summary and profile reporting for a classification label."""

from typing import Any

import numpy as np

from streamlearn.errors import format_list, quote
from streamlearn.runtime.arithmetic import Array
from streamlearn.tasks.classification.state import ClassificationState, is_all_numeric
from streamlearn.tasks.label_encoder import LabelMapping
from streamlearn.tasks.reporter import LabelReporter


class ClassificationReporter(LabelReporter):
    def __init__(self, state: ClassificationState) -> None:
        self.state = state

    def describe_label(self) -> str:
        name, classes = self.state.name, self.state.classes
        if self.state.is_binary:
            negative_class, positive_class = map(quote, classes)
            return f"Label {name}: {positive_class} is positive, {negative_class} is not."
        description = f"Label {name}: {len(classes):,} classes ({format_list(classes, 4)})."
        if is_all_numeric(classes):
            return f"{description} If it is a numeric target, pass --task regression."
        return description

    def summarize_labels(self, stratum_counts: Array, map_labels: LabelMapping) -> dict[str, Any]:
        classes, labels = self.state.classes, map_labels(np.arange(len(stratum_counts)))
        # Bin 0 takes the dropped values, whose label is -1.
        counts = np.bincount(labels + 1, weights=stratum_counts, minlength=len(classes) + 1)[1:]
        return {
            "classes": [
                {
                    "name": name,
                    "rows": int(row_count),
                    "share": float(row_count / max(counts.sum(), 1)),
                }
                for name, row_count in zip(classes, counts, strict=True)
            ]
        }
