"""A fitted adapter takes data in the forms that people have, and gives predictions back in their units."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import lumen_store as ls

PARTS = ["year", "month", "day", "weekday", "hour", "minute", "day_of_year"]
rng = np.random.default_rng(0)
RIDES = pd.DataFrame(
    {
        "miles": rng.gamma(2, 2, 60),
        "seats": rng.integers(1, 5, 60),
        "zone": rng.choice(["east", "north", "west"], 60),
        "stop": rng.choice([4, 132, 260], 60),
        "pickup": pd.Timestamp("1965-01-01") + pd.to_timedelta(rng.integers(0, 40_000_000, 60), "min"),
        "fare": rng.normal(20, 5, 60),
    }
)


@pytest.fixture(scope="module")
def rides(tmp_path_factory):
    path = tmp_path_factory.mktemp("rides") / "rides.zarr"
    ls.convert(RIDES, path, categorical=["zone", "stop"], pack={"trip": ["miles", "seats"]})
    return ls.open(path)


def restored(fitted):
    other = ls.Adapter()
    other.load_state_dict(json.loads(json.dumps(fitted.state_dict())))
    return other


@pytest.fixture(scope="module")
def fitted(rides):
    x = ls.Field(
        "trip",
        "zone",
        "stop",
        "pickup",
        one_hot=["zone", "stop"],
        parts=["hour"],
        standardize="element",
        fill="mean",
        unknown="missing",
    )
    return restored(ls.Adapter(x=x, y=ls.Field("fare", standardize="global")).fit(rides))


def by_scikit_learn(new):
    def numbers(frame):
        return np.column_stack([frame["miles"], frame["seats"], frame["pickup"].dt.hour])

    scaled = np.nan_to_num(StandardScaler().fit(numbers(RIDES)).transform(numbers(new)))
    codes = OneHotEncoder(handle_unknown="ignore", sparse_output=False).fit(RIDES[["zone", "stop"]])
    return np.column_stack([scaled[:, :2], codes.transform(new[["zone", "stop"]]), scaled[:, 2]])


def as_text(frame):
    return frame.assign(stop=frame["stop"].astype(str), pickup=frame["pickup"].astype(str))


def as_store(frame, path):
    ls.convert(frame, path, categorical=["zone", "stop"])
    return ls.open(path)


@pytest.mark.parametrize(
    "form",
    [
        lambda frame, path: frame,
        lambda frame, path: frame.convert_dtypes(),
        lambda frame, path: frame.assign(
            pickup=frame["pickup"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
        ),
        lambda frame, path: as_text(frame).to_dict("list"),
        lambda frame, path: as_text(frame).to_dict("records"),
        lambda frame, path: pytest.importorskip("polars").from_pandas(frame),
        lambda frame, path: pytest.importorskip("pyarrow").Table.from_pandas(frame),
        as_store,
        lambda frame, path: as_store(frame, path).to_pandas(),
    ],
)
def test_new_data_in_any_form_gives_what_scikit_learn_gives(fitted, tmp_path, form):
    new = RIDES[:5].drop(columns="fare").iloc[:, ::-1].copy()
    new.loc[0, ["zone", "stop"]] = "south", 7
    new.loc[1, ["miles", "zone", "pickup"]] = np.nan, None, pd.NaT
    found = fitted(form(new, tmp_path / "new.zarr"), fields=["x"])
    assert list(found) == ["x"] and np.allclose(found["x"], by_scikit_learn(new), atol=1e-5)


def test_its_own_rows_give_the_same_as_a_batch_a_frame_and_one_row(fitted, rides):
    expected = fitted(rides[:])["x"]
    assert np.array_equal(fitted(rides.to_pandas())["x"], expected)
    assert np.array_equal(fitted(as_text(RIDES).iloc[3].to_dict())["x"], expected[3:4])


def test_parts_of_times_are_those_of_pandas(rides):
    times = RIDES["pickup"].dt
    expected = np.column_stack([getattr(times, part) for part in PARTS])
    assert np.array_equal(ls.Adapter(x=ls.Field("pickup", parts=PARTS)).fit(rides)(RIDES)["x"], expected)
    codes = ls.Adapter(x=ls.Field("pickup", parts=["month", "year"], one_hot=True)).fit(rides)
    assert np.array_equal(codes(RIDES)["x"][:, :12], np.eye(12)[times.month - 1])
    assert np.array_equal(codes.inverse("x", codes(RIDES)["x"])["pickup_year"], times.year)
    assert not codes({"pickup": [None]})["x"].any()


def test_fill_replaces_missing_and_unknown_classes_and_gaps_that_training_lacked():
    columns = {"zone": ls.Column("uint8", classes=["a", "b"])}
    train = ls.Dataset.from_arrays({"zone": [0, 1], "seats": [2, 4], "hall": [3, 4]}, columns=columns)
    adapter = ls.Adapter(
        zone=ls.Field("zone", unknown="missing", fill=2),
        seats=ls.Field("seats", fill="mean"),
        hall=ls.Field("hall", one_hot=True, unknown="missing"),
    )
    fitted = restored(adapter.fit(train))
    found = fitted({"zone": ["b", "new", None], "seats": [1, None, 5], "hall": [4, 9, None]})
    assert [cells.tolist() for cells in found.values()] == [[1, 2, 2], [1, 3, 5], [[0, 1], [0, 0], [0, 0]]]
    assert fitted.inverse("zone", found["zone"]).tolist() == ["b", None, None]


def test_pad_to_gives_every_batch_one_shape():
    clips = ls.Dataset.from_arrays({"wave": [[1.0], [2, 3, 4, 5], [6, 7]], "even": np.ones((3, 2))})
    adapter = ls.Adapter(
        x=ls.Field("wave", pad_to=3), y=ls.Field("even", pad_to=3, pad_value=-1, layout="channels_first")
    )
    batches = list(ls.DataLoader(clips, 2, batcher=adapter))
    assert [batch["x"].tolist() for batch in batches] == [[[1, 0, 0], [2, 3, 4]], [[6, 7, 0]]]
    assert (batches[0]["x_shape"].tolist(), batches[1]["y"].tolist()) == ([[1], [3]], [[[1, 1, -1]]])
    assert adapter.fit(clips).columns["x"].shape == (3,)


@pytest.mark.parametrize(
    "options",
    [
        {"scale": 1 / 255},
        {"standardize": "channel", "layout": "channels_first"},
        {"standardize": "element", "flatten": True},
    ],
)
def test_the_inverse_gives_the_stored_values_back(options):
    images = rng.integers(0, 255, (9, 4, 5, 3))
    images[..., 2] = 7
    fitted = ls.Adapter(x=ls.Field("image", channel_axis=-1, **options)).fit(
        ls.Dataset.from_arrays({"image": images})
    )
    assert np.allclose(fitted.inverse("x", fitted({"image": images})["x"]), images, atol=1e-3)


def test_the_inverse_takes_tensors_and_scores(fitted, rides):
    torch = pytest.importorskip("torch")
    output = torch.tensor(fitted(rides)["y"], requires_grad=True)[:, None]
    assert torch.allclose(fitted.inverse("y", output), torch.tensor(RIDES["fare"].to_numpy("f4")))
    zones = ls.Adapter(y=ls.Field("zone")).fit(rides)
    for output in (torch.tensor([2, 0]), torch.tensor([[0.0, 1, 5], [3, 2, 1]]).bfloat16(), [[2], [0]]):
        assert zones.inverse("y", output).tolist() == ["west", "east"]
    with pytest.raises(ls.InputError, match="output > 0.5"):
        zones.inverse("y", [0.3, 0.9])
    with pytest.raises(ls.InputError, match=r"shape \(2, 7\)"):
        fitted.inverse("y", np.zeros((2, 7)))


def test_a_device_gives_what_numpy_gives(fitted, tmp_path):
    pytest.importorskip("torch")
    from lumen_store.torch import DataLoader

    new = RIDES.assign(zone=["south", *RIDES["zone"][1:]])
    ls.convert(new, tmp_path / "new.zarr", categorical=["zone", "stop"], pack={"trip": ["seats", "miles"]})
    (batch,) = DataLoader(ls.open(tmp_path / "new.zarr"), 60, batcher=fitted, device="cpu")
    assert np.allclose(batch["x"].numpy(), by_scikit_learn(new), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fare": None}, r"no column 'fare'.*fields="),
        ({"seats": None}, "nor its members 'seats'"),
        ({"miles": ["far"]}, "'miles' needs numbers, but row 0 has 'far'"),
        ({"pickup": ["noon"]}, "'pickup' needs times"),
        ({"stop": [132]}, "give the text '132'"),
        ({"zone": ["east", "west"]}, "one length"),
    ],
)
def test_bad_data_is_named(fitted, change, message):
    row = as_text(RIDES[:1]).to_dict("list") | change
    with pytest.raises(ls.LumenStoreError, match=message):
        fitted({name: cells for name, cells in row.items() if cells})


def test_an_unknown_class_names_the_option_that_takes_it(rides):
    with pytest.raises(ls.InputError, match="'south'.*unknown=\"missing\""):
        ls.Adapter(x=ls.Field("zone", one_hot=True)).fit(rides)({"zone": ["south"]})


def test_one_row_is_served_with_no_library_of_storage(fitted):
    row = json.dumps(as_text(RIDES).iloc[0].to_dict())
    code = (
        "import json, sys, lumen_store as ls; a = ls.Adapter(); a.load_state_dict(json.loads(sys.argv[1]));"
        "print(a(json.loads(sys.argv[2]))['x'].tolist()); assert not {'h5py', 'zarr', 'pyarrow'} & set(sys.modules)"
    )
    served = subprocess.check_output([sys.executable, "-c", code, json.dumps(fitted.state_dict()), row])
    assert json.loads(served) == fitted(RIDES[:1])["x"].tolist()


def test_row_numbers_are_those_of_the_store(rides):
    view = rides.where("zone", "east").select(slice(None, None, -1)).map(dict).load()
    assert view.row_numbers().tolist() == np.flatnonzero(RIDES["zone"] == "east")[::-1].tolist()
    with pytest.raises(ls.InputError, match="several stores"):
        ls.concat(
            [rides.select(columns=["fare"]), ls.Dataset.from_arrays({"fare": rides["fare"][:2]})]
        ).row_numbers()


@pytest.mark.parametrize("form", [pa.table, pa.record_batch, dict])
def test_a_null_in_an_arrow_dictionary_is_no_class(rides, form):
    fitted = ls.Adapter(zone=ls.Field("zone")).fit(rides)
    zones = pa.array(["west", None, "north"]).dictionary_encode()
    zones = zones if form is pa.record_batch else pa.chunked_array([zones])
    assert fitted.inverse("zone", fitted(form({"zone": zones}))["zone"]).tolist() == ["west", None, "north"]


def test_a_null_in_an_arrow_dictionary_is_stored_as_missing():
    stops = pa.chunked_array([pa.array([4, None, 132]).dictionary_encode()])
    np.testing.assert_array_equal(ls.Dataset.from_arrays({"stop": stops})["stop"][:], [4, np.nan, 132])


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_a_masked_value_is_missing(rides, dtype):
    fitted = ls.Adapter(x=ls.Field("fare", fill=0)).fit(rides)
    assert fitted({"fare": np.ma.masked_equal(np.array([7, -999], dtype), -999)})["x"].tolist() == [7, 0]


def test_scores_whose_axis_of_classes_is_unclear_are_refused():
    tags = ls.Dataset.from_arrays(
        {"y": [[0, 1]]}, columns={"y": ls.Column("int64", (2,), classes=["a", "b"])}
    )
    fitted, scores = ls.Adapter(y=ls.Field("y")).fit(tags), np.array([[[0.1, 0.2], [0.9, 0.8]]])
    with pytest.raises(ls.InputError, match=r"scores.argmax\(1\)"):
        fitted.inverse("y", scores)
    assert fitted.inverse("y", scores.argmax(1)).tolist() == [["b", "b"]]
