"""A learner's hyperparameters, with every default resolved."""

import math
from dataclasses import dataclass
from typing import Annotated

from streamlearn.file_key import FileKey
from streamlearn.tasks.loss import Loss

REFERENCE_FEATURE_COUNT = 23  # features per row at which the default learning rates were tuned


@dataclass(frozen=True)
class Hyperparameters:
    """Resolved hyperparameters. The field names are public keys of the summary's `settings`."""

    engine: Annotated[str, FileKey("engine")]
    model: Annotated[str, FileKey("model")]
    optimizer: Annotated[str | None, FileKey("optimizer")]  # None: Vowpal Wabbit's own
    learning_rate: Annotated[float | None, FileKey("learning_rate")]
    l1: Annotated[float, FileKey("l1")]
    l2: Annotated[float, FileKey("l2")]
    bits: Annotated[int, FileKey("bits")]
    linear_bits: Annotated[int, FileKey("linear_bits")]  # of the linear member of an ensemble
    hidden: Annotated[int, FileKey("hidden")]
    seed: Annotated[int, FileKey("seed")]
    features_per_row: Annotated[float, FileKey("features_per_row")]
    # The members' names, if the ensemble selects them.
    members: Annotated[tuple[str, ...], FileKey("members")] = ()
    # "time" or "group", and perhaps "random", if the file has a model for each.
    scenarios: Annotated[tuple[str, ...], FileKey("scenarios")] = ()
    vw_args: Annotated[str | None, FileKey("vw_args")] = None
    half_life: Annotated[int | None, FileKey("half_life")] = None

    def validate(self) -> None:
        """Raise ValueError if a value that was read from a model file is out of range."""
        ranges = {
            "seed": (0, 2**32 - 1),
            "features_per_row": (1, math.inf),
            "bits": (1, 32),
            "linear_bits": (1, self.bits),
            "hidden": (1, 4096),
        }
        for name, (minimum, maximum) in ranges.items():
            if not minimum <= (value := getattr(self, name)) <= maximum:
                raise ValueError(f"{name} is {value}; expected {minimum} to {maximum}")


def get_default_learning_rate(optimizer: str, features_per_row: float, loss: Loss) -> float:
    reference_rate = 0.06 if optimizer == "sgd" else loss.learning_rate
    learning_rate = rescale_learning_rate(
        reference_rate, REFERENCE_FEATURE_COUNT, max(features_per_row, 4)
    )
    return float(f"{learning_rate:.3g}")


def rescale_learning_rate(
    learning_rate: float, feature_count: float, new_feature_count: float
) -> float:
    """Rescale `learning_rate` from `feature_count` to `new_feature_count` features per row.

    A row's features sum to one score, so more features require a lower rate.
    """
    return learning_rate * (feature_count / new_feature_count) ** 0.75


def get_default_linear_bits(loss: Loss) -> int:
    if loss.output_count == 1:
        return 22
    return 23 if loss.output_count <= 128 else 25
