"""Every option, declared once: for the command line, the Python API and the model file."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import Field, dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, dataclass_transform

from streamlearn import parsers
from streamlearn.errors import UsageError, quote

Value = TypeVar("Value")
RawValue = TypeVar("RawValue")
Selected = TypeVar("Selected", bound="Options")


def declare_option(
    help_text: str, parse: Callable[[Any], Any], default: Any = None, **cli_metadata: Any
) -> Any:
    """Return an option's dataclass field.

    `cli_metadata` may hold its `metavar`, its `short` flag, and a `flag` other than its name.
    """
    return field(default=default, metadata={"help": help_text, "parse": parse, **cli_metadata})


def declare_repeated_option(help_text: str, metavar: str, **cli_metadata: Any) -> Any:
    return declare_option(help_text, parsers.parse_strings, (), metavar=metavar, **cli_metadata)


def declare_choice_option(help_text: str, *choices: str, default: str | None) -> Any:
    def parse(value: str) -> str:
        if not isinstance(value, str) or value not in choices:
            raise ValueError(f"choose from {', '.join(choices)}")
        return value

    return declare_option(help_text, parse, default, metavar="|".join(choices))


class ParsedOption(Generic[Value, RawValue]):
    """For type checkers: an option that is set as a `RawValue` and read as a `Value`."""

    if TYPE_CHECKING:

        def __get__(self, options: object, owner: object) -> Value: ...
        def __set__(self, options: object, value: RawValue | None) -> None: ...


StringsOption = ParsedOption[tuple[str, ...], Iterable[Any]]  # a string, a list or a dict
OptionalStringsOption = ParsedOption[tuple[str, ...] | None, Iterable[Any]]


# Not declared frozen to type checkers: mypy would then read an inherited field as its RawValue.
@dataclass_transform(kw_only_default=True, field_specifiers=(field,))
class Options:
    """An immutable group of options. Groups are combined by multiple inheritance."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    _defaults: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        # Generating the methods below for each group would add 5% to the start-up time.
        dataclass(cls, init=False, repr=False, eq=False, frozen=True, kw_only=True)
        cls._defaults = {option.name: option.default for option in fields(cls)}

    def __init__(self, **values: Any) -> None:
        if unknown_names := values.keys() - self.__dataclass_fields__.keys():
            raise TypeError(f"{type(self).__name__} has no option {min(unknown_names)}")
        vars(self).update(self._defaults, **values)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.get_non_defaults()})"

    @classmethod
    def parse(cls, raw_values: Mapping[str, Any]) -> Self:
        """Validate and normalize `raw_values`, by option name. None selects the default."""
        option_fields, values = cls.__dataclass_fields__, {}
        for name, value in raw_values.items():
            if name not in option_fields:
                raise UsageError(f"there is no option {quote(name)}: {', '.join(option_fields)}.")
            if value is None or (isinstance(value, tuple | list) and not value):
                continue
            try:
                values[name] = option_fields[name].metadata["parse"](value)
            except (ValueError, TypeError, LookupError) as error:
                raise UsageError(f"{cls.get_flag(name)} {quote(str(value))}: {error}.") from None
        return cls(**values)

    @classmethod
    def get_flag(cls, name: str) -> str:
        """Return the command-line flag of the option `name`."""
        return cls.__dataclass_fields__[name].metadata.get("flag", "--" + name.replace("_", "-"))

    def get_non_defaults(self, *groups: type["Options"]) -> dict[str, Any]:
        """Return the options that differ from their defaults: those in `groups`, or else all."""
        return {
            option.name: value
            for group in groups or [type(self)]
            for option in fields(group)
            if (value := getattr(self, option.name)) is not None
            and not (isinstance(value, type(option.default)) and value == option.default)
        }

    def select(self, options_class: type[Selected], **changes: Any) -> Selected:
        """Return an `options_class` with the shared fields of `self`, overridden by `changes`."""
        names = options_class.__dataclass_fields__.keys() & vars(self).keys()
        return options_class(**{name: getattr(self, name) for name in names} | changes)

    def to_arguments(self) -> list[str]:
        """Return the equivalent command-line arguments."""
        arguments = []
        for name, value in self.get_non_defaults().items():
            if self.__dataclass_fields__[name].metadata["parse"] in (
                parsers.parse_comma_list,
                parsers.parse_classes,
            ):
                value = ",".join(value)
            for item in value if isinstance(value, tuple) else [value]:
                arguments += (
                    [self.get_flag(name)] if item is True else [self.get_flag(name), str(item)]
                )
        return arguments


