import json

import numpy as np
import pytest
from support.stores import plain, write

import lumen_store as ls

RNG = np.random.default_rng(0)
IMAGES = RNG.integers(0, 255, (40, 4, 5, 3), "u1")


def convert(arrays, field, columns=None):
    dataset = ls.Dataset.from_arrays(arrays, columns=columns)
    fitted = ls.Adapter(x=field).fit(dataset)
    restored = ls.Adapter()
    restored.load_state_dict(json.loads(json.dumps(fitted.state_dict(), allow_nan=False)))
    batch = fitted(dataset[:])
    assert plain(restored(dataset[:])) == plain(batch)
    assert list(fitted(dataset[[]])) == list(batch) == list(fitted.columns)
    declared, cell = fitted.columns["x"], np.asarray(batch["x"][0])
    assert declared.dtype == cell.dtype
    assert all(size in (None, found) for size, found in zip(declared.shape, cell.shape, strict=True))
    return batch


@pytest.mark.parametrize(("mode", "axes"), [("global", None), ("element", 0), ("channel", (0, 1, 2))])
@pytest.mark.parametrize("layout", [None, "channels_first", "channels_last"])
def test_standardize_and_layout_equal_numpy(mode, axes, layout):
    x = convert(
        {"i": IMAGES}, ls.Field("i", scale=1 / 255, standardize=mode, layout=layout, channel_axis=-1)
    )["x"]
    expected = (IMAGES - IMAGES.mean(axes)) / IMAGES.std(axes)
    assert x == pytest.approx(
        expected.transpose(0, 3, 1, 2) if layout == "channels_first" else expected, abs=1e-5
    )
    assert (x.dtype, x.flags.c_contiguous) == (np.float32, True)


def test_given_moments_follow_the_scale_and_go_by_channel():
    field = ls.Field("i", scale=0.5, standardize=([1, 2, 3], [4, 5, 6]), channel_axis=2, flatten=True)
    assert convert({"i": IMAGES}, field)["x"] == pytest.approx(
        ((IMAGES / 2 - [1, 2, 3]) / [4, 5, 6]).reshape(40, -1)
    )


def test_a_channel_axis_is_added_where_there_is_none():
    for layout, shape in {"channels_first": (40, 1, 4, 5), "channels_last": (40, 4, 5, 1)}.items():
        x = convert({"i": IMAGES[..., 0]}, ls.Field("i", layout=layout))["x"]
        assert (x.shape, x.dtype) == (shape, np.uint8)


def test_a_constant_feature_gives_zeros_and_a_large_offset_keeps_its_digits():
    x = convert(
        {"f": np.array([[0.1, 1e12], [0.1, 1e12 + 1], [0.1, 1e12 + 2]])}, ls.Field("f", standardize="element")
    )["x"]
    assert x == pytest.approx(np.array([[0, -1], [0, 0], [0, 1]]) * 1.5**0.5)


def test_fill_replaces_nan():
    f = np.array([[1, np.nan], [np.nan, 10], [3, 30]], "f4")
    assert convert({"f": f}, ls.Field("f", fill="mean"))["x"].tolist() == [[1, 20], [2, 10], [3, 30]]
    assert convert({"f": f}, ls.Field("f", fill=-1, scale=2))["x"].tolist() == [[2, -2], [-2, 20], [6, 60]]


def test_one_hot_columns_are_joined_and_spared():
    columns = {"c": ls.Column("i8", classes=["a", "b", "c"])}
    field = ls.Field("c", "n", "v", one_hot=["c", "n"], standardize="global")
    x = convert({"c": [1, -1], "n": [5, 6], "v": [0.0, 4.0]}, field, columns)["x"]
    assert x.tolist() == [[0, 1, 0, 1, 0, -1], [0, 0, 0, 0, 1, 1]]


def test_the_one_hot_range_is_the_stores_and_a_value_outside_it_is_named(path):
    store = ls.open(write(path, {"n": [3, 4, 7]}))
    for view in (store.select([0]), store.select([0]).load()):
        fitted = ls.Adapter(x=ls.Field("n", one_hot=True)).fit(view)
        assert fitted.columns["x"].shape == (5,)
    with pytest.raises(ls.InputError, match="'n' has the value 8, outside its one-hot range of 3 to 7"):
        fitted({"n": np.array([8])})


def test_a_cast_that_changes_a_value_is_refused():
    with pytest.raises(ls.InputError, match="300, which uint8"):
        convert({"n": [300]}, ls.Field("n", dtype="uint8"))


