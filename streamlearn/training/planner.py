"""The training plan: row order, epoch count and validation method.

Every function here is pure, which allows table-driven tests.
"""

from collections.abc import Set
from dataclasses import dataclass, replace
from enum import Enum
from typing import Literal, NamedTuple

from streamlearn.learners.base import TrainingSchedule
from streamlearn.options import FitOptions
from streamlearn.schema.schema import Schema
from streamlearn.validation.holdout import HoldoutSpec
from streamlearn.validation.splitters import MIN_CROSS_VALIDATION_ROW_COUNT

MAX_EPOCH_COUNT = 40
TINY_DATASET_EPOCH_COUNT = 10  # for too few rows to cross-validate
TUNING_BLOCK_COUNT = 200  # of consecutive rows, from which `tune` samples its holdout


class RetryReason(Enum):
    """The cause of a retry, detected during an attempt. Each causes at most one retry."""

    NEEDS_SHUFFLING = "the rows need shuffling"
    NEEDS_MORE_EPOCHS = "the loss is still falling"
    NUMERIC_LABEL = "the label is numeric"


class Retry(NamedTuple):
    reason: RetryReason
    message: str  # the error to raise if the input cannot be read again


class DataProfile(NamedTuple):
    """The input's size and sort order, as determined by schema inference."""

    row_count: int  # a lower bound, unless the input was read to its end
    fits_in_sample: bool = False  # the input ended within the inference sample
    is_sorted: bool = False  # by the label, or by a column that is not time
    is_small: bool = False  # a full scan found it within the learner's limit for several epochs
    has_time: bool = False  # the schema has a time axis
    has_groups: bool = False  # the schema has a grouping
    has_group_key: bool = False  # the features identify a row's group when it is scored
    is_chronological: bool = False  # the first rows of a long input are in time order
    has_label_drift: bool = False  # the label of a long input changes with time

    def with_schema(self, schema: Schema) -> "DataProfile":
        """Return the profile with the time axis and the grouping of `schema`."""
        return self._replace(
            has_time=schema.time_axis is not None,
            has_groups=schema.grouping is not None,
            has_group_key=bool(schema.grouping and schema.grouping.key_names),
        )


@dataclass(frozen=True)
class TrainingPlan:
    in_memory: bool = False
    is_multi_epoch: bool = False  # small enough for several epochs, as all inputs in memory are
    shuffles: bool = False
    checks_order: bool = False  # rows are streamed in order only because they appear unsorted
    caches_stream: bool = False  # rows that are not stored first are stored during epoch 0
    max_epoch_count: int = 1
    selects_epoch_count: bool = False  # by validation, up to `max_epoch_count`
    cross_validates: bool = False
    holdout: HoldoutSpec | None = None
    checkpoint_row_count: int | None = None
    follows_time: bool = False  # the options state that the rows are in chronological order
    # The split of each model to train, the realistic one first: "time" or "group", then "random".
    # Unless `is_multi_epoch`, the rows are sorted by time, or some groups are held out, instead.
    scenarios: tuple[str, ...] = ()
    follows_drift: bool = False  # a long input is streamed, and appears to be in time order

    @property
    def stores_first(self) -> bool:
        """Whether all rows are read before training starts."""
        return self.shuffles or self.is_multi_epoch

    @property
    def validation(self) -> Literal["cross-validation", "holdout", "progressive"]:
        """The validation method that selects the epoch count and the ensemble weights."""
        if self.cross_validates:
            return "cross-validation"
        return "holdout" if self.holdout else "progressive"

    @property
    def expects_more_rows(self) -> bool:
        """Whether training is likely to continue, as after `partial_fit` or on an endless pipe."""
        return self.follows_time or (self.in_memory and self.validation == "progressive")

    def create_schedule(self) -> TrainingSchedule:
        return TrainingSchedule(
            max_epoch_count=self.max_epoch_count,
            selects_epoch_count=self.selects_epoch_count,
            is_multi_epoch=self.is_multi_epoch,
            applies_decay=not self.in_memory,
            expects_more_rows=self.expects_more_rows,
            checkpoint_row_count=self.checkpoint_row_count,
        )

    def describe(self) -> str:
        """Return a one-line description of the plan, for the log."""
        storage = "in memory" if self.in_memory else "on disk" if self.stores_first else "streamed"
        limit = "up to " if self.selects_epoch_count else ""
        parts = [
            f"rows {storage}",
            "shuffled" if self.shuffles else "in order",
            f"{limit}{self.max_epoch_count} {'pass' if self.max_epoch_count == 1 else 'passes'}",
            f"validation: {self.validation}",
        ]
        if self.scenarios:
            parts.append(f"split by: {' and '.join(self.scenarios)}")
        if self.holdout:
            parts.append(f"holdout: {self.holdout.description}")
        return ", ".join(parts)