class InputOptions(Options):
    delimiter: str | None = declare_option(
        "The separator. Comma, semicolon, tab, pipe and spaces need no option.",
        parsers.parse_delimiter,
        metavar="CHAR",
    )
    quote: str | None = declare_option(
        'What fields are quoted with, or none. Default: ".',
        parsers.parse_quote_character,
        metavar="CHAR|none",
    )
    escape: str | None = declare_option(
        "What escapes a quote or a separator, as a backslash may.",
        parsers.parse_punctuation,
        metavar="CHAR",
    )
    encoding: str | None = declare_option(
        "The encoding, if not UTF-8.", parsers.parse_encoding, metavar="NAME"
    )
    columns: OptionalStringsOption = declare_option(
        "The column names of an input that has no header.",
        parsers.parse_comma_list,
        metavar="A,B,C",
    )
    skip_bad_rows: bool = declare_option(
        "Skip and count rows that cannot be read.", parsers.parse_boolean, False
    )
    where: str | None = declare_option(
        "Read only the rows where this is true.", parsers.parse_string, metavar="EXPR"
    )
    join: StringsOption = declare_repeated_option(
        "Look each row up in a table.", "FILE:KEYS[=THEIR_KEYS]"
    )
    threads: int | None = declare_option(
        "Threads to work on.", parsers.create_number_parser(int, 1, 256), metavar="N"
    )
    quiet: bool = declare_option("Print no progress and no summary.", parsers.parse_boolean, False)

    @property
    def joined_files(self) -> list[str]:
        return [spec.rpartition(":")[0] for spec in self.join]

    @property
    def keeps_empty_rows(self) -> bool:
        """Whether a row with no values is kept, so that predictions align with the input."""
        return True


class TargetOptions(Options):
    label: str | None = declare_option(
        "The column to predict: a class or a number.", parsers.parse_string, metavar="COL"
    )
    task: str | None = declare_choice_option(
        "The task type. Default: inferred from the label.",
        "classification",
        "regression",
        default=None,
    )
    loss: str | None = declare_option(
        "The loss for a numeric label. Default: squared.",
        parsers.parse_loss,
        metavar="squared|poisson|quantile:Q[,Q…]",
    )
    positive: ParsedOption[str | None, str | int] = declare_option(
        "The positive class.", parsers.parse_string, metavar="VALUE"
    )
    classes: OptionalStringsOption = declare_option(
        "The label's values: a,b,c or 0..99.", parsers.parse_classes, metavar="LIST"
    )
    weight: str | None = declare_option(
        "The column of row weights.", parsers.parse_string, metavar="COL"
    )

    @property
    def keeps_empty_rows(self) -> bool:
        return False


class ColumnOptions(Options):
    ignore: StringsOption = declare_repeated_option("Exclude these columns.", "COLS")
    only: StringsOption = declare_repeated_option("Use only these columns.", "COLS")
    categorical: StringsOption = declare_repeated_option("Read these as exact text.", "COLS")
    numeric: StringsOption = declare_repeated_option(
        "Read these as numeric, never as categorical.", "COLS"
    )
    tokens: StringsOption = declare_repeated_option("Split these on spaces.", "COLS")
    date: StringsOption = declare_repeated_option("Read this as a date.", "COL[:FORMAT]")
    na: StringsOption = declare_repeated_option("A value that means missing.", "VALUE")
    derive: StringsOption = declare_repeated_option("Add a column, in DuckDB's SQL.", "NAME=EXPR")


