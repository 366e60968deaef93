"""Vowpal Wabbit: its text format, and `--engine vw`."""

from dataclasses import replace
from typing import TYPE_CHECKING

from streamlearn.dataset.reader import BatchEncoder
from streamlearn.learners.base import LearnerConfig
from streamlearn.learners.hyperparameters import Hyperparameters
from streamlearn.learners.spec import LINEAR_OPTIONS, LearnerSpec
from streamlearn.options import FitOptions
from streamlearn.schema.schema import Schema
from streamlearn.tasks.loss import Loss

if TYPE_CHECKING:
    from streamlearn.learners.incremental import IncrementalLearner


class VowpalWabbitSpec(LearnerSpec):
    name = "linear"
    engines = ("vw",)
    options = (*LINEAR_OPTIONS, "vw_args")
    runs_in_process = False

    def resolve_hyperparameters(
        self, options: FitOptions, schema: Schema, loss: Loss, is_multi_epoch: bool
    ) -> Hyperparameters:
        """Return the hyperparameters, leaving unset options to Vowpal Wabbit's defaults."""
        hyperparameters = super().resolve_hyperparameters(options, schema, loss, is_multi_epoch)
        if not options.optimizer:
            hyperparameters = replace(
                hyperparameters, optimizer=None, learning_rate=options.learning_rate
            )
        return replace(hyperparameters, l1=options.l1 or 0.0, vw_args=options.vw_args)

    def create_encoder(self, schema: Schema) -> BatchEncoder:
        from streamlearn.learners.vowpal_wabbit.text import LineEncoder

        return LineEncoder(schema)

    def create_learner(self, config: LearnerConfig) -> "IncrementalLearner":
        from streamlearn.learners.vowpal_wabbit.engine import VowpalWabbitLearner
        from streamlearn.learners.vowpal_wabbit.label_formats import create_label_format
        from streamlearn.learners.vowpal_wabbit.multi_quantile import MultiQuantileLearner

        if len(losses := create_label_format(config.loss).split_loss()) > 1:
            return MultiQuantileLearner.from_config(config)
        return VowpalWabbitLearner.from_config(replace(config, loss=losses[0]))
