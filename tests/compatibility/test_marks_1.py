"""The same seed gives the marks that release 1.0 gave."""

import json
from pathlib import Path

import pytest
from compatibility.make_marks import checksums

RELEASED = json.loads(Path(__file__).with_name("marks-1.json").read_text())


@pytest.mark.parametrize("seed", range(len(RELEASED)))
def test_seeded_marks_hold(seed, tmp_path):
    assert list(checksums(seed, tmp_path)) == RELEASED[seed]
