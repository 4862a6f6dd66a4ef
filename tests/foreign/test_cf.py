"""Files that xarray, netCDF4 and h5netcdf wrote read as those libraries read them."""

import pickle
import warnings

import h5netcdf
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support.netcdf import netCDF4

import lumen_store as ls

WRITERS = {
    "netcdf4.nc": lambda cube, path: cube.to_netcdf(path, engine="netcdf4", unlimited_dims=["time"]),
    "h5netcdf.nc": lambda cube, path: cube.to_netcdf(path, engine="h5netcdf"),
    "v3.zarr": lambda cube, path: cube.to_zarr(path, consolidated=False),
    "v2.zarr": lambda cube, path: cube.to_zarr(path, consolidated=False, zarr_format=2),
}
ALONG_TIME = {
    "packed",
    "single",
    "gaps",
    "count",
    "plain",
    "wet",
    "lead",
    "seen",
    "time",
    "time_bounds",
    "run",
}


def climate():
    values = np.random.default_rng(0).normal(285, 9, (6, 6, 5))
    values[1, 2, 3] = np.nan
    axes, times = ("time", "lat", "lon"), pd.date_range("2020-02-27", periods=6, freq="36h")
    cube = xr.Dataset(
        {
            **dict.fromkeys(["packed", "single", "gaps", "plain"], (axes, values)),
            "count": ("time", [1, 2, np.nan, 4, 5, 6]),
            "wet": ("time", [True, False] * 3),
            "lead": ("time", pd.to_timedelta(range(6), "h")),
            "seen": ("time", times.insert(0, pd.NaT)[:6]),
            "time_bounds": (("time", "side"), np.stack([times, times + pd.Timedelta("1D")], 1)),
            "height": (("lat", "lon"), values[0]),
        },
        {"time": times, "lat": np.arange(6.0), "lon": np.arange(5.0), "run": ("time", list("abcdeé"))},
    )
    cube.time.attrs["bounds"], cube.time.encoding["units"] = "time_bounds", "hours since 1900-01-01"
    tiles = {"chunksizes": (2, 4, 3), "zlib": True, "shuffle": True, "chunks": (2, 4, 3)}
    packing = {"dtype": "int16", "_FillValue": -32768, **tiles}
    cube.packed.encoding = {"scale_factor": 0.01, "add_offset": 280.0, **packing}
    cube.single.encoding = {"scale_factor": np.float32(0.01), "add_offset": np.float32(280), **packing}
    cube.gaps.encoding = {"dtype": "float32", "_FillValue": 1e20}
    cube["count"].encoding = {"dtype": "int8", "_FillValue": -1}
    return cube


