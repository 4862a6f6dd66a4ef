"""Input past a limit is refused before the work that it would take."""

import json

import numpy as np
import pandas as pd
import pytest

import lumen_store as ls
from lumen_store.core.limits import MAX_CELL_BYTES, MAX_COLUMNS

NAMES = [f"c{number}" for number in range(MAX_COLUMNS + 1)]


def test_too_many_columns_are_refused_before_any_is_converted(tmp_path, monkeypatch):
    for costly in (
        "converters.tables.arrow.exported",
        "converters.tables.json._schema",
        "Dataset.from_arrays",
    ):
        monkeypatch.setattr(f"lumen_store.{costly}", None)
    (tmp_path / "wide.jsonl").write_text(json.dumps(dict.fromkeys(NAMES, 1)))
    frame = pd.DataFrame(np.zeros((1, len(NAMES))), columns=NAMES)
    for source in (frame, dict.fromkeys(NAMES, np.zeros(1)), tmp_path / "wide.jsonl"):
        with pytest.raises(ValueError, match="20,001"):
            ls.convert(source, tmp_path / "wide.zarr")


def test_a_cell_that_would_pass_the_limit_is_refused_before_it_is_cast(tmp_path):
    cell = np.broadcast_to(np.uint8(0), MAX_CELL_BYTES * 1000)  # No machine could hold its copy.
    with ls.Writer(tmp_path / "long.zarr", {"x": ls.Column("f8", (None,))}) as writer:
        with pytest.raises(ls.InputError, match="'x', row 0.*the limit is 1,073,741,824"):
            writer.append({"x": cell})
        writer.append({"x": [1]})
    assert len(ls.open(tmp_path / "long.zarr")) == 1
