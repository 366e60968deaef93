"""Read the input into the datasets that a TrainingPlan requires, and collect row statistics."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from streamlearn.dataset.batch import Batch
from streamlearn.dataset.dataset import Dataset, StreamingDataset
from streamlearn.dataset.label_order import LabelOrder, SortedInputError
from streamlearn.dataset.reader import BatchEncoder, RowReader
from streamlearn.dataset.sample import create_diagnostic_sample
from streamlearn.dataset.sort_order import compute_test_row_count
from streamlearn.dataset.spool import Spool
from streamlearn.errors import DataError
from streamlearn.io.streams import ReadInterruptedError
from streamlearn.runtime.arithmetic import Array, pad_array
from streamlearn.runtime.context import TrainingContext
from streamlearn.schema import inference_sample
from streamlearn.schema.row_counts import RowCounts
from streamlearn.schema.schema import HOLDOUT_COLUMN, Schema
from streamlearn.schema.weights import compute_max_weight
from streamlearn.training.inference import InferenceResult
from streamlearn.training.job import TrainingJob
from streamlearn.training.planner import adapt_plan_to_stored_rows
from streamlearn.training.split_inference import check_named_columns_are_used
from streamlearn.training.split_keys import SplitKeys
from streamlearn.validation.duplicates import has_consistent_labels, has_distinctive_rows
from streamlearn.validation.splitters import (
    CrossValidator,
    GroupKFold,
    Holdout,
    KFold,
    ProgressiveValidation,
    Splitter,
    check_holdout_has_rows,
)

LONG_INPUT_SIZE_FACTOR = 3  # times the inference sample's cells; a shorter input is cheap to repeat
# For early stopping, a holdout needs this many rows, and this many outside its most frequent label.
MIN_HOLDOUT_ROW_COUNT, MIN_HOLDOUT_MINORITY_COUNT = 100, 10


class TrainingData:
    """The rows of one attempt. `validation` and the statistics are complete after epoch 0."""

    def __init__(
        self,
        inference: InferenceResult,
        job: TrainingJob,
        encoder: BatchEncoder,
        context: TrainingContext,
    ) -> None:
        self.inference, self.options = inference, job.options
        self.encoder, self.context = encoder, context
        self.plan = plan = inference.plan
        self._schema = schema = inference.schema
        self._split_keys = SplitKeys(schema, encoder, plan, inference.profile.row_count)
        self.groups_duplicates = self._has_duplicate_groups()
        self.task = inference.task
        # Otherwise all rows are stored before training, and all their labels decide the encoding.
        if plan.in_memory or not plan.shuffles or self.options.keep_negatives:
            self.task = inference.sample_task
            self.task.label_encoder.finalize_encoding(
                self.options, is_partial_sample=bool(plan.checkpoint_row_count)
            )
        directory = job.spool_directory
        self.spool = Spool(None if plan.in_memory else directory, plan.shuffles, context.seed)
        self.validation = Spool(directory)
        self.training: Dataset = self.spool
        self.sample = create_diagnostic_sample(self._schema, inference.sample)
        self.row_counts = RowCounts()
        self.label_order = LabelOrder()  # of rows that are not shuffled
        self.is_chronological = plan.follows_drift  # until all rows show otherwise
        if self.is_chronological:
            self.label_order.allow_drift(is_numeric=self.task.label_encoder.may_drift)

    @property
    def schema(self) -> Schema:
        """The inferred schema, with the period of the training rows that have been read."""
        return self._split_keys.get_schema()

    def open(self) -> None:
        """Store the rows or start streaming them, and adapt the plan to the stored rows."""
        plan = self.plan
        if plan.stores_first:
            self._store_rows()
        elif plan.caches_stream:
            self.training = StreamingDataset(self.spool.cache(self._read_rows()), cache=self.spool)
        else:
            self.training = StreamingDataset(self._read_rows())
        self.training.is_chronological = plan.follows_drift
        if plan.holdout and plan.holdout.kind == "file":
            # After an interrupt, a model of the training rows read so far can still be saved.
            with suppress(ReadInterruptedError):
                self._read_holdout_file()
        checks_holdout = (
            plan.holdout and plan.selects_epoch_count and not self.context.should_stop()
        )
        has_small_holdout = bool(checks_holdout) and not self._is_holdout_large_enough()
        self.plan = adapt_plan_to_stored_rows(plan, self.spool.row_count, has_small_holdout)
        if "time" in plan.scenarios and not (
            self.schema.time_axis and self.schema.time_axis.period
        ):
            self.plan = replace(self.plan, scenarios=())  # the holdout left only one timestamp
        if not self.context.should_stop():
            check_named_columns_are_used(self.plan, self.options, self.spool.row_count)
        if "time" in self.plan.scenarios and self._schema.grouping and plan.is_multi_epoch:
            self._split_keys.date_rows_by_group(self.spool, self.validation)

    def close(self) -> None:
        self.spool.close()
        self.validation.close()

    def create_splitter(self) -> Splitter:
        if self.plan.validation == "cross-validation":
            return self.create_cross_validator()
        if self.plan.validation == "holdout":
            return Holdout(
                self.validation, self._is_holdout_large_enough, self.create_cross_validator()
            )
        return ProgressiveValidation(self.create_cross_validator())

    def create_cross_validator(self) -> CrossValidator:
        seed = self.context.seed + 1
        if self._split_keys.reads_groups and not (self.plan.is_multi_epoch or self.plan.scenarios):
            return GroupKFold(seed, uses_entities=True)
        return GroupKFold(seed) if self.groups_duplicates else KFold(seed)

    def create_reader(self) -> RowReader:
        return RowReader.create_for_training(self.task, self._schema, self.options)

    def compute_size_factor(self, row_count: int) -> float:
        """Return the cell count of `row_count` rows divided by INFERENCE_SAMPLE_CELL_COUNT."""
        cell_count = row_count * (len(self._schema.columns) + 1)
        return cell_count / inference_sample.INFERENCE_SAMPLE_CELL_COUNT

    def iter_known_validation_rows(self) -> Iterator[Batch]:
        """Yield the held-out rows whose label has a model output, for use in training."""
        self._split_keys.extend_period(self.validation)
        for batch in self.validation.iter_unshuffled():
            yield batch.filter(self.task.label_encoder.is_known(batch.labels))

    @contextmanager
    def store_all_rows(self) -> Iterator[Dataset]:
        """Yield one dataset of the stored training rows and the held-out rows."""
        with closing(Spool(self.spool.directory, self.plan.shuffles, self.context.seed)) as spool:
            batches = itertools.chain(
                self.spool.iter_unshuffled(), self.iter_known_validation_rows()
            )
            spool.extend(self._assign_ids(batches))
            yield spool.finalize()

    def _confirm_time_order(self) -> None:
        """Retest the time order on all rows. If the test fails, treat label drift as sorting."""
        from streamlearn.training.time_order import is_chronological

        assert self._schema.time_axis
        column = self._schema.time_axis.column
        if not is_chronological(self._split_keys.sample.get_timestamps(), column, self.options):
            self.is_chronological, self.label_order.allowed_autocorrelation = False, 0.0

    def _has_duplicate_groups(self) -> bool:
        inference, holdout = self.inference, self.plan.holdout
        if not (self.plan.is_multi_epoch or (holdout and holdout.kind == "random")):
            return False
        sample = inference.sample.sample_columns(
            self._schema.names, compute_test_row_count(self._schema)
        )
        if not has_distinctive_rows(sample, self._schema.names, inference.profile.row_count):
            return False
        task, fingerprints, strata = deepcopy(inference.sample_task), [], []
        for cells in inference.sample.batches:
            labels = task.label_encoder.encode(cells)
            has_label = task.label_encoder.is_labelled(labels)
            fingerprints.append(self.encoder.encode(cells).compute_fingerprints()[has_label])
            strata.append(task.label_encoder.assign_strata(labels[has_label]))
        return has_consistent_labels(np.concatenate(fingerprints), np.concatenate(strata))

    def _is_holdout_large_enough(self) -> bool:
        """Return whether the holdout has enough rows and minority labels for early stopping.

        Otherwise the selected epoch count would be noise.
        """
        check_holdout_has_rows(self.validation)
        counts = np.zeros(1, np.int64)
        for batch in self.validation.iter_batches():
            batch_counts = np.bincount(self.task.label_encoder.assign_strata(batch.labels))
            counts = pad_array(counts, len(batch_counts)) + pad_array(batch_counts, len(counts))
        row_count, minority_count = counts.sum(), counts.sum() - counts.max()
        if minority_count < MIN_HOLDOUT_MINORITY_COUNT and not self.task.label_encoder.may_drift:
            self._check_single_class_holdout(int(counts.argmax()), int(row_count))
        return bool(
            row_count >= MIN_HOLDOUT_ROW_COUNT and minority_count >= MIN_HOLDOUT_MINORITY_COUNT
        )

    def _check_single_class_holdout(self, label: int, row_count: int) -> None:
        """Raise DataError if `row_count` held-out rows of one `label` are improbable at random."""
        holdout = self.plan.holdout
        sampled_rows = self.sample.select_rows(self.task.label_encoder.is_labelled)
        if not (holdout and holdout.kind != "file" and sampled_rows):
            return
        expected_minority_count = row_count * np.mean(
            self.task.label_encoder.assign_strata(sampled_rows[1]) != label
        )
        if expected_minority_count > 10 * MIN_HOLDOUT_MINORITY_COUNT:
            raise DataError(
                f"the holdout, {holdout.description}, is almost entirely of one class, so it "
                "cannot validate a model, and the remaining rows are biased.\n"
                "Hold out a random fraction, such as --holdout 10%, or choose the rows by date."
            )

    def _store_rows(self) -> None:
        """Read all rows into the spool, then finalise the label encoding if it is not yet final."""
        for batch in self._read_rows():
            self.spool.add(batch)
            self.context.progress.advance(len(batch))
        if not self.plan.in_memory:
            relabel = self.task.label_encoder.finalize_encoding(self.options)

            def relabel_batch(batch: Batch) -> Batch:
                labels = relabel(batch.labels)
                return replace(batch, labels=labels).filter(
                    self.task.label_encoder.is_labelled(labels)
                )

            self.spool.transform = self.validation.transform = relabel_batch
            self.sample.relabel(relabel)
            self.row_counts.skipped_count += self.task.label_encoder.dropped_row_count
        elif half_life := self.options.half_life:
            rows = self.spool.read_all()
            rows.weights *= np.exp2(-np.arange(len(rows))[::-1] / half_life)
        self.spool.finalize()

    def _read_holdout_file(self) -> None:
        assert self.plan.holdout
        reader = replace(
            self.create_reader(),
            is_scoring=True,
            expected_schema=self._schema,
            negative_sampling_rate=None,
        )
        # As named inputs, features that are partition keys are read from the file's path.
        pipeline = self.inference.pipeline.copy_with_inputs(
            [*self._schema.names, *self._split_keys.column_names]
        )
        batches = pipeline.open(self.plan.holdout.source)
        self.validation.transform = None
        self.validation.extend(
            map(self._split_keys.create_batch, reader.read(batches, self._split_keys.encode))
        )
        self.validation.finalize()

    def _assign_ids(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yield `batches` with row IDs. Without a grouping, duplicates may share a group ID."""
        row_count, has_groups = 0, self.groups_duplicates and self.plan.is_multi_epoch
        for batch in batches:
            row_ids = np.arange(row_count, row_count + len(batch))
            row_count += len(batch)
            group_ids = batch.group_ids
            if has_groups and group_ids is None:
                group_ids = batch.features.compute_fingerprints()
            yield replace(batch, row_ids=row_ids, group_ids=group_ids)

    def _read_rows(self) -> Iterator[Batch]:
        """Yield the training rows. Raises SortedInputError if they are sorted by label."""
        plan, order, has_rows = self.plan, self.label_order, False
        if plan.holdout and plan.holdout.kind != "file":
            batches = plan.holdout.split_stream(
                self._read_labelled_rows(), self.validation, self.groups_duplicates
            )
        else:
            batches = (batch for batch, _ in self._read_labelled_rows())
        for batch in self._assign_ids(batches):
            # A numeric label may drift in a long log, whose later rows would then share a stratum.
            is_long = self.compute_size_factor(order.row_count) > LONG_INPUT_SIZE_FACTOR
            if not (plan.shuffles or (is_long and self.task.label_encoder.may_drift)):
                order.add(self.task.label_encoder.assign_strata(batch.labels))
            if plan.checks_order and order.is_prefix_sorted():
                raise SortedInputError(order.row_count)
            self._split_keys.add_training_rows(batch)
            has_rows = has_rows or len(batch) > 0
            yield batch
        if self.is_chronological:
            self._confirm_time_order()
        if plan.checks_order and order.is_input_sorted() and not self.context.should_stop():
            raise SortedInputError(order.row_count)
        if not has_rows:
            raise DataError(
                "no row is left to train on.\nCheck the label, the weights and the holdout."
            )

    def _read_labelled_rows(self) -> Iterator[tuple[Batch, Array]]:
        """Yield the rows that have a label, each batch with the mask of `--holdout-where`."""
        inference, options, row_count = self.inference, self.options, 0
        reader = replace(
            self.create_reader(),
            expected_schema=inference.pipeline.schema,
            row_counts=self.row_counts,
        )
        try:
            for labelled_batch in reader.read(inference.sample.replay(), self._split_keys.encode):
                self.sample.add(labelled_batch.cells, labelled_batch.labels)
                self._split_keys.add_cells(labelled_batch.cells)
                batch, is_held_out = (
                    self._split_keys.create_batch(labelled_batch),
                    np.empty(0, bool),
                )
                if self._schema.weight and not options.key:  # a key's counts stay exact
                    row_counts = np.maximum(
                        row_count + np.arange(len(batch)), inference.profile.row_count
                    )
                    max_weights = compute_max_weight(row_counts) / (options.keep_negatives or 1)
                    np.minimum(batch.weights, max_weights, out=batch.weights)
                    row_count += len(batch)
                if options.holdout_where is not None:
                    flags = pc.equal(labelled_batch.cells.get_column(HOLDOUT_COLUMN), "true")
                    is_held_out = flags.to_numpy(zero_copy_only=False)[labelled_batch.is_labelled]
                yield batch, is_held_out
                if self.context.should_stop() and not inference.sample.buffered_batches:
                    return
        except (ReadInterruptedError, DataError):
            if not self.context.should_stop():  # SIGINT also terminates the pipe's writer
                raise


@contextmanager
def open_training_data(
    inference: InferenceResult, job: TrainingJob, encoder: BatchEncoder, context: TrainingContext
) -> Iterator[TrainingData]:
    """Yield an opened TrainingData with a final label encoding, and close it on exit."""
    with closing(TrainingData(inference, job, encoder, context)) as data:
        data.open()
        yield data
