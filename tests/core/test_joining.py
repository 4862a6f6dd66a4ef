"""Wherever two tables meet, the same things must agree, and classes go by name."""

import json
import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest

import lumen_store as ls


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def opened(first, second):
    return ls.open([first, second])


def concatenated(first, second):
    return ls.concat([ls.open(first), ls.open(second)])


def appended(first, second):
    ls.convert(first, "both.zarr")
    ls.convert(second, "both.zarr", append=True)
    return ls.open("both.zarr")


def extended(first, second):
    with ls.Writer("both.zarr") as writer:
        writer.extend(ls.open(first))
        writer.extend(ls.open(second))
    return ls.open("both.zarr")


joins = pytest.mark.parametrize("join", [opened, concatenated, appended, extended])
REFUSED = (ls.InputError, ls.FormatError)


def stores(first, second, **options):
    ls.convert(first, "a.zarr", **options)
    ls.convert(second, "b.zarr", **options)
    return "a.zarr", "b.zarr"


def with_attrs(first, second):
    for path, attrs in (("a.zarr", first), ("b.zarr", second)):
        with ls.Writer(path, attrs=attrs) as writer:
            writer.extend({"wave": np.zeros((1, 4))})
    return "a.zarr", "b.zarr"


def cube(path, lat=(0, 10), **attrs):
    with h5py.File(path, "w") as file:
        file["t"], file["lat"] = np.ones((3, 2)), np.array(lat)
        file["t"].attrs.update(attrs)
        file["lat"].make_scale("lat")
        file["t"].dims[1].attach_scale(file["lat"])
    return path


def names(dataset, column="label"):
    return dataset.columns[column].names(dataset[column][:]).tolist()


@joins
def test_classes_are_matched_by_name(join):
    both = join(*stores({"y": ["cat", "dog"]}, {"y": ["bird", "Dog", ""]}, label="y"))
    assert names(both) == ["cat", "dog", "bird", "dog", None]
    assert (both.bounds("label").max, len(both.where("label", "dog"))) == (2, 2)
    (batch,) = ls.DataLoader(pickle.loads(pickle.dumps(both)), 5, shuffle=True)
    assert sorted(batch["label"].tolist()) == [-1, 0, 1, 1, 2]
    assert both.windows(2)["label"][:].tolist()[-2:] == [[2, 1], [1, -1]]


@joins
def test_labels_of_whole_numbers_keep_their_values(join):
    assert join(*stores({"y": [3, 1]}, {"y": [7, 0]}, label="y"))["label"][:].tolist() == [3, 1, 7, 0]


@pytest.mark.parametrize("join", [opened, concatenated, appended])
@pytest.mark.parametrize("values", [([3], [2000]), ([2000], [3])])
def test_small_and_large_labels_keep_their_values(join, values):
    both = join(*stores({"y": values[0]}, {"y": values[1]}, label="y"))
    assert (both["label"][:].tolist(), both.columns["label"].classes) == (values[0] + values[1], None)


@joins
def test_numerals_and_words_are_not_made_one_list_of_classes(join):
    paths = stores({"y": ["cat", "dog"]}, {"y": [1, 0]}, label="y")
    with pytest.raises(REFUSED, match="classes="):
        join(*paths)
    ls.convert("b.zarr", "named.zarr", classes={"label": ["dog", "cat"]})
    assert names(concatenated("a.zarr", "named.zarr")) == ["cat", "dog", "cat", "dog"]


@joins
def test_sequences_of_classes_are_packed_by_name(join):
    for path, classes in (("a.zarr", "OP"), ("b.zarr", "PL")):
        with ls.Writer(path, {"tags": ls.Column("int8", (None,), classes=list(classes))}) as writer:
            writer.append({"tags": [0, 1]})
    assert names(join("a.zarr", "b.zarr").pack_sequences("tags", 4), "tags") == [list("OPPL")]


@joins
def test_a_packs_members_are_matched_by_name(join):
    both = join(*stores({"age": [30], "pay": [5]}, {"Pay": [6], "Age": [40]}, pack={"x": "*"}))
    assert (both["x"][:].tolist(), both["x"][:, 0].tolist()) == ([[30, 5], [40, 6]], [30, 40])


@joins
def test_packs_of_other_members_are_refused(join):
    with pytest.raises(REFUSED, match="'pay'.*'height'"):
        join(*stores({"age": [30], "pay": [5]}, {"age": [40], "height": [6]}, pack={"x": "*"}))


