from pathlib import Path

import lumen_store as ls


def test_export_writes_the_columns_and_parts_that_are_asked_for(run):
    ls.convert({"id": range(10), "kind": ["a", "b"] * 5}, "s.h5", categorical=["kind"])
    ls.mark_split("s.h5", {"train": 0.8, "test": 0.2}, sidecar="marks.zarr")
    line = [
        "export",
        "s.h5",
        "out/test.csv",
        "--columns",
        "id,kind",
        "--split",
        "test",
        "--sidecar",
        "marks.zarr",
    ]
    assert run(*line).out == "out/test.csv: 2 rows\n"
    ids = ls.open("s.h5", sidecar="marks.zarr").split("test")["id"]
    assert Path("out/test.csv").read_text().split() == ['"id","kind"', *(f'{i},"{"ab"[i % 2]}"' for i in ids)]
    assert "--overwrite" in run(*line, status=1).err
    run(*line, "--overwrite")
