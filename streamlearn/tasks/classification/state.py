"""The saved state of a classification task, and class name normalization."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, Self

from streamlearn.errors import UsageError, format_list, quote
from streamlearn.file_key import FileKey
from streamlearn.io.text.names import fold_name
from streamlearn.options import TargetOptions
from streamlearn.parsers import MAX_CLASSES

# The values of `ClassificationState.mode`, as saved in the model file.
COLLECTING = "open"  # the encoding is not final: each new value becomes a class
GROWING = "growing"  # multiclass: a new value is appended to the classes
FIXED = "fixed"  # a new value is an invalid row
ONE_VS_REST = "rest"  # every value except the positive class is negative

BOOLEAN_CLASS_PAIRS = (("false", "true"), ("no", "yes"))
BINARY_CLASS_PAIRS = (("0", "1"), ("-1", "1"), *BOOLEAN_CLASS_PAIRS)  # (negative, positive)
NUMBER_PATTERN = re.compile(r"[+-]?\d+([.,]\d*)?([eE][+-]?\d\d?)?")


@dataclass
class ClassificationState:
    """The saved fields of a classification task.

    A label is an index into `classes`. In binary classification, index 1 is the positive class.
    """

    name: Annotated[str, FileKey("name")]
    classes: Annotated[list[str], FileKey("classes")]
    na: Annotated[tuple[str, ...], FileKey("na")] = ()
    mode: Annotated[str, FileKey("state")] = COLLECTING
    has_explicit_positive: Annotated[bool, FileKey("is_positive_given")] = False
    is_inferred: bool = field(default=False, init=False)  # no option requested classification

    @classmethod
    def from_options(cls, options: TargetOptions, name: str, na: tuple[str, ...]) -> Self:
        classes = list(map(normalize_class_name, options.classes or ()))
        if len(set(map(get_class_key, classes))) < len(classes):
            raise UsageError("--classes names a class twice.")
        if len(classes) > 2 and options.positive is not None:
            raise UsageError("--positive needs two classes, but --classes gives more.")
        if len(classes) == 2:
            classes = sort_classes(classes, options.positive)
        mode = FIXED if classes else COLLECTING
        return cls(name, classes, na, mode, has_explicit_positive=options.positive is not None)

    @property
    def is_binary(self) -> bool:
        return len(self.classes) == 2

    @property
    def is_multiclass(self) -> bool:
        return len(self.classes) > 2


def normalize_class_name(text: str) -> str:
    """Return `text` stripped, with a number in canonical format: `1.0` becomes `1`."""
    text = text.strip()
    is_integer = text.isdigit() or (text[1:].isdigit() and text[0] == "-")
    if is_integer or not NUMBER_PATTERN.fullmatch(text):
        return text
    value = float(text.replace(",", "."))
    return str(int(value)) if value % 1 == 0 and abs(value) < 2**53 else repr(value)


@lru_cache(maxsize=2 * MAX_CLASSES)
def get_class_key(text: str) -> str:
    """Return the normalized lookup key of the class name `text`."""
    return fold_name(normalize_class_name(text))


def is_all_numeric(classes: list[str]) -> bool:
    return all(NUMBER_PATTERN.fullmatch(name) for name in classes)


def sort_classes(classes: list[str], positive: str | None) -> list[str]:
    """Sort `classes` numerically or else alphabetically, with `positive` last."""
    is_numeric = is_all_numeric(classes)
    sorted_classes = sorted(
        classes, key=lambda name: (float(name) if is_numeric else 0, fold_name(name))
    )
    if positive is None:
        return sorted_classes
    positive_key = get_class_key(positive)
    if positive_key not in map(get_class_key, classes):
        raise UsageError(
            f"--positive {quote(positive)}: the label's values are {format_list(sorted_classes)}."
        )
    return sorted(sorted_classes, key=lambda name: get_class_key(name) == positive_key)
