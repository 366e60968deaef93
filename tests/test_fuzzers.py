"""Each fuzz target of scripts/dev/fuzz.py passes on fixed seeds."""

import fuzz
import pytest

from streamlearn.io.csv import blocks

SEED_COUNT = 25


@pytest.mark.slow
@pytest.mark.parametrize("target", fuzz.TARGETS, ids=lambda target: target.__name__)
def test_fuzz_target_finds_no_failure(target, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", blocks.BLOCK_BYTES)  # undoes the targets' changes
    assert fuzz.find_failures([target], range(SEED_COUNT)) == {}
