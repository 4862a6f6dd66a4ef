"""An xarray Dataset converts with its coordinates, a block at a time."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import lumen_store as ls

VALUES = np.arange(32.0).reshape(4, 4, 2)
TIMES = pd.date_range("2020", periods=4)


def converted(cube, folder, **options):
    report = ls.convert(cube, folder / "a.zarr", overwrite=True, **options)
    return ls.open(report.path), " ".join(report.notes)


def test_the_coordinates_of_the_first_axis_are_kept_and_other_axes_are_noted(tmp_path):
    cube = xr.Dataset(
        {
            "t": (("time", "y", "x"), VALUES),
            "turned": (("y", "time"), VALUES[..., 0].T),
            "height": ("x", [1, 2]),
        },
        {"time": TIMES, "y": np.arange(4), "run": ("time", np.array(list("abcé"), object)), "level": 850},
    )
    store, notes = converted(cube, tmp_path)
    assert list(store.columns) == ["t", "turned", "time", "run"]
    assert np.array_equal(store["t"][:], VALUES) and np.array_equal(store["turned"][:], VALUES[..., 0])
    assert np.array_equal(store["time"][:], TIMES) and store[3]["run"] == "é"
    assert all(f"Left out: {name}:" in notes for name in ("height", "y", "level"))
    assert list(converted(cube.t, tmp_path)[0].columns) == ["t", "time", "run"]
    assert list(converted(cube, tmp_path, columns=["time", "t"])[0].columns) == ["time", "t"]


def test_variables_of_one_length_are_a_table_whatever_their_axes_are_called(tmp_path):
    store, _ = converted(xr.Dataset({"a": ("i", [1, 2]), "b": ("j", [3, 4])}), tmp_path)
    assert store[1] == {"a": 2, "b": 4}


def test_stacked_axes_and_other_calendars_keep_their_labels(tmp_path):
    times = xr.date_range("2001-02-29", periods=4, calendar="360_day", use_cftime=True)
    cube = xr.Dataset({"t": (("time", "y", "x"), VALUES)}, {"time": times, "y": list("abcd")})
    store, notes = converted(cube.stack(sample=("time", "y")).transpose("sample", ...), tmp_path)
    assert (store[6]["time"], store[6]["y"], store[6]["t"].tolist()) == ("2001-02-30T00:00:00", "c", [12, 13])
    assert "Stored as text" in notes


def test_a_dataset_that_was_opened_undecoded_is_decoded_unless_that_is_turned_off(tmp_path):
    cube = xr.Dataset({"t": ("time", np.array([2, 4], "i2"), {"scale_factor": 0.5})})
    assert converted(cube, tmp_path)[0]["t"][:].tolist() == [1, 2]
    assert converted(cube, tmp_path, decode_cf=False)[0]["t"][:].tolist() == [2, 4]


def test_a_lazy_dataset_is_never_held_whole_and_each_chunk_is_computed_once(tmp_path):
    computed = []

    def numbered(block, block_id=None):
        computed.append(block_id)
        return block + block_id[0]

    dask_array = pytest.importorskip("dask.array")
    lazy = dask_array.zeros((150, 1024, 1024), dtype="u1", chunks=(5, 512, 1024)).map_blocks(
        numbered, meta=np.empty(0, "u1")
    )
    cube = xr.Dataset({"t": (("time", "y", "x"), lazy)})
    tracemalloc.start()
    store, _ = converted(cube, tmp_path, compression="lz4")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < cube.nbytes / 2 and len(computed) == 60
    assert np.array_equal(store["t"][:, -1, -1], np.arange(150) // 5)
