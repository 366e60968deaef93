"""Summary and profile reporting for a regression label."""

from typing import Any

from streamlearn.runtime.arithmetic import Array
from streamlearn.tasks.label_encoder import LabelMapping
from streamlearn.tasks.regression.label_encoder import RegressionLabelEncoder
from streamlearn.tasks.regression.state import RegressionState
from streamlearn.tasks.reporter import LabelReporter


class RegressionReporter(LabelReporter):
    def __init__(self, state: RegressionState, label_encoder: RegressionLabelEncoder) -> None:
        self.state = state
        self.label_encoder = label_encoder

    def describe_label(self) -> str:
        state = self.state
        estimand = f"{state.loss.estimand} {', '.join(map(str, state.quantiles))}".strip()
        return f"Label {state.name}: a numeric target. The model predicts {estimand}."

    def summarize_labels(self, stratum_counts: Array, map_labels: LabelMapping) -> dict[str, Any]:
        return {"label_values": self.label_encoder.label_statistics}