def test_variable_cells_stay_ragged_or_are_cut_and_padded():
    tokens = [np.arange(n) for n in (3, 0, 5)]
    assert [cell.tolist() for cell in convert({"t": tokens}, ls.Field("t", max_length=4))["x"]] == [
        [0, 1, 2],
        [],
        [0, 1, 2, 3],
    ]
    batch = convert({"t": tokens}, ls.Field("t", scale=2, pad_value=np.nan, max_length=4))
    assert np.nan_to_num(batch["x"], nan=-1).tolist() == [[0, 2, 4, -1], [-1] * 4, [0, 2, 4, 6]]
    assert batch["x_shape"].tolist() == [[3], [0], [4]]


@pytest.mark.parametrize("axis", [0, 2])
def test_images_of_mixed_sizes_are_standardized_by_channel(axis):
    cells = [IMAGES[0, :2], IMAGES[1, :, :3]]
    column = ls.Column("u1", (3, None, None) if axis == 0 else (None, None, 3), channel_axis=axis)
    field = ls.Field("i", standardize="channel", layout="channels_first", max_length=3)
    x = convert({"i": [np.moveaxis(cell, 2, axis) for cell in cells]}, field, {"i": column})["x"]
    pixels = np.concatenate([cell.reshape(-1, 3) for cell in cells])
    for found, cell in zip(x, cells, strict=True):
        assert found == pytest.approx(
            ((cell[:3, :3] - pixels.mean(0)) / pixels.std(0)).transpose(2, 0, 1), abs=1e-5
        )


@pytest.mark.parametrize("name", ["fixed", "ragged", "mnist_tiny"])
def test_libcws_rows_give_its_bounds_and_its_adapters_output(data_dir, path, name):
    facts = json.loads((data_dir / f"cw/{name}.json").read_text())
    schema = {
        c["label"]: ls.Column(c["dtype"], [size or None for size in c["dimV"]]) for c in facts["columns"]
    }
    with ls.Writer(path, schema) as writer:
        for row in facts["rows"]:
            writer.append({key: np.reshape(cell["data"], cell["shape"]) for key, cell in row.items()})
    store = ls.open(path)
    for c in facts["columns"]:
        bounds = store.bounds(c["label"])
        assert (bounds.min, bounds.max, list(bounds.max_shape)) == (c["min"], c["max"], c["maxDimV"])
        assert bounds.max_size == max(len(row[c["label"]]["data"]) for row in facts["rows"])
    if example := facts.get("adapter_example"):
        names = [text.split()[0] for text in example["field"]]
        coded = [text.split()[0] for text in example["field"] if "one-hot" in text]
        fitted = ls.Adapter(x=ls.Field(*names, one_hot=coded, dtype=example["dtype"])).fit(store)
        x, places = fitted(batch := store[example["rows"]])["x"], fitted.column_map("x", batch)
        assert (list(map(len, x)), np.concatenate(list(x)).tolist()) == (example["fNV"], example["fV"])
        last = places[names[-1]]
        for row, cell, offset, count, shape in zip(x, batch[names[-1]], *last, strict=True):
            assert np.array_equal(row[offset : offset + count].reshape(shape), cell)


def test_held_out_rows_leave_the_fit_bit_for_bit_the_same(path):
    ls.mark_folds(
        write(path, {"f": RNG.normal(size=(300, 3)), "r": [RNG.normal(size=i % 9) for i in range(300)]}), 3
    )
    adapter = ls.Adapter(a=ls.Field("f", standardize="element"), b=ls.Field("r", standardize="global"))
    before, batch = adapter.fit(ls.open(path).fold(1)[0]).state_dict(), ls.open(path)[:]
    held = batch["fold"] == 1
    ls.add_column(path, "f", np.where(held[:, None], 1e6, batch["f"]), overwrite=True)
    ls.add_column(
        path,
        "r",
        [np.ones(500) if out else cell for out, cell in zip(held, batch["r"], strict=True)],
        overwrite=True,
    )
    assert adapter.fit(ls.open(path).fold(1)[0]).state_dict() == before


@pytest.mark.parametrize("mode", ["global", "element", "channel"])
def test_given_stats_spare_the_pass(mode):
    dataset = ls.Dataset.from_arrays({"i": IMAGES})
    adapter = ls.Adapter(x=ls.Field("i", standardize=mode, channel_axis=2))
    fitted = adapter.fit(dataset.select([]), stats={"i": dataset.stats("i", axis=())})
    assert fitted(dataset[:])["x"] == pytest.approx(adapter.fit(dataset)(dataset[:])["x"], abs=1e-6)