class HashingOptions(Options):
    bits: int | None = declare_option(
        "The table has 2^N weights.",
        parsers.create_number_parser(int, 1, 32),
        metavar="N",
        short="-b",
    )
    namespace: StringsOption = declare_repeated_option(
        "Name a group of columns, for -q.", "NAME=COLS"
    )
    cross: StringsOption = declare_repeated_option(
        "Cross columns or namespaces; '*,*' is every pair.", "A,B[,C]", short="-q"
    )


class ModelOptions(Options):
    engine: str | None = declare_choice_option(
        "The training engine. Default: numba.", "numba", "numpy", "vw", default=None
    )
    model: str | None = declare_choice_option(
        "The model type. Default: auto, an ensemble of linear, net and trees.",
        *("auto", "linear", "net", "trees", "counts"),
        default=None,
    )
    optimizer: str | None = declare_choice_option(
        "The linear model's update rule. Default: ftrl.", "ftrl", "sgd", "adagrad", default=None
    )
    learning_rate: float | None = declare_option(
        "The step size. Default: set by the number of features in a row.",
        parsers.create_number_parser(float, 1e-12),
        metavar="X",
        short="-l",
    )
    l1: float | None = declare_option(
        "The L1 penalty.", parsers.create_number_parser(float, 0), metavar="X"
    )
    l2: float | None = declare_option(
        "The L2 penalty.", parsers.create_number_parser(float, 0), metavar="X"
    )
    hidden: int | None = declare_option(
        "The hidden layer size. Default: 64 or 128.",
        parsers.create_number_parser(int, 1, 4096),
        metavar="N",
    )
    key: StringsOption = declare_repeated_option(
        "A key of --model counts, most specific first.", "COLS"
    )
    vw_args: str | None = declare_option(
        "More arguments for Vowpal Wabbit.", parsers.parse_shell_arguments, metavar="…"
    )
    seed: int = declare_option(
        "The random seed.", parsers.create_number_parser(int, 0, 2**32 - 1), 0, metavar="N"
    )


class ValidationOptions(Options):
    passes: int | None = declare_option(
        "Passes over the rows. With a holdout, an upper limit.", parsers.parse_count, metavar="N"
    )
    shuffle: str = declare_choice_option(
        "Whether to shuffle the rows. Default: auto.", "auto", "always", "never", default="auto"
    )
    holdout: Any = declare_option(
        "Validation rows, excluded from training.",
        parsers.parse_holdout,
        metavar="10%|last:10%|FILE",
    )
    holdout_where: str | None = declare_option(
        "Hold out the rows where this is true.", parsers.parse_string, metavar="EXPR"
    )
    refit: bool = declare_option(
        "After validation, also train on the holdout rows.", parsers.parse_boolean, False
    )
    keep_negatives: float | None = declare_option(
        "Train on only this fraction of the negative rows.",
        parsers.parse_fraction,
        metavar="FRACTION",
    )
    no_names: bool = declare_option(
        "Keep the data's values out of the model.", parsers.parse_boolean, False
    )

    @property
    def has_holdout(self) -> bool:
        return self.holdout is not None or self.holdout_where is not None


class SplitOptions(Options):
    time: str = declare_option(
        "The time at which a row is predicted. Default: auto.",
        parsers.parse_string,
        "auto",
        metavar="COL|auto|none",
    )
    group: str = declare_option(
        "The entity that several rows share. Default: auto.",
        parsers.parse_string,
        "auto",
        metavar="COL|auto|none",
    )

    @property
    def time_column(self) -> str | None:
        """The column name in the `time` option, or None if `time` is "auto" or "none"."""
        return None if self.time in ("auto", "none") else self.time

    @property
    def group_column(self) -> str | None:
        return None if self.group in ("auto", "none") else self.group


class WarmStartOptions(Options):
    from_model: Any = declare_option(
        "Continue training this model.", parsers.parse_source, metavar="MODEL", flag="--from"
    )
    save_every: int | None = declare_option(
        "Save the model periodically while streaming.", parsers.parse_count, metavar="ROWS"
    )
    half_life: int | None = declare_option(
        "Halve a row's weight after this many rows.", parsers.parse_count, metavar="ROWS"
    )

    @property
    def keeps_order(self) -> bool:
        """Whether the input must be treated as chronological, and so never shuffled."""
        return bool(self.save_every or self.half_life)