@pytest.fixture(scope="module", params=WRITERS)
def file(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("cf") / request.param
    with warnings.catch_warnings(action="ignore"):  # Zarr 3 has no specification for fixed-length text.
        WRITERS[request.param](climate(), path)
    return path


def by_xarray(path, **options):
    more = {"engine": "zarr", "consolidated": False} if path.suffix == ".zarr" else {}
    return xr.load_dataset(path, **more, **options)


def assert_same(store, theirs):
    for name in store.columns:
        ours, expected = store[name][:], theirs[name].values
        if ours.dtype.kind == "T":
            assert ours.tolist() == expected.tolist()
        else:
            assert ours.dtype == expected.dtype, name
            np.testing.assert_array_equal(ours, expected, name)


def test_decoded_values_are_those_of_xarray(file, tmp_path):
    store, theirs = ls.open(file, decode_cf=True), by_xarray(file)
    assert set(store.columns) == ALONG_TIME  # Not `lat` and `height`, though they are as long as `time`.
    assert "first axis is 'lat'" in store.describe()["left_out"]["height"]
    assert store.describe()["columns"]["packed"]["read_path"] == "fast"
    assert_same(pickle.loads(pickle.dumps(store)), theirs)
    np.testing.assert_array_equal(store["packed"][[4, 1], 2:, 3], theirs.packed.values[[4, 1], 2:, 3])
    assert store.stats("packed").mean == pytest.approx(float(theirs.packed.mean()))
    (batch,) = ls.DataLoader(store, 6, shuffle=True)
    np.testing.assert_array_equal(batch["packed"], theirs.packed.sel(time=batch["time"]))
    report = ls.convert(file, tmp_path / "a.zarr", decode_cf=True)
    assert_same(ls.open(report.path), theirs)
    assert any("height" in note for note in report.notes)


def test_packed_values_are_decoded_unless_the_stored_numbers_are_asked_for(file, tmp_path):
    names = ["packed", "gaps", "plain", "time"]
    store = pickle.loads(pickle.dumps(ls.open(file, columns=names)))
    assert_same(store, by_xarray(file, decode_times=False))
    assert_same(ls.open(file, columns=names, decode_cf=False), by_xarray(file, decode_cf=False))
    assert_same(ls.open(ls.convert(file, tmp_path / "a.zarr").path), by_xarray(file))


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF4_CLASSIC"])
def test_a_file_of_netcdf4_reads_as_netcdf4_reads_it(tmp_path, format):
    with netCDF4.Dataset(tmp_path / "a.nc", "w", format=format) as file:
        for name, size in {"time": None, "y": 7, "letters": 4}.items():
            file.createDimension(name, size)
        packed = file.createVariable("t", "i2", ("time", "y"), zlib=True, chunksizes=(2, 3), fill_value=-999)
        packed.scale_factor, packed.add_offset = 0.5, 100.0
        packed[0], packed[5] = np.arange(7), np.arange(7) + 0.5  # The rows between are never written.
        unsigned = file.createVariable("u", "i1", "time")
        unsigned._Unsigned = "true"
        unsigned[:] = np.arange(6, dtype="u1") * 50
        missing = file.createVariable("m", "f4", "time")
        missing.missing_value = np.float32(-9999)
        missing[:] = [1, 2, -9999, 4, 5, 6]
        names = np.array([name.encode() for name in ("a", "été"[:2], "", "four", "b", "c")], "S4")
        file.createVariable("name", "S1", ("time", "letters"))[:] = names.view("S1").reshape(6, 4)
    store = ls.open(tmp_path / "a.nc", decode_cf=True)
    with netCDF4.Dataset(tmp_path / "a.nc") as file:
        for name in "tum":
            np.testing.assert_array_equal(store[name][:], file[name][:].astype(float).filled(np.nan))
    assert store["name"][:].tolist() == [name.decode() for name in names]


def times_file(path, values, **attributes):
    with h5netcdf.File(path, "w") as file:
        file.dimensions["time"] = len(values)
        file.create_variable("time", ("time",), data=np.array(values)).attrs.update(attributes)
    return path


@pytest.mark.parametrize(
    ("values", "units", "last"),
    [
        ([0.5, 1.25], "days since 2000-01-01", "2000-01-02T06"),
        ([17_067_072.0, 17_067_078.0], "hours since 0001-01-01 00:00:00", "1948-01-01T06"),
        ([0, 109_573], "days since 2000-01-01", "2300-01-01"),
    ],
)
def test_times_of_any_range_have_one_type(tmp_path, values, units, last):
    store = ls.open(times_file(tmp_path / "a.nc", values, units=units), decode_cf=True)
    assert store[1]["time"] == np.datetime64(last)
    assert store[0]["time"].dtype == store[1]["time"].dtype == store.columns["time"].dtype


@pytest.mark.parametrize(
    "attributes",
    [{"units": "days since 2000-01-01", "calendar": "360_day"}, {"units": "months since 2000-01-01"}],
)
def test_times_that_numpy_lacks_stay_numbers_with_a_warning(tmp_path, attributes):
    with pytest.warns(ls.LumenStoreWarning, match="'time' stays numbers of '.* since 2000"):
        store = ls.open(times_file(tmp_path / "a.nc", [0, 59], **attributes), decode_cf=True)
    assert store["time"][:].tolist() == [0, 59]


@pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")
def test_a_time_out_of_range_is_an_error_and_not_another_date(tmp_path):
    store = ls.open(
        times_file(tmp_path / "a.nc", [0, 200_000, 2], units="days since 2000-01-01"), decode_cf=True
    )
    with pytest.raises(ls.FormatError, match="'time' can't be decoded"):
        store[:]


def year(path, start, scale=0.01, lat=(1.0, 2.0, 3.0), units="K", calendar="standard"):
    """Write a file with a scale, an offset and time units of its own, and return it as xarray reads it."""
    times = xr.date_range(str(start), periods=3, calendar=calendar, use_cftime=calendar != "standard")
    values = np.random.default_rng(start).normal(285, 5, (3, 3, 4))
    cube = xr.Dataset(
        {"t": (("time", "lat", "lon"), values, {"units": units})}, {"time": times, "lat": [*lat]}
    )
    packing = {"dtype": "i2", "scale_factor": scale, "add_offset": start / 7, "_FillValue": -32768}
    cube.to_netcdf(path, engine="h5netcdf", encoding={"t": packing})
    return xr.load_dataset(path)


@pytest.fixture
def years(tmp_path):
    each = [year(tmp_path / f"{2000 + n}.nc", 2000 + n, 0.01 * (n + 1)) for n in range(3)]
    return tmp_path / "*.nc", xr.concat(each, "time")


def test_each_file_of_a_set_is_decoded_by_its_own_attributes_or_refused(years, tmp_path):
    pattern, theirs = years
    assert_same(pickle.loads(pickle.dumps(ls.open(pattern, decode_cf=True))), theirs)
    assert_same(ls.open(pattern), theirs)
    assert_same(ls.open(ls.convert(pattern, tmp_path / "part-*.zarr", decode_cf=True).path), theirs)
    for name, attribute in (("t", "scale_factor=0.02"), ("time", "units='days since 2001")):
        with pytest.raises(ls.FormatError, match=f"'{name}' has {attribute}.*2001.nc.*decode_cf=True"):
            ls.open(pattern, columns=[name], decode_cf=False)


def test_marks_and_audit_follow_the_dates_of_files_that_each_count_from_their_own(years, tmp_path):
    (pattern, theirs), sidecar = years, tmp_path / "marks.zarr"
    ls.mark_folds(pattern, 3, order_by="time", sidecar=sidecar)
    marked = ls.open(pattern, sidecar=sidecar, decode_cf=True)
    assert marked["fold"][:].tolist() == (theirs.time.dt.year - 2000).values.tolist()
    assert ls.audit(pattern, sidecar=sidecar).ok and ls.verify(pattern).ok
    year(tmp_path / "2001.nc", 1991, 0.02)
    with pytest.raises(ls.InputError, match=r"2001\.nc"):
        ls.open(pattern, sidecar=sidecar, decode_cf=True)


def test_a_sidecar_fits_a_file_whether_it_is_decoded_or_not(file, tmp_path):
    sidecar = tmp_path / "marks.zarr"
    ls.mark_folds(file, 2, order_by="time", sidecar=sidecar)
    assert ls.open(file, sidecar=sidecar, decode_cf=True)["fold"][:].tolist() == [0, 0, 0, 1, 1, 1]
    copy = ls.open(ls.convert(file, tmp_path / "a.zarr", sidecar=sidecar, decode_cf=True).path)
    assert "starts" not in copy.describe()["marks"]["fold"]  # They were in hours since 1900.


def test_an_update_never_leaves_packed_numbers_to_be_taken_for_values(tmp_path):
    path, sidecar = tmp_path / "a.nc", tmp_path / "side.zarr"
    expected = year(path, 2000).t.values
    with pytest.raises(ls.InputError, match="decode_cf=True"):
        ls.update(ls.open(path, decode_cf=False), 1, {"t": 300}, sidecar=sidecar)
    ls.update(path, 1, {"t": 300}, sidecar=sidecar)
    expected[1] = 300
    np.testing.assert_array_equal(ls.open(path, sidecar=sidecar, decode_cf=True)["t"][:], expected)


def test_a_copy_of_undecoded_times_says_what_it_loses(tmp_path):
    year(tmp_path / "a.nc", 2000)
    report = ls.convert(tmp_path / "a.nc", tmp_path / "a.zarr", columns=["time"], decode_cf=False)
    assert "without its units='days since 2000" in " ".join(report.notes)


@pytest.mark.parametrize(
    ("other", "message"), [({"lat": (3.0, 2.0, 1.0)}, "coordinates"), ({"units": "degC"}, "'K'.*'degC'")]
)
def test_another_grid_or_unit_is_refused_in_a_set_and_in_an_append(years, tmp_path, other, message):
    ls.convert(years[0], tmp_path / "a.zarr")
    year(tmp_path / "2003.nc", 2003, **other)
    with pytest.raises(ls.FormatError, match=f"2003.nc.*{message}"):
        ls.open(years[0])
    with pytest.raises(ls.InputError, match=message):
        ls.convert(tmp_path / "2003.nc", tmp_path / "a.zarr", append=True)


def test_times_that_stay_numbers_must_count_from_one_date(tmp_path):
    for start in (2000, 2001):
        year(tmp_path / f"{start}.nc", start, calendar="noleap")
    with pytest.raises(ls.FormatError, match=r"'time'.*noleap.*open_mfdataset"):
        ls.open(tmp_path / "*.nc", decode_cf=True)
    assert len(ls.open(tmp_path / "*.nc", decode_cf=True, columns=["t"])) == 6


def test_arrays_along_other_axes_stop_no_mark_or_check(tmp_path):
    for number in range(2):
        cube = xr.Dataset(
            {"t": (("time", "lat"), np.arange(6).reshape(2, 3) + number), "land": ("lat", [0, 1, 1])}
        )
        cube.to_netcdf(tmp_path / f"{number}.nc", engine="h5netcdf")
    pattern, sidecar = tmp_path / "*.nc", tmp_path / "marks.zarr"
    ls.mark_folds(pattern, 2, sidecar=sidecar)
    assert ls.audit(pattern, sidecar=sidecar).ok and ls.verify(pattern).ok
    assert list(ls.open(pattern, sidecar=sidecar, decode_cf=True).columns) == ["t", "fold"]


def test_records_that_were_never_written_read_as_netcdf_reads_them(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("time", None)
        file.createDimension("depth", 2)
        file.createVariable("long", "i4", ("time",))[:5] = range(5)
        file.createVariable("depth", "i2", ("time", "depth"), fill_value=-9)[:2] = [[1, 2], [3, 4]]
        file.createVariable("name", str, ("time",))[0] = "first"
    with ls.open(tmp_path / "a.nc") as store, xr.open_dataset(tmp_path / "a.nc") as expected:
        assert set(store.columns) == {"long", "depth", "name"}
        for name in store.columns:
            np.testing.assert_array_equal(store[name][:], expected[name].values)
        np.testing.assert_array_equal(store["depth"][[1, 4], 1], [4, np.nan])


def test_files_of_one_time_each_are_not_joined_along_another_axis(tmp_path):
    paths = [tmp_path / "a.nc", tmp_path / "b.nc"]
    for day, path in enumerate(paths):
        coordinates = {"time": np.datetime64(day, "D").astype("M8[ns]"), "lat": [1, 2, 3]}
        xr.Dataset({"t": (("lat", "lon"), np.full((3, 4), day))}, coordinates).to_netcdf(path)
    with pytest.raises(ls.FormatError, match="concat_dim='time'"):
        ls.open(paths)
    pytest.importorskip("dask")  # open_mfdataset needs it.
    with xr.open_mfdataset(paths, combine="nested", concat_dim="time") as days:
        assert ls.convert(days, tmp_path / "days.zarr").rows == 2
    assert len(ls.open(paths, columns=["t"])) == 6


def test_a_netcdf_3_file_is_refused_with_the_call_that_reads_it(tmp_path):
    xr.Dataset({"x": ("time", [1.0, 2])}).to_netcdf(tmp_path / "a.nc", format="NETCDF3_CLASSIC")
    with pytest.raises(ls.FormatError, match="xarray.open_dataset"):
        ls.convert(tmp_path / "a.nc", tmp_path / "a.zarr")
    with xr.open_dataset(tmp_path / "a.nc") as opened:
        assert ls.convert(opened, tmp_path / "a.zarr").rows == 2