def test_converting_on_load_equals_converting_each_batch(path):
    store = ls.open(write(path, {"i": IMAGES, "t": [np.arange(i % 3) for i in range(40)]})).select(
        slice(5, None)
    )
    adapter = ls.Adapter(x=ls.Field("i", standardize="global"), t=ls.Field("t", dtype="f4"))
    with pytest.raises(ls.InputError, match=r"adapter.fit\(train\)"):
        ls.DataLoader(store, batcher=adapter)
    fitted = adapter.fit(store)
    streamed = ls.DataLoader(store, 8, shuffle=True, batcher=fitted, row_key="row", seed=0)
    loaded = ls.DataLoader(store.map(fitted, batched=True).load(), 8, shuffle=True, row_key="row", seed=0)
    assert [plain(batch) for batch in streamed] == [plain(batch) for batch in loaded]


def test_statistics_are_not_taken_from_test_rows(tmp_path):
    ls.convert({"x": np.arange(10.0)}, path := tmp_path / "a.zarr")
    ls.mark_split(path, {"train": 0.6, "valid": 0.2, "test": 0.2})
    store, adapter = ls.open(path), ls.Adapter(x=ls.Field("x", standardize="global"))
    for rows in (store, store.split("test"), store.select(columns=["x"]).map(dict)):
        with pytest.raises(ls.InputError, match=r"split\('train'\)"):
            adapter.fit(rows)
    for rows in (store.split("train"), store.split(["train", "valid"])):
        assert abs(adapter.fit(rows)(rows[:])["x"].mean()) < 1e-6
    assert abs(adapter.fit(store, stats={"x": store.stats("x", axis=())})(store[:])["x"].mean()) < 1e-6
    assert ls.Adapter(x=ls.Field("x", scale=2)).fit(store)(store[:2])["x"].tolist() == [0, 2]


@pytest.mark.parametrize("how", [{"scale": 2}, {"standardize": "global"}])
def test_class_numbers_are_not_scaled(how):
    zones = ls.Dataset.from_arrays({"zone": [0, 1]}, columns={"zone": ls.Column("int8", classes=["n", "s"])})
    with pytest.raises(ls.InputError, match="one_hot"):
        ls.Adapter(x=ls.Field("zone", **how)).fit(zones)
    assert ls.Adapter(x=ls.Field("zone", one_hot=["zone"], **how)).fit(zones)(zones[:1])["x"].tolist() == [
        [1, 0]
    ]


@pytest.mark.parametrize(("fill", "missing"), [(None, np.nan), ("mean", 0)])
def test_a_label_of_whole_numbers_is_standardized_without_its_missing_values(fill, missing):
    ages = ls.Dataset.from_arrays(
        {"age": [20, 40, -1]}, columns={"age": ls.Column("int8", classes=range(41))}
    )
    fitted = ls.Adapter(y=ls.Field("age", standardize="global", fill=fill)).fit(ages)
    assert np.array_equal(fitted(ages[:])["y"], [-1, 1, missing], equal_nan=True)


@pytest.mark.parametrize(
    ("shape", "result"),
    [
        ((8, 9, 3), (3, 8, 9)),
        ((3, 8, 9), (3, 8, 9)),
        ((8, 9, 1), (1, 8, 9)),
        ((7, 8, 9), (1, 7, 8, 9)),
        ((8, 3), (1, 8, 3)),
    ],
)
def test_a_layout_finds_the_colours_of_a_plain_array(shape, result):
    images = ls.Dataset.from_arrays({"image": np.zeros((2, *shape), np.uint8)})
    fitted = ls.Adapter(x=ls.Field("image", layout="channels_first")).fit(images)
    assert fitted(images[:])["x"].shape == (2, *result)


def test_a_layout_asks_which_axis_has_the_colours_where_two_could():
    images = ls.Dataset.from_arrays({"image": np.zeros((2, 3, 8, 3), np.uint8)})
    with pytest.raises(ls.InputError, match="channel_axis"):
        ls.Adapter(x=ls.Field("image", layout="channels_first")).fit(images)
    fitted = ls.Adapter(x=ls.Field("image", layout="channels_first", channel_axis=-1)).fit(images)
    assert fitted.columns["x"].shape == (3, 3, 8)