class DistributedOptions(Options):
    cluster: Any = declare_option(
        "A Dask scheduler, or local:N.", parsers.parse_source, metavar="ADDRESS"
    )


class DataOptions(HashingOptions, ColumnOptions, TargetOptions, InputOptions):
    """The options for reading a table and inferring its schema."""


class FitOptions(
    DistributedOptions, WarmStartOptions, SplitOptions, ValidationOptions, ModelOptions, DataOptions
):
    pass


class CrossValidateOptions(FitOptions):
    UNSUPPORTED_REASONS: ClassVar[dict[str, str]] = {
        "holdout": "the folds are the validation rows",
        "holdout_where": "the folds are the validation rows",
        "refit": "there is no holdout",
        "from_model": "that model may have been trained on the validation rows",
        "save_every": "no model is saved",
        "cluster": "the folds are trained on this machine",
    }

    folds: int | None = declare_option(
        "The number of folds. Default: 5, or with --every up to 10.",
        parsers.create_number_parser(int, 1, parsers.MAX_FOLD_COUNT),
        metavar="K",
    )
    every: str | None = declare_choice_option(
        "Backtest on the latest calendar periods.", "day", "week", "month", default=None
    )
    gap: ParsedOption[parsers.Gap | None, Any] = declare_option(
        "The time between a fold's training rows and its period.", parsers.parse_gap, metavar="7d"
    )
    id: StringsOption = declare_repeated_option("A column to copy to the predictions.", "COL")


class TuneOptions(ValidationOptions, ModelOptions, DataOptions):
    trials: int = declare_option(
        "The number of trials. Default: 20.", parsers.parse_count, 20, metavar="N"
    )


class ProfileOptions(ColumnOptions, TargetOptions, InputOptions):
    pass


class ConvertOptions(DataOptions):
    id: str | None = declare_option(
        "The column that becomes the tag.", parsers.parse_string, metavar="COL"
    )
    raw_numbers: bool = declare_option(
        "Write numbers as they are, not as logarithms.", parsers.parse_boolean, False
    )

    @property
    def keeps_empty_rows(self) -> bool:
        return not self.id


class PredictOptions(DistributedOptions, InputOptions):
    id: StringsOption = declare_repeated_option("A column to copy before each prediction.", "COL")
    top: int | None = declare_option(
        "Write the K most probable classes.", parsers.parse_count, metavar="K"
    )
    long: bool = declare_option("With --top: one class per row.", parsers.parse_boolean, False)
    name: str | None = declare_option(
        "The prediction column's name.", parsers.parse_string, metavar="NAME", flag="--as"
    )
    explain: int | None = declare_option(
        "Add the N columns with the largest attributions.", parsers.parse_count, metavar="N"
    )
    json: bool = declare_option("Write one JSON object per line.", parsers.parse_boolean, False)

    @property
    def keeps_empty_rows(self) -> bool:
        return not self.id


class InspectOptions(InputOptions):
    top: int = declare_option(
        "Features to show. Default: 20.", parsers.create_number_parser(int, 0), 20, metavar="N"
    )


class EvaluateOptions(DistributedOptions, InputOptions):
    top: int = declare_option(
        "The K of MAP@K and NDCG@K. Default: 5.", parsers.parse_count, 5, metavar="K"
    )
    weight: str | None = declare_option(
        "Weight the rows by this column.", parsers.parse_string, metavar="COL"
    )
    by: StringsOption = declare_option(
        "Also report metrics per segment or day.", parsers.parse_names, (), metavar="COLS"
    )
    cost: ParsedOption[tuple[float, ...] | None, str | Iterable[float]] = declare_option(
        "Find the cheapest threshold, for these costs of errors.",
        parsers.parse_costs,
        metavar="FP,FN",
    )
    compare: str | None = declare_option(
        "A column of another model's predictions.", parsers.parse_string, metavar="COL"
    )

    @property
    def keeps_empty_rows(self) -> bool:
        return False
