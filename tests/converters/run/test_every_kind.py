"""What holds for every kind of source, whichever destination it goes to."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from converters.makers import picture
from support.stores import contents

import lumen_store as ls

VALUES = list(range(12))


def text(name, lines):
    def make(folder):
        (folder / name).write_text("\n".join(lines))
        return folder / name

    return make


def parquet(folder):
    pq.write_table(pa.table({"x": VALUES}), folder / "a.parquet", row_group_size=5)
    return folder / "a.parquet"


def npy(folder):
    np.save(folder / "a.npy", VALUES)
    return folder / "a.npy"


def images(folder):
    for number in VALUES:
        picture(folder / "in" / ("cat", "dog")[number % 2] / f"{number}.png", seed=number)
    return folder / "in"


SOURCES = {
    "csv": text("a.csv", ["x,y", *(f"{value},n{value}" for value in VALUES)]),
    "jsonl": text("a.jsonl", [json.dumps({"x": value}) for value in VALUES]),
    "parquet": parquet,
    "npy": npy,
    "images": images,
    "store": lambda folder: ls.convert({"x": VALUES}, folder / "a.h5").path,
    "dataset": lambda folder: ls.Dataset.from_arrays({"x": VALUES}),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_a_new_store_parts_and_an_append_get_the_same_rows(kind, tmp_path, sizes):
    sizes.batch_bytes, sizes.item_bytes, sizes.piece_rows = 40, 40, 5
    source = SOURCES[kind](tmp_path)
    report = ls.convert(source, tmp_path / "new.zarr")
    assert (report.kind, report.rows) == (kind, len(VALUES))
    expected = contents(report.path)

    ls.convert(source, tmp_path / "part-*.zarr")
    ls.convert(tmp_path / "part-*.zarr", tmp_path / "joined.zarr")
    assert contents(tmp_path / "joined.zarr") == expected

    for resume in (False, True):
        ls.Writer(path := tmp_path / f"{resume}.zarr", report.columns).close()
        ls.convert(source, path, append=True, resume=resume)
        assert contents(path) == expected
