"""Ensembles: weighted averages of models that are trained from one read of the input."""

from abc import abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING

from streamlearn.learners.base import LearnerConfig, TrainingCallbacks
from streamlearn.learners.ensemble.weights import MemberConfig
from streamlearn.learners.spec import LearnerSpec
from streamlearn.learners.tensors import select_prefix

if TYPE_CHECKING:
    from streamlearn.learners.ensemble.learner import EnsembleLearner


class EnsembleSpec(LearnerSpec):
    removes_unused_members = False  # so that only members with a positive weight are saved

    @abstractmethod
    def list_members(self, config: LearnerConfig) -> list[tuple[LearnerSpec, MemberConfig]]:
        """Return the ensemble members of `config`, ordered from simplest to slowest."""

    def create_learner(self, config: LearnerConfig) -> "EnsembleLearner":
        from streamlearn.learners.ensemble.learner import EnsembleLearner

        members, member_configs = {}, {}
        for spec, member_config in self.list_members(config):
            state = config.initial_state
            if state is not None and not (state := select_prefix(state, f"{spec.name}.")):
                continue  # the member was removed before the model was saved
            learner_config = replace(config, initial_state=state, callbacks=TrainingCallbacks())
            members[spec.name] = spec.create_learner(learner_config)
            member_configs[spec.name] = member_config
        if not members:
            raise ValueError("the ensemble has no members")
        return EnsembleLearner(config, members, member_configs, self.removes_unused_members)
