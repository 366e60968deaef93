"""The registry of model specs by name. No other module branches on a model's name."""

import logging

from streamlearn.errors import UsageError
from streamlearn.learners.auto import AutoSpec
from streamlearn.learners.counts import CountsSpec
from streamlearn.learners.hyperparameters import Hyperparameters
from streamlearn.learners.linear import LinearSpec
from streamlearn.learners.network import NetworkEnsembleSpec
from streamlearn.learners.scenarios import add_scenarios
from streamlearn.learners.spec import LearnerSpec
from streamlearn.learners.trees import TreesSpec
from streamlearn.learners.vowpal_wabbit import VowpalWabbitSpec
from streamlearn.options import FitOptions

LEARNER_SPECS: tuple[LearnerSpec, ...] = (
    LinearSpec(),
    VowpalWabbitSpec(),
    NetworkEnsembleSpec(),
    TreesSpec(),
    CountsSpec(),
    AutoSpec(),
)


def get_learner_spec(name: str, engine: str | None) -> LearnerSpec:
    specs = [spec for spec in LEARNER_SPECS if spec.name == name]
    for spec in specs:
        if (engine or "numba") in spec.engines:
            return spec
    raise UsageError(
        f"--model {name} needs --engine {specs[0].engines[0]}.\n"
        f"Omit --engine {engine}, or pass --model linear."
    )


def get_model_spec(hyperparameters: Hyperparameters) -> LearnerSpec:
    """Return the spec of a trained model."""
    spec = get_learner_spec(hyperparameters.model, hyperparameters.engine)
    return add_scenarios(spec, hyperparameters.scenarios)


def choose_learner_spec(options: FitOptions) -> LearnerSpec:
    """Return the spec for `options`. Without --model, a linear-only option selects linear."""
    if options.model is not None:
        return get_learner_spec(options.model, options.engine)
    has_linear_option = options.get_non_defaults().keys() & {"cross", "optimizer", "l1", "l2"}
    if has_linear_option or options.engine not in (None, "numba"):
        return get_learner_spec("linear", options.engine)
    if options.cluster is not None:
        logging.getLogger("streamlearn").info(
            "Training the linear model, the only one that a cluster can merge."
        )
        return get_learner_spec("linear", options.engine)
    return get_learner_spec("auto", options.engine)


def check_options(spec: LearnerSpec, options: FitOptions) -> None:
    """Raise UsageError if `options` omit an option that `spec` requires or set one it ignores."""
    user_options = options.get_non_defaults()
    for name in spec.required_options:
        if name not in user_options:
            raise UsageError(f"--model {spec.name} needs {options.get_flag(name)}.")
    for name in user_options:
        supporting_specs = [candidate for candidate in LEARNER_SPECS if name in candidate.options]
        if supporting_specs and spec not in supporting_specs:
            requirement = f"--model {supporting_specs[0].name}"
            if "numba" not in supporting_specs[0].engines:
                requirement = f"--engine {supporting_specs[0].engines[0]}"
            raise UsageError(f"{options.get_flag(name)} needs {requirement}.")
