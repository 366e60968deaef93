"""The layout maps each feature to its column."""

import datetime

import numpy as np
import pytest
from helpers import create_text_batch, fit_linear, generate_bookings

from streamlearn.schema.encode import FeatureEncoder

ROWS = [
    row | {"flag": str(n % 2 == 0), "note": f"a w{n % 7}", "paid": f"2024-02-{n % 20 + 10} 10:30"}
    for n, row in enumerate(generate_bookings(400))
]
CHANGED_VALUES = {"city": "Bern", "flag": "maybe", "nights": "3.5", "price": "9", "note": "b c d"}
CHANGED_VALUES |= {"arrival": "1999-07-04", "paid": "2001-01-01 23:00"}


@pytest.fixture(scope="module")
def schema():
    ignored_names = "ref,days_arrival_to_paid"  # which would depend on two cells
    return fit_linear(ROWS, label="cancelled", ignore=ignored_names, tokens="note", passes=1).schema


def encode_rows(schema, *rows):
    batch = create_text_batch({name: [row[name] for row in rows] for name in rows[0]})
    return FeatureEncoder(schema, includes_numeric_features=True).encode(batch)


@pytest.mark.parametrize("name", CHANGED_VALUES)
def test_a_cell_changes_only_the_features_of_its_column(schema, name):
    features = encode_rows(schema, ROWS[0], ROWS[0] | {name: CHANGED_VALUES[name]})
    layout = schema.layout
    changed_columns = [
        *layout.slot_columns[np.not_equal(*features.hashes)],
        *layout.slot_columns[layout.field_count :][np.not_equal(*features.values)],
        *layout.numeric_slot_columns[np.not_equal(*features.numeric_features)],
        *layout.token_columns[np.not_equal(*features.word_counts)],
    ]
    assert {schema.names[index] for index in changed_columns} == {name}


def test_numeric_features_and_categories(schema):
    features = encode_rows(schema, ROWS[0] | CHANGED_VALUES, ROWS[0] | {"price": "ask", "paid": ""})
    values_by_feature = {
        (schema.names[index], feature_name): values
        for (index, feature_name), values in zip(
            schema.layout.numeric_slots, features.numeric_features.T, strict=True
        )
    }
    np.testing.assert_array_equal(values_by_feature["price", "value"], [9, np.nan])
    np.testing.assert_array_equal(values_by_feature["paid", "time of day"], [23 * 3600, np.nan])
    day = datetime.date(1999, 7, 4).timetuple()
    names = "month", "day", "weekday", "day of year"
    expected = [day.tm_mon, day.tm_mday, day.tm_wday, day.tm_yday]
    assert [values_by_feature["arrival", name][0] for name in names] == expected
    assert values_by_feature["arrival", "time"][0] < values_by_feature["arrival", "time"][1]
    assert [schema.names[index] for index in schema.layout.category_columns] == [
        "city",
        "flag",
        "nights",
    ]
    assert (
        FeatureEncoder(schema)
        .encode(create_text_batch({name: [value] for name, value in ROWS[0].items()}))
        .numeric_features.size
        == 0
    )
