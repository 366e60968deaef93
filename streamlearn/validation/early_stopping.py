"""Choose the number of epochs from their validation losses."""

from collections.abc import Sequence
from dataclasses import dataclass, field

EARLY_STOPPING_TOLERANCE = 3e-4  # the fraction of the best loss by which an epoch must improve it


def find_best_epoch_count(losses: Sequence[float]) -> int:
    """Return the best epoch count. `losses[i]` is the validation loss after epoch `i`."""
    best_epoch = 0
    for epoch, loss in enumerate(losses):
        if loss < losses[best_epoch] * (1 - EARLY_STOPPING_TOLERANCE):
            best_epoch = epoch
    return best_epoch + 1


@dataclass
class EarlyStopping:
    """Stops after `max_epoch_count` epochs, or `early_stopping_rounds` without an improvement."""

    max_epoch_count: int
    early_stopping_rounds: int
    losses: list[float] = field(default_factory=list)

    @property
    def epochs_since_best(self) -> int:
        return len(self.losses) - find_best_epoch_count(self.losses)

    def should_stop(self) -> bool:
        is_exhausted = len(self.losses) >= self.max_epoch_count
        return is_exhausted or self.epochs_since_best >= self.early_stopping_rounds
