import h5py
import numpy as np
import pytest
from converters.makers import converted, refused, same_rows

import lumen_store as ls

ARRAYS = {
    "x": np.arange(40, dtype=np.float32).reshape(20, 2),
    "tokens": ls.Ragged.from_list([np.arange(n % 4) for n in range(20)]),
    "name": [f"row {n}" for n in range(20)],
}


def test_a_dict_of_arrays_is_written_as_it_is(path):
    rows = converted(ARRAYS, path)[2]
    np.testing.assert_array_equal(rows["x"], ARRAYS["x"], strict=True)
    assert [cell.tolist() for cell in rows["tokens"]] == [list(range(n % 4)) for n in range(20)]
    assert rows["name"].tolist() == ARRAYS["name"]


def test_a_dict_takes_the_options_of_a_table(path):
    images = np.arange(12, dtype=np.uint8).reshape(3, 2, 2)
    _, columns, rows = converted({"image": images, "pet": ["dog", "cat", "dog"]}, path, label="pet")
    assert (columns["label"].classes, rows["label"].tolist()) == (("cat", "dog"), [1, 0, 1])
    np.testing.assert_array_equal(rows["image"], images, strict=True)


@pytest.mark.parametrize("opened", [False, True])
def test_a_copy_keeps_rows_marks_and_attrs(tmp_path, path, opened):
    source = tmp_path / "source.h5"
    with ls.Writer(source, attrs={"unit": "m"}) as writer:
        writer.extend(ARRAYS)
    ls.mark_split(source, {"train": 0.8, "test": 0.2}, seed=3)
    ls.mark_folds(source, 4)
    with ls.open(source) as old:
        ls.convert(old if opened else source, path, compression="zstd")
        with ls.open(path) as new:
            same_rows(new[:], old[:])
            assert (new.columns, new.attrs) == (old.columns, {"unit": "m"})
            assert new.describe()["marks"] == old.describe()["marks"]
            assert new.describe()["columns"]["x"]["compression"] == "zstd"


def test_a_view_is_converted_with_its_classes_and_folds(tmp_path, path):
    ls.convert("iris", tmp_path / "iris.zarr")
    ls.mark_folds(tmp_path / "iris.zarr", 3)
    with ls.open(tmp_path / "iris.zarr") as iris:
        view = iris.where("label", "virginica")
        _, columns, rows = converted(view, path)
        same_rows(rows, view[:])
        assert columns == iris.columns
    with ls.open(path) as copy:
        assert sum(len(valid) for _, valid in copy.folds()) == 50


def test_a_users_dataset_and_a_mapped_one_are_sources(tmp_path):
    class Squares(ls.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return {"n": index, "square": np.float32(index**2)}

    assert converted(Squares(), tmp_path / "a.zarr")[2]["square"].tolist() == [0, 1, 4, 9]
    doubled = ls.Dataset.from_arrays(ARRAYS).map(lambda batch: {"y": batch["x"] * 2}, batched=True)
    np.testing.assert_array_equal(converted(doubled, tmp_path / "b.zarr")[2]["y"], ARRAYS["x"] * 2)
    refused(ls.Dataset.from_items([1, 2]), tmp_path, "dict")


def test_another_tools_file_is_copied_with_the_marks_of_its_sidecar(tmp_path, path):
    with h5py.File(tmp_path / "lab.mat", "w") as file:
        file["run/x"], file["other"] = ARRAYS["x"].astype(">f4"), np.arange(3)
    options = {"columns": ["run/x"], "sidecar": tmp_path / "marks.zarr"}
    ls.mark_folds(tmp_path / "lab.mat", 2, **options)
    np.testing.assert_array_equal(converted(tmp_path / "lab.mat", path, **options)[2]["run/x"], ARRAYS["x"])
    with ls.open(path) as copy:
        assert [len(valid) for _, valid in copy.folds()] == [10, 10]
    with pytest.raises(ls.InputError, match="the source itself"):
        ls.convert(tmp_path / "lab.mat", options["sidecar"], overwrite=True, **options)


def test_damage_is_not_copied_under_new_checksums(tmp_path):
    source, values = tmp_path / "source.h5", np.arange(1000, 2000)
    ls.convert({"x": values}, source)
    data = bytearray(source.read_bytes())
    data[data.index(values[500:510].tobytes())] ^= 1
    source.write_bytes(data)
    refused(source, tmp_path, "checksum")
