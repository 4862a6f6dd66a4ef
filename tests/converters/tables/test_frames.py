import subprocess
import sys
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from lumen_store.core.errors import LumenStoreWarning

pytestmark = pytest.mark.usefixtures("block_sizes")

ORDER = ["low", "medium", "high"]
NOON = datetime(2024, 1, 2, 12)


@pytest.fixture(params=["frame", "parquet"])
def convert(request, tmp_path, drain):
    def convert(frame, **options):
        if request.param == "frame":
            return drain(frame, **options)
        save = frame.to_parquet if isinstance(frame, pd.DataFrame) else frame.write_parquet
        save(tmp_path / "t.parquet", row_group_size=2)
        return drain([tmp_path / "t.parquet"], **options)

    return convert


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (pd.array([1, None], "Int8"), [1, None]),
        (pd.array([0.5, None], "Float32"), [0.5, None]),
        (pd.array([True, None], "boolean"), [1, None]),
        (pd.array(["a", None], "string"), ["a", ""]),
        (pd.Categorical([3, None]), [3, None]),
        (pd.DatetimeIndex([NOON], tz="Europe/Paris").as_unit("ms"), ["2024-01-02T11:00:00.000"]),
        (pd.TimedeltaIndex([timedelta(seconds=1), None]).as_unit("us"), ["1000000 microseconds", None]),
        (pd.arrays.IntervalArray.from_tuples([(0, 1.5), None], closed="left"), ["[0.0, 1.5)", ""]),
        ([np.arange(2), np.arange(1)], [[0, 1], [0]]),
        ([Decimal("1.5"), None], [1.5, None]),
        ([date(2024, 1, 2), None], ["2024-01-02", None]),
    ],
)
def test_each_type_of_pandas_keeps_its_values(convert, cells, values):
    assert convert(pd.DataFrame({"x": cells})).values == {"x": values}


@pytest.mark.parametrize(
    ("cells", "dtype", "values"),
    [
        ([1, None], pl.UInt16, [1, None]),
        ([Decimal("1.25")], pl.Decimal(5, 2), [1.25]),
        (["b", None], pl.Categorical, ["b", ""]),
        ([b"\xff"], pl.Binary, [b"\xff"]),
        ([NOON], pl.Datetime("ms", "UTC"), ["2024-01-02T12:00:00.000"]),
        ([time(0, 0, 1)], pl.Time, ["1000000000 nanoseconds"]),
        ([timedelta(seconds=1)], pl.Duration("ms"), ["1000 milliseconds"]),
        ([[[1, 2]], [[3, 4]]], pl.Array(pl.Int8, (1, 2)), [[[1, 2]], [[3, 4]]]),
        ([["a"], []], pl.List(pl.String), ['["a"]', "[]"]),
        ([None], pl.Null, [None]),
    ],
)
def test_each_type_of_polars_keeps_its_values(convert, cells, dtype, values):
    assert convert(pl.DataFrame({"x": pl.Series(cells, dtype=dtype)})).values == {"x": values}


@pytest.mark.parametrize(
    ("frame", "values"),
    [
        (pd.DataFrame({"x": pd.arrays.SparseArray([0, 2.5, np.nan])}), [0, 2.5, None]),
        (pd.DataFrame({"x": [1.5, "n/a", "2"]}), [1.5, None, 2]),
        (pd.DataFrame({"x": [date(2024, 1, 1), NOON]}), ["2024-01-01T00:00:00", "2024-01-02T12:00:00"]),
        (pd.DataFrame({"x": [np.eye(2), np.eye(2)]}), [[[1, 0], [0, 1]]] * 2),
        (pl.DataFrame({"x": pl.Series([1, 2], dtype=pl.Object)}), [1, 2]),
        (pl.DataFrame({"x": pl.Series([1, -2], dtype=pl.Int128)}), [1, -2]),
    ],
)
def test_columns_that_a_frame_cannot_export_keep_their_values(drain, frame, values):
    assert drain(frame).values == {"x": values}


@pytest.mark.parametrize(
    ("cells", "texts"),
    [
        ([1.2, "<0.5"], ["1.2", "<0.5"]),
        ([1.5, True], ["1.5", "true"]),
        ([1 + 2j], ["(1+2j)"]),
        ([2**70], [str(2**70)]),
    ],
)
def test_objects_that_no_type_holds_are_text_with_a_warning(drain, cells, texts):
    frame = pd.DataFrame({"x": cells})
    with pytest.warns(LumenStoreWarning, match="'x'.*kept as text"):
        assert drain(frame).values == {"x": texts}
    assert drain(frame, dtypes={"x": str}).values == {"x": texts}
    assert frame["x"].tolist() == cells


def test_a_period_is_the_time_of_its_start(convert):
    cells = convert(pd.DataFrame({"x": pd.PeriodIndex(["2020Q2", None], freq="Q")})).values["x"]
    assert (cells[0][:19], cells[1]) == ("2020-04-01T00:00:00", None)


def test_pandas_types_in_a_file_are_known_before_pandas_is_imported(tmp_path):
    frame = pd.DataFrame({"p": pd.period_range("2020-03", periods=1, freq="M"), "i": pd.interval_range(0, 1)})
    frame.to_parquet(tmp_path / "t.parquet")
    script = (
        "import lumen_store as ls; ls.convert('t.parquet', 't.zarr'); print(*ls.open('t.zarr')[0].values())"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.startswith("2020-03-01") and output.endswith(" (0, 1]\n")


def test_intervals_are_classes_in_the_order_of_their_bounds(drain):
    table = drain(pd.DataFrame({"x": pd.cut([50, 1, 7, 200], [0, 5, 10, 100])}), label="x")
    assert [name[:3] for name in table.info.columns["label"].classes] == ["(0,", "(5,", "(10"]
    assert table.values["label"] == ["(10, 100]", "(0, 5]", "(5, 10]", None]


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"x": pd.Categorical(ORDER[::-1], ORDER, ordered=True)}),
        pl.DataFrame({"x": pl.Series(ORDER[::-1], dtype=pl.Enum(ORDER))}),
    ],
)
def test_ordered_categories_keep_their_order_also_where_rows_lack_some(convert, frame):
    for rows in (frame, frame[:1]):
        table = convert(rows, label="x")
        assert table.info.columns["label"].classes == tuple(ORDER)
        assert table.values["label"] == ORDER[::-1][: len(rows)]


def test_a_named_index_is_a_column(convert):
    frame = pd.DataFrame({"a": [1, 2, 3]}, index=pd.RangeIndex(2000, 2006, 2, name="year"))
    expected = {"a": [1, 2, 3], "year": [2000, 2002, 2004]}
    assert convert(frame).values == convert(frame.set_index("a", append=True)).values == expected
    assert convert(frame, columns="year").values == {"year": expected["year"]}
    assert list(convert(frame.rename_axis(None)).values) == ["a"]