@joins
def test_packs_that_number_other_classes_are_refused(join):
    paths = stores(
        {"n": [1], "zone": ["a"]}, {"n": [1], "zone": ["b"]}, pack={"x": "*"}, categorical=["zone"]
    )
    with pytest.raises(REFUSED, match="class numbers"):
        join(*paths)


@joins
@pytest.mark.parametrize(
    ("other", "said"), [({"units": "degC"}, "'K'.*'degC'"), ({"lat": (0, 20)}, "coordinates")]
)
def test_other_units_and_grids_are_refused_but_not_behind_a_map(join, other, said):
    paths = cube("1.nc", units="K"), cube("2.nc", **other)
    with pytest.raises(REFUSED, match=said):
        join(*paths)
    first, second = map(ls.open, paths)
    assert len(ls.concat([first, second.map(dict, columns=second.columns)])) == 6


@joins
def test_a_grid_in_another_type_is_the_same(join):
    assert len(join(cube("1.nc", np.float32([0.1, 10])), cube("2.nc", (0.1, 10)))) == 6


@joins
def test_another_sample_rate_is_refused_but_not_behind_a_map(join):
    paths = with_attrs({"sample_rate": 8000}, {"sample_rate": 16000})
    with pytest.raises(REFUSED, match="'sample_rate' is 8000|sample_rate=8000"):
        join(*paths)
    for site, path in enumerate(paths):
        ls.add_column(path, "site", [site])
    first, second = (ls.open(path).select(columns=["wave"]) for path in paths)
    both = ls.concat([first, second.map(dict, columns=second.columns)])
    assert (len(both.where("site", 1)), dict(both.attrs)) == (1, {})


@pytest.mark.parametrize("join", [opened, concatenated, appended])
def test_a_join_claims_no_attribute_that_a_part_contradicts(join):
    both = join(*with_attrs({"history": "May", "lab": "north"}, {"history": "June", "lab": "north"}))
    assert dict(both.attrs) == {"lab": "north"}


@pytest.fixture
def pets():
    paths = stores({"y": ["bird", "cat", "dog"]}, {"y": ["dog", "bird"]}, label="y")
    return tuple(map(ls.open, paths))


def test_a_batch_of_another_store_is_written_by_name(pets):
    with ls.Writer("a.zarr", mode="append") as writer:
        writer.extend(pets[1][:])
    assert names(ls.open("a.zarr"))[3:] == ["dog", "bird"]


def test_a_map_that_hides_other_classes_is_refused_until_it_declares_them(pets):
    train, test = pets
    fitted = ls.Adapter(y=ls.Field("label")).fit(train)
    with ls.Writer("a.zarr", mode="append") as writer:
        for use in (writer.extend, lambda rows: ls.concat([train, rows]), lambda rows: rows.map(fitted)):
            with pytest.raises(ls.InputError, match="columns=dataset.columns"):
                use(test.map(dict))
            use(test.map(dict, columns=test.columns))
    assert names(ls.open("a.zarr"))[3:] == ["dog", "bird"]


def restored(fitted):
    adapter = ls.Adapter()
    adapter.load_state_dict(json.loads(json.dumps(fitted.state_dict())))
    return adapter


@pytest.mark.parametrize(
    "encode",
    [
        lambda adapter, test: adapter(test[:]),
        lambda adapter, test: adapter({"label": test["label"][:]}),
        lambda adapter, test: adapter({"label": test[:]["label"][:2]}),
        lambda adapter, test: adapter({"label": ["dog", "bird"]}),
        lambda adapter, test: adapter(test.load()[:]),
        lambda adapter, test: adapter(test.map(dict, columns=test.columns)[:]),
        lambda adapter, test: adapter(ls.concat([test.head(1), test.load().select([1])])[:]),
        lambda adapter, test: adapter(next(iter(ls.DataLoader(test, 2)))),
        lambda adapter, test: adapter(next(iter(ls.DataLoader(ls.concat([test] * 500), 2)))),
        lambda adapter, test: next(iter(ls.DataLoader(test, 2, batcher=adapter))),
        lambda adapter, test: next(iter(ls.DataLoader(test, 2, batcher=lambda batch: adapter(batch)))),
        lambda adapter, test: test.map(adapter)[:],
        lambda adapter, test: adapter(test.map(dict)[:]),
        lambda adapter, test: adapter(test.__getitems__([0, 1])),
        lambda adapter, test: adapter(next(iter(ls.DataLoader(test, 2, transform=lambda row, rng: row)))),
    ],
)
def test_an_adapter_numbers_classes_as_it_was_fitted(pets, encode):
    train, test = pets
    fitted = restored(ls.Adapter(y=ls.Field("label"), hot=ls.Field("label", one_hot=True)).fit(train))
    batch = encode(fitted, test)
    assert (batch["y"].tolist(), batch["hot"].tolist()) == ([2, 0], [[0, 0, 1], [1, 0, 0]])