def create_training_plan(
    profile: DataProfile,
    options: FitOptions,
    retry_reasons: Set[RetryReason] = frozenset(),
    needs_folds: bool = False,
) -> TrainingPlan:
    """Return the TrainingPlan for `profile`, `options` and the earlier `retry_reasons`.

    With `needs_folds`, a small input is cross-validated even if `options.passes` is given.
    """
    in_memory = profile.fits_in_sample and not options.save_every
    is_multi_epoch = in_memory or profile.is_small or RetryReason.NEEDS_MORE_EPOCHS in retry_reasons
    needs_shuffling = profile.is_sorted or RetryReason.NEEDS_SHUFFLING in retry_reasons
    may_shuffle = options.shuffle == "auto" and (in_memory or not options.keeps_order)
    shuffles = options.shuffle == "always" or (may_shuffle and (is_multi_epoch or needs_shuffling))

    holdout = HoldoutSpec.from_options(options, options.seed)
    if holdout and holdout.kind == "random" and profile.has_groups and options.group_column:
        holdout = replace(holdout, samples_groups=True)
    can_cross_validate = not holdout and profile.row_count >= MIN_CROSS_VALIDATION_ROW_COUNT
    has_default_epochs = options.passes is None and is_multi_epoch
    selects_epoch_count = has_default_epochs and bool(holdout or can_cross_validate)
    if has_default_epochs:
        max_epoch_count = MAX_EPOCH_COUNT if selects_epoch_count else TINY_DATASET_EPOCH_COUNT
    else:
        max_epoch_count = options.passes or 1
    uses_folds = selects_epoch_count or (needs_folds and is_multi_epoch and shuffles)
    plan = TrainingPlan(
        in_memory=in_memory,
        is_multi_epoch=is_multi_epoch,
        shuffles=shuffles,
        checks_order=options.shuffle == "auto" and not (shuffles or options.keeps_order),
        caches_stream=max_epoch_count > 1,
        max_epoch_count=max_epoch_count,
        selects_epoch_count=selects_epoch_count,
        cross_validates=can_cross_validate and uses_folds,
        holdout=holdout,
        checkpoint_row_count=options.save_every,
        follows_time=options.keeps_order,
    )
    if not is_multi_epoch:
        return _adapt_plan_to_long_input(plan, profile, options)
    if not (may_have_scenarios(plan, options) and (scenarios := _list_scenarios(profile, options))):
        return plan
    # The folds take over the holdout's task of selecting the epoch count, up to `options.passes`.
    selects_epoch_count |= bool(holdout) and max_epoch_count > 1
    return replace(
        plan, scenarios=scenarios, cross_validates=True, selects_epoch_count=selects_epoch_count
    )


def _adapt_plan_to_long_input(
    plan: TrainingPlan, profile: DataProfile, options: FitOptions
) -> TrainingPlan:
    """Return `plan` with drift adaptation or validation scenarios, if `profile` requires them."""
    if profile.is_chronological and not (plan.shuffles or options.keeps_order):
        return replace(plan, follows_drift=True)
    if needs_stored_scenarios(profile, options):
        scenarios = _list_scenarios(profile, options)
        return replace(plan, shuffles=True, checks_order=False, scenarios=scenarios)
    return plan


def needs_stored_scenarios(profile: DataProfile, options: FitOptions) -> bool:
    """Return whether a large input must be stored for a time-based or group-based split."""
    if options.shuffle == "never" or options.keeps_order or options.from_model is not None:
        return False
    if not profile.has_time:
        return profile.has_groups
    return options.shuffle == "auto" and (profile.has_label_drift or bool(options.time_column))


def may_have_scenarios(plan: TrainingPlan, options: FitOptions) -> bool:
    """Return whether `plan` and `options` allow a split by time or group, given enough rows."""
    is_continued = options.keeps_order or options.from_model is not None
    return plan.is_multi_epoch and plan.shuffles and not is_continued


def _list_scenarios(profile: DataProfile, options: FitOptions) -> tuple[str, ...]:
    if profile.row_count < MIN_CROSS_VALIDATION_ROW_COUNT:
        return ()
    if profile.has_time:
        return ("time", "random") if options.time_column is None else ("time",)
    if profile.has_groups:
        is_routable = profile.has_group_key and options.group_column is None
        return ("group", "random") if is_routable else ("group",)
    return ()


def adapt_plan_to_stored_rows(
    plan: TrainingPlan, training_row_count: int, has_small_holdout: bool
) -> TrainingPlan:
    """Return `plan`, with a fallback validation method if the holdout or dataset is too small."""
    if plan.selects_epoch_count and has_small_holdout:
        plan = replace(plan, cross_validates=True)
    if not plan.cross_validates or training_row_count >= MIN_CROSS_VALIDATION_ROW_COUNT:
        return plan
    epoch_count = plan.max_epoch_count
    if plan.selects_epoch_count:
        epoch_count = min(epoch_count, TINY_DATASET_EPOCH_COUNT)
    return replace(
        plan,
        cross_validates=False,
        selects_epoch_count=False,
        max_epoch_count=epoch_count,
        scenarios=(),
    )


def create_tuning_plan(plan: TrainingPlan, row_count: int, seed: int) -> TrainingPlan:
    """Return the plan of `tune`'s trials, which share stored rows and one holdout.

    Adjacent rows are often near-duplicates, so the default holdout takes whole blocks of them.
    """
    holdout = plan.holdout or HoldoutSpec(
        "random",
        fraction=0.2 if plan.is_multi_epoch else 0.1,
        seed=seed,
        block_row_count=max(row_count // TUNING_BLOCK_COUNT, 1),
    )
    return replace(
        plan,
        holdout=holdout,
        caches_stream=True,
        selects_epoch_count=False,
        cross_validates=False,
        scenarios=(),
    )
