"""Inference and validation of a label's classes."""

import pytest
from helpers import fit_linear

from streamlearn import DataError


@pytest.mark.parametrize(
    ("values", "options", "expected_classes"),
    [
        (["1", "0.0", "NA", ""], {}, ["0", "1"]),
        (["1", "-1"], {}, ["-1", "1"]),
        (["Yes", "NO", "yes", "n/a"], {}, ["NO", "Yes"]),
        (["spam", "ham"], {}, ["ham", "spam"]),
        (["10", "9"], {}, ["9", "10"]),
        (["spam", "ham"], {"positive": "HAM"}, ["spam", "ham"]),
        (["b", "NA", "a"], {}, ["a", "b", "NA"]),
        (["b", "c", "a"], {"positive": "b"}, ["not b", "b"]),
        (["2", "0"], {"classes": "0..3"}, ["0", "1", "2", "3"]),
    ],
)
def test_classes_are_normalized_and_sorted(values, options, expected_classes):
    rows = [{"x": f"v{index % 3}", "y": value} for index, value in enumerate(values * 12)]
    assert fit_linear(rows, label="y", **options).classes == expected_classes


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1"] * 40, 'is "1" in every row'),
        ([""] * 40, "is empty in every row"),
        ([f"c{index}" for index in range(1001)], "1,000 classes"),
        (["0", "1"] * 20 + ["l"], r'row 41: label "y" is "l".*\n.*--classes'),
        (["0", "1"] * 20 + ["20"], r'row 41: label "y" is "20"'),
        (["cat", "dog"] * 20 + ["dgo"], "row 41"),
    ],
)
def test_invalid_class_labels_raise_data_error(values, message):
    with pytest.raises(DataError, match=message):
        fit_linear([{"x": "a", "y": value} for value in values], label="y")