def test_an_adapter_that_is_not_fitted_keeps_the_first_classes(pets):
    adapter = ls.Adapter(y=ls.Field("label"))
    assert [next(iter(ls.DataLoader(one, batcher=adapter, batch_size=3)))["y"].tolist() for one in pets] == [
        [0, 1, 2],
        [2, 0],
    ]


def test_an_adapter_refuses_only_the_rows_of_a_class_that_it_lacks(pets):
    train, test = pets
    fitted = ls.Adapter(y=ls.Field("label")).fit(test)
    with pytest.raises(ls.InputError, match="'cat'.*unknown="):
        fitted(train[:])
    assert fitted(train.where("label", ["bird", "dog"])[:])["y"].tolist() == [0, 1]


def test_an_adapter_matches_a_packs_members():
    first, second = map(
        ls.open, stores({"age": [30], "pay": [5]}, {"pay": [6], "age": [40]}, pack={"x": "*"})
    )
    fitted = restored(ls.Adapter(x=ls.Field("x")).fit(first))
    assert fitted(second[:])["x"].tolist() == second.map(fitted)[:]["x"].tolist() == [[40, 6]]
    assert ls.concat([first.windows(1), second.windows(1)])["x"][:].tolist() == [[[30, 5]], [[40, 6]]]


def test_an_adapter_refuses_another_sample_rate():
    first, second = map(ls.open, with_attrs({"sample_rate": 8000}, {"sample_rate": 16000}))
    fitted = restored(ls.Adapter(x=ls.Field("wave")).fit(first))
    with pytest.raises(ls.InputError, match="sample_rate"):
        ls.DataLoader(second, batcher=fitted)


def test_an_adapter_keeps_the_values_of_a_label_that_it_has_not_seen():
    ages, older = map(ls.open, stores({"y": [20, 30]}, {"y": [70.0, np.nan]}, label="y"))
    assert ls.Adapter(y=ls.Field("label")).fit(ages)(older[:])["y"].tolist() == [70, -1]
    fitted = ls.Adapter(y=ls.Field("label")).fit(ls.Dataset.from_arrays({"label": [20.5]}))
    assert np.array_equal(fitted(older[:])["y"], [70, np.nan], equal_nan=True)


def test_a_writer_names_no_patient_whose_rows_it_was_not_given():
    ls.convert({"patient": ["anna", "ben", "carl"]}, "a.zarr", categorical=["patient"])
    with ls.Writer("b.zarr") as writer:
        for patient in ("anna", "carl"):
            writer.extend(ls.open("a.zarr").where("patient", patient))
    assert names(ls.open("b.zarr"), "patient") == ["anna", "carl"]
    assert "ben" not in ls.open("b.zarr").columns["patient"].classes


def test_a_batch_of_another_store_corrects_rows_by_name(pets):
    ls.update("a.zarr", [0, 1], pets[1][:])
    assert names(ls.open("a.zarr")) == ["dog", "bird", "dog"]


def test_a_file_is_known_by_its_content_and_not_by_its_name():
    for value in (1, 2):
        Path("day.csv").write_text(f"x\n{value}\n")
        ls.convert("day.csv", "a.zarr", append=value > 1)
    Path("day.csv").rename("copy.csv")
    with pytest.raises(ls.InputError, match="already has"):
        ls.convert("copy.csv", "a.zarr", append=True)
    assert ls.open("a.zarr")["x"][:].tolist() == [1, 2]


@pytest.mark.parametrize("classes", [["True", "False"], ["true", "false"], ["false", "maybe", "true"]])
def test_a_bool_is_the_class_that_spells_it(classes):
    true, false = (next(name for name in classes if name.lower() == word) for word in ("true", "false"))
    with ls.Writer("a.zarr", {"paid": ls.Column("int8", classes=classes)}) as writer:
        for value in (True, False, False):
            writer.append({"paid": value})
    ls.update("a.zarr", [2], {"paid": True})
    store = ls.open("a.zarr")
    assert names(store, "paid") == [true, false, true]
    assert (store["paid"] == np.True_).tolist() == [True, False, True]
    fitted = ls.Adapter(y=ls.Field("paid")).fit(store)
    assert fitted.inverse("y", fitted({"paid": [True, False]})["y"]).tolist() == [true, false]
