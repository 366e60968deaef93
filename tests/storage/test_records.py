from dataclasses import dataclass
from typing import Annotated

import pytest

from streamlearn.file_key import FileKey
from streamlearn.storage.records import from_json, to_json


@dataclass
class Record:
    row_count: Annotated[int, FileKey("rows")]
    edges: Annotated[tuple[float, ...], FileKey("knots")] = ()


def test_file_keys_are_independent_of_field_names():
    record = Record(row_count=3, edges=(0.5, 2.0))
    assert to_json(record) == {"rows": 3, "knots": (0.5, 2.0)}
    assert from_json(Record, {"rows": 3, "knots": [0.5, 2]}) == record


@pytest.mark.parametrize("values", [{"row_count": 3}, {"rows": "3"}, {"rows": 3, "knots": [None]}])
def test_unknown_key_or_wrong_type_is_rejected(values):
    with pytest.raises((KeyError, TypeError)):
        from_json(Record, values)


def test_field_without_file_key_cannot_be_saved():
    @dataclass
    class UnkeyedRecord:
        row_count: int

    with pytest.raises(NotImplementedError, match="row_count has no FileKey"):
        to_json(UnkeyedRecord(row_count=3))
