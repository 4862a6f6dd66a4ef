import copy
import json

import h5py
import numpy as np
import pyarrow.parquet as pq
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
    with ls.open(path) as made:
        assert sum(len(valid) for _, valid in made.folds()) == 50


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
    with ls.open(path) as made:
        assert [len(valid) for _, valid in made.folds()] == [10, 10]
    with pytest.raises(ls.InputError, match="the source itself"):
        ls.convert(tmp_path / "lab.mat", options["sidecar"], overwrite=True, **options)


def test_damage_is_not_copied_under_new_checksums(tmp_path):
    source, values = tmp_path / "source.h5", np.arange(1000, 2000)
    ls.convert({"x": values}, source)
    data = bytearray(source.read_bytes())
    data[data.index(values[500:510].tobytes())] ^= 1
    source.write_bytes(data)
    refused(source, tmp_path, "checksum")


@pytest.mark.parametrize(
    "view",
    [
        lambda store: store,
        lambda store: store.select(slice(900)),
        lambda store: store.select(np.arange(900)[::-1]),
        lambda store: ls.concat([store.head(1), store]).map(lambda batch: batch, batched=True),
        lambda store: store.pack_sequences("x", 10),
        lambda store: store.windows(2),
    ],
    ids=["reader", "selection", "reversed", "map", "packed", "windows"],
)
def test_damage_does_not_leave_a_store_through_a_view(tmp_path, view):
    source, values = tmp_path / "source.h5", np.arange(1000, 2000)
    ls.convert({"x": values[:, None]}, source)
    data = bytearray(source.read_bytes())
    data[data.index(values[500:510].tobytes())] ^= 1
    source.write_bytes(data)
    refused(view(ls.open(source)), tmp_path, "checksum")
    with pytest.raises(ls.CorruptStoreError):
        ls.export(view(ls.open(source)), tmp_path / "a.npz")


@pytest.mark.parametrize("dest", ["b.zarr", "b-*.zarr"])
@pytest.mark.parametrize("changed_row", [None, 0, 99])
def test_a_copy_through_map_has_the_class_names_of_unchanged_columns_only(tmp_path, changed_row, dest):
    cells = {"x": np.arange(100), "pet": ["cat", "dog"] * 50, "site": ["a", "b"] * 50}
    ls.convert(cells, tmp_path / "a.zarr", label="pet", categorical=["site"])
    view = ls.open(tmp_path / "a.zarr").map(
        lambda row: row | {"label": row["label"] + 2 * (row["x"] == changed_row)}
    )
    _, columns, rows = converted(view, tmp_path / dest)
    assert columns["site"].classes == ("a", "b")
    assert columns["label"].classes == (("cat", "dog") if changed_row is None else None)
    assert rows["label"].tolist() == [row["label"] for row in view]
    ls.export(view, tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as arrays:
        assert (arrays["site"][1], arrays["label"][1]) == ("b", "dog" if changed_row is None else 1)


@pytest.mark.parametrize(
    "then",
    [
        lambda view: view,
        lambda view: view.map(dict),
        lambda view: view.load(),
        lambda view: view.select([0] * 9),
    ],
    ids=["selection", "map", "loaded", "repeated"],
)
def test_a_copy_of_some_rows_names_no_class_of_the_others_and_keeps_all_numbers(tmp_path, then):
    cells = {"patient": ["id-ann", "id-bob", "id-cyd"], "pet": ["cat", "dog", "eel"]}
    ls.convert(cells, tmp_path / "a.zarr", label="pet", categorical=["patient"])
    view = then(ls.open(tmp_path / "a.zarr").where("patient", "id-bob"))
    _, columns, rows = converted(view, tmp_path / "b.h5")
    assert (columns["patient"].classes[1], columns["label"].classes) == ("id-bob", ("cat", "dog", "eel"))
    assert set(rows["patient"]) == set(rows["label"]) == {1}
    ls.export(view, tmp_path / "b.parquet")
    table = pq.read_table(tmp_path / "b.parquet")
    assert set(table["patient"].to_pylist()) == {"id-bob"}
    for leaving in ((tmp_path / "b.h5").read_bytes(), f"{table} {table.schema.field(0).metadata}".encode()):
        assert b"id-ann" not in leaving and b"id-cyd" not in leaving


def test_a_copy_of_all_rows_keeps_classes_that_no_row_has(tmp_path):
    column = ls.Column("int8", classes=["a", "unused", "b"])
    view = ls.Dataset.from_arrays({"site": [0, 2]}, columns={"site": column}).select([1, 0])
    assert converted(view, tmp_path / "a.zarr")[1] == {"site": column}


def test_a_readers_attrs_are_changed_through_a_writer_only(path):
    with ls.Writer(path, attrs={"rate": 8, "more": {"units": ["m"]}}) as writer:
        writer.append({"x": 1})
    attrs = ls.open(path).attrs
    for change in (lambda: attrs.update(rate=16), lambda: attrs["more"]["units"].append("s")):
        with pytest.raises(TypeError, match='Writer.path, mode="append", attrs='):
            change()
    copy.deepcopy(attrs)["more"]["units"].append("s")
    assert json.loads(json.dumps(attrs)) == attrs == {"rate": 8, "more": {"units": ["m"]}}
    ls.Writer(path, mode="append", attrs={"rate": 16}).close()
    assert ls.open(path).attrs["rate"] == 16
