"""For each loss, Vowpal Wabbit's flags, its label syntax and its prediction syntax."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.errors import quote
from streamlearn.runtime.arithmetic import Array
from streamlearn.tasks.loss import Loss
from streamlearn.tasks.regression.losses import QuantileLoss


@dataclass
class LabelFormat(ABC):
    loss: Loss

    @property
    def stored_flags(self) -> list[str]:
        """The flags that a saved model stores."""
        return []

    @property
    @abstractmethod
    def required_flags(self) -> list[str]:
        """The flags that every process needs, to train or to predict."""

    @property
    def suggested_flags(self) -> list[str]:
        """The flags of the command that `convert` prints."""
        return [*self.required_flags, *self.stored_flags]

    def describe_labels(self, classes: list[str]) -> list[str]:
        """Return user-facing sentences that describe the encoding of `classes`."""
        return []

    def split_loss(self) -> Sequence[Loss]:
        """Return one loss for each Vowpal Wabbit model that `loss` needs."""
        return [self.loss]

    def clip_labels(self, labels: Array) -> Array:
        """Return the next `labels` of a stream, with outliers clipped."""
        return labels

    @abstractmethod
    def format_labels(self, labels: Array) -> pa.Array:
        """Return each line's prefix: the label and a space, or "" for a missing label."""

    @abstractmethod
    def parse_predictions(self, values: Array) -> Array:
        """Convert the printed `values`, (row_count, n). Raise ValueError if n is unexpected."""


class BinaryFormat(LabelFormat):
    def describe_labels(self, classes: list[str]) -> list[str]:
        return [f"Label {quote(classes[1])} is 1, and {quote(classes[0])} is -1."]

    @property
    def required_flags(self) -> list[str]:
        return ["--loss_function", "logistic"]

    @property
    def suggested_flags(self) -> list[str]:
        return [*self.required_flags, "--link", "logistic"]

    def format_labels(self, labels: Array) -> pa.Array:
        return pa.array(["", "-1 ", "1 "]).take(labels + 1)

    def parse_predictions(self, values: Array) -> Array:
        # The printed scores have more significant digits than the printed probabilities.
        return self.loss.compute_predictions(values.reshape(len(values), 1))


class OneAgainstAllFormat(LabelFormat):
    @property
    def stored_flags(self) -> list[str]:
        return ["--oaa", str(self.loss.output_count), "--indexing", "1"]

    @property
    def required_flags(self) -> list[str]:
        return ["--loss_function", "logistic", "--probabilities"]

    @property
    def suggested_flags(self) -> list[str]:
        return [
            "--loss_function",
            "logistic",
            "--oaa",
            str(self.loss.output_count),
            "--probabilities",
        ]

    def format_labels(self, labels: Array) -> pa.Array:
        prefixes = ["", *(f"{index + 1} " for index in range(self.loss.output_count))]
        return pa.array(prefixes).take(labels + 1)

    def parse_predictions(self, values: Array) -> Array:
        pairs = values.reshape(len(values), self.loss.output_count, 2)
        return np.take_along_axis(pairs[:, :, 1], pairs[:, :, 0].argsort(axis=1), axis=1)


class RegressionFormat(LabelFormat):
    """The format of the squared, Poisson and quantile losses, whose vw names equal `Loss.name`."""

    _last_two_labels = np.zeros(2, np.float32)

    @property
    def required_flags(self) -> list[str]:
        return ["--loss_function", self.loss.name]

    def clip_labels(self, labels: Array) -> Array:
        """Clip each label to a range around the running median of three, which tracks drift."""
        extended_labels = np.concatenate([self._last_two_labels, labels])
        max_deviation = self.loss.parameters[0]
        self._last_two_labels = extended_labels[-2:]
        older_labels, newer_labels = extended_labels[:-2], extended_labels[1:-1]
        median = labels.clip(
            np.minimum(older_labels, newer_labels), np.maximum(older_labels, newer_labels)
        )
        return labels.clip(median - max_deviation, median + max_deviation)

    def format_labels(self, labels: Array) -> pa.Array:
        texts = pa.array(labels, mask=np.isnan(labels)).cast(pa.string())
        return pc.binary_join_element_wise(texts, "", " ").fill_null("")

    def parse_predictions(self, values: Array) -> Array:
        return self.loss.compute_predictions(values.reshape(len(values), 1))


class PoissonFormat(RegressionFormat):
    @property
    def suggested_flags(self) -> list[str]:
        return [*self.required_flags, "--link", "poisson"]


class QuantileFormat(RegressionFormat):
    loss: QuantileLoss

    @property
    def required_flags(self) -> list[str]:
        return [*super().required_flags, "--quantile_tau", str(self.loss.quantiles[0])]

    def split_loss(self) -> Sequence[Loss]:
        return self.loss.split_outputs()

    def clip_labels(self, labels: Array) -> Array:
        return self.loss.compute_scores(super().clip_labels(labels))


LABEL_FORMATS: dict[str, type[LabelFormat]] = {
    "logistic": BinaryFormat,
    "softmax": OneAgainstAllFormat,
    "squared": RegressionFormat,
    "poisson": PoissonFormat,
    "quantile": QuantileFormat,
}


def create_label_format(loss: Loss) -> LabelFormat:
    return LABEL_FORMATS[loss.name](loss)
