import io
import zipfile

import numpy as np
import pytest
from converters.makers import converted, refused, write

GRID = np.arange(60).reshape(5, 4, 3)
ARRAYS = {
    "fortran": np.asfortranarray(GRID),
    "big-endian": GRID.astype(">f4"),
    "bool": GRID % 2 == 0,
    "dates": np.arange(5).astype("datetime64[D]"),
    "text": np.array(["", "Größe", "a b", "NA", "007"]),
    "bytes": np.array([b"", b"\xff", b"a\0b", b"x", b"yz"]),
    "no rows": np.zeros((0, 3), order="F"),
}


@pytest.mark.parametrize("name", ARRAYS)
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_arrays_read_back_in_any_order_and_type(tmp_path, sizes, name, save):
    sizes.batch_bytes = 200
    with open(tmp_path / "unnamed", "wb") as stream:
        save(stream, ARRAYS[name])
    (cells,) = converted(tmp_path / "unnamed", tmp_path / "out.h5")[2].values()
    assert cells.tolist() == ARRAYS[name].tolist()


def test_each_npy_file_is_a_column(tmp_path):
    np.save(tmp_path / "x.npy", GRID)
    np.save(tmp_path / "y.npy", np.arange(5))
    rows = converted(tmp_path / "*.npy", tmp_path / "out.zarr")[2]
    assert (rows["x"].tolist(), rows["y"].tolist()) == (GRID.tolist(), [0, 1, 2, 3, 4])


def test_arrays_named_for_splits_are_joined(tmp_path):
    np.savez(
        tmp_path / "in.npz", x_test=GRID[3:], y_test=[3, 4], x_train=GRID[:3], y_train=[0, 1, 2], version=2
    )
    report, columns, rows = converted(tmp_path / "in.npz", tmp_path / "out.zarr")
    assert (rows["x"].tolist(), rows["y"].tolist()) == (GRID.tolist(), [0, 1, 2, 3, 4])
    assert (columns["split"].classes, rows["split"].tolist()) == (("train", "test"), [0, 0, 0, 1, 1])
    assert "'version'" in str(report)


def test_several_npz_files_follow_one_another_in_natural_order(tmp_path):
    (tmp_path / "in").mkdir()
    for number in (10, 2, 1):
        np.savez(tmp_path / "in" / f"part-{number}.npz", x=[number])
    assert converted(tmp_path / "in", tmp_path / "out.zarr")[2]["x"].tolist() == [1, 2, 10]


def test_differing_lengths_are_listed_and_columns_picks(tmp_path):
    np.savez(tmp_path / "in.npz", x=GRID, names=["a", "b"])
    refused(tmp_path / "in.npz", tmp_path, "x.npy has 5.*names.npy has 2")
    assert list(converted(tmp_path / "in.npz", tmp_path / "out.zarr", columns=["x"])[1]) == ["x"]


def test_pickled_objects_are_never_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    np.save(tmp_path / "in.npy", np.array([Trap()]))
    refused(tmp_path / "in.npy", tmp_path, "in.npy holds Python objects")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("shape", [(2**40, 8), (2**43, 0), (-1, 8), (2, -8), (2, -8, -1), (1, 2**40)])
@pytest.mark.parametrize("zipped", [False, True])
def test_a_false_header_is_refused(tmp_path, shape, zipped):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": shape})
    file = write(tmp_path / "in.npy", header.getvalue() + bytes(128))
    if zipped:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("x.npy", header.getvalue() + bytes(128))
    refused(file, tmp_path, "in.npy")


def test_a_flipped_byte_in_an_archive_is_caught(tmp_path):
    np.savez(tmp_path / "in.npz", x=np.zeros(50_000))
    data = bytearray((tmp_path / "in.npz").read_bytes())
    data[len(data) // 2] ^= 1
    refused(write(tmp_path / "in.npz", data), tmp_path, "in.npz is damaged")
