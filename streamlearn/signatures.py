"""Expose the options of a function that takes `**options` to editors and type checkers.

The options are declared once, as dataclass fields in options.py. Type checkers infer a dataclass's
constructor, so each `*Call` class adds a function's own parameters to its options.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import field, fields
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from streamlearn import options

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

if TYPE_CHECKING:
    from streamlearn.io.source import SourceLike
    from streamlearn.runtime.files import FilePath

    class FitCall(options.FitOptions):
        source: SourceLike = field(kw_only=False)
        output: FilePath | None = field(default=None, kw_only=False)

    class CrossValidateCall(options.CrossValidateOptions):
        source: SourceLike = field(kw_only=False)
        output: FilePath | None = field(default=None, kw_only=False)

    class TuneCall(options.TuneOptions):
        source: SourceLike = field(kw_only=False)
        output: FilePath | None = field(default=None, kw_only=False)

    class ConvertCall(options.ConvertOptions):
        source: SourceLike = field(kw_only=False)
        output: FilePath = field(kw_only=False)

    class ProfileCall(options.ProfileOptions):
        source: SourceLike = field(kw_only=False)

    class ReadCall(options.InputOptions):
        source: SourceLike = field(kw_only=False)

    class RowCall(options.InputOptions):
        row: Mapping[str, Any] = field(kw_only=False)

    class PredictCall(options.PredictOptions):  # only the input options apply without a cluster
        source: SourceLike = field(kw_only=False)
        output: FilePath | None = None

    class EvaluateCall(options.EvaluateOptions):
        source: SourceLike = field(kw_only=False)

    class InspectCall(options.InspectOptions):
        source: SourceLike | None = field(default=None, kw_only=False)

else:  # creating the dataclasses would slow every start-up
    FitCall, TuneCall = options.FitOptions, options.TuneOptions
    CrossValidateCall = options.CrossValidateOptions
    ConvertCall, ProfileCall = options.ConvertOptions, options.ProfileOptions
    ReadCall = RowCall = options.InputOptions
    PredictCall, EvaluateCall = options.PredictOptions, options.EvaluateOptions
    InspectCall = options.InspectOptions


def add_function_options(
    call_type: Callable[Parameters, Any],
) -> Callable[[Callable[..., Result]], Callable[Parameters, Result]]:
    """Return a decorator that gives a function the parameters of `call_type`."""
    return lambda function: _extend_signature(function, call_type)


def add_method_options(
    call_type: Callable[Parameters, Any],
) -> Callable[[Callable[..., Result]], Callable[Concatenate[Any, Parameters], Result]]:
    return lambda function: _extend_signature(function, call_type)


def _extend_signature(function: Any, options_type: Any) -> Any:
    """Replace `**options` in the run-time signature, which notebooks and `help` show."""
    signature = inspect.signature(function)
    *explicit_parameters, _ = signature.parameters.values()
    keywords = [
        inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=option.default)
        for option in fields(options_type)
    ]
    function.__signature__ = signature.replace(parameters=[*explicit_parameters, *keywords])
    return function
