import itertools
from datetime import UTC, date, datetime, time
from decimal import Decimal

import deltalake
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lumen_store as ls
from lumen_store.converters.tables.arrow import ParquetSource
from lumen_store.converters.tables.options import TableOptions
from lumen_store.core.errors import InputError, LumenStoreWarning
from lumen_store.core.schema import Column

pytestmark = pytest.mark.usefixtures("block_sizes")

LONG = 2**53 + 1


@pytest.fixture(params=["parquet", "stream", "arrow"])
def convert(request, tmp_path, drain):
    def convert(data, **options):
        table = pa.table(data)
        if request.param == "stream":
            return drain(table.to_reader(2), **options)
        if request.param == "arrow":
            with pa.ipc.new_file(tmp_path / "t.arrow", table.schema) as file:
                file.write_table(table, 2)
            return drain([tmp_path / "t.arrow"], **options)
        pq.write_table(table, tmp_path / "t.parquet", row_group_size=2)
        return drain([tmp_path / "t.parquet"], **options)

    return convert


@pytest.mark.parametrize(
    ("array", "column", "values"),
    [
        (pa.array([1, 2, 3], pa.uint8()), Column("uint8"), None),
        (pa.array([1, 2, None], pa.int32()), Column("float64"), None),
        (pa.array([0.5, None, 2], pa.float32()), Column("float32"), None),
        (pa.array([True, False, True]), Column(bool), None),
        (pa.array([True, False, None]), Column("float64"), None),
        (pa.array([LONG, 1, 2]), Column("int64"), None),
        (pa.nulls(3), Column("float64"), None),
        (pa.array([" 007", "NA", None]), Column(str), [" 007", "NA", ""]),
        (pa.array(["1", "2024-01-01", "1"]).dictionary_encode(), Column(str), None),
        (pa.array([b"\xff", None, b"a"]), Column(bytes), [b"\xff", b"", b"a"]),
        (pa.array([Decimal("1.234"), None]), Column("float64"), [1.234, None]),
        (pa.array([Decimal(LONG)], pa.decimal128(38)), Column("int64"), [LONG]),
        (pa.array([date(2024, 1, 2), None]), Column("M8[D]"), ["2024-01-02", None]),
        (pa.array([datetime(2024, 1, 2, tzinfo=UTC)]), Column("M8[us]"), ["2024-01-02T00:00:00.000000"]),
        (pa.array([time(0, 0, 1)]), Column("m8[us]"), ["1000000 microseconds"]),
        (pa.array([[1, 2], [3, 4], [5, 6]]), Column("int64", (2,)), None),
        (pa.array([[1, 2], [3, 4], [5]]), Column("int64", (None,)), None),
        (pa.array([[1, None], [3, 4], None]), Column("float64", (None,)), [[1, None], [3, 4], []]),
        (pa.array([[[1, 2]], [[3, 4], [5, 6]], []]), Column("int64", (None, 2)), None),
        (pa.array([["é", "b"], []]), Column(str), ['["é", "b"]', "[]"]),
        (pa.array([[{"a": 1}]]), Column(str), ['[{"a": 1}]']),
        (
            pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12).reshape(3, 2, 2)),
            Column("int64", (2, 2)),
            np.arange(12).reshape(3, 2, 2).tolist(),
        ),
        (pa.array([], pa.int8()), Column("int8"), None),
        (pa.array([], pa.list_(pa.int8())), Column("int8", (None,)), None),
    ],
)
def test_every_type_keeps_its_values(convert, array, column, values):
    table = convert({"x": array})
    assert table.info.columns == {"x": column}
    assert table.values["x"] == (values or array.to_pylist())


def test_a_struct_becomes_a_column_for_each_field(convert):
    columns = {"image": [{"bytes": b"a", "size": {"w": 2}}, None], "a.b": [1, 2], "a": [3, 4]}
    assert convert(columns).values == {"image.bytes": [b"a", b""], "image.size.w": [2, None]} | {
        "a.b": [1, 2],
        "a": [3, 4],
    }
    assert convert(columns, columns=["image.size.w", "a.b"]).values == {
        "image.size.w": [2, None],
        "a.b": [1, 2],
    }


def test_options_apply_to_typed_columns(convert):
    columns = {"y": [10, None, 9], "a": [[1, 2]] * 3, "b": [0.5] * 3, "s": ["1", "02", None], "n": [1, 2, 3]}
    table = convert(columns, label="y", pack={"x": ["a", "b"]}, dtypes={"s": "float32", "n": str})
    assert table.info.columns["label"].classes == tuple(map(str, range(11)))
    assert table.values == {
        "label": ["10", None, "9"],
        "x": [[1, 2, 0.5]] * 3,
        "s": [1, 2, None],
        "n": ["1", "2", "3"],
    }
    assert table.info.missing == {"label": 1, "s": 1}


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        ([None, 1, LONG], {}, f"row 3: {LONG} is too long.*--dtypes x=str"),
        ([[[1]], [[2]], [[1], [2, 3]]], {}, "row 3.*different lengths"),
        ([[1], [2], [3, 300]], {"dtypes": {"x": "uint8"}}, "row 3: 300 does not fit uint8"),
        ([date(2024, 1, 2)], {"dtypes": {"x": "int64"}}, "row 1.*can't become int64"),
        ([[b"a"]], {}, "row 1.*--columns"),
    ],
)
def test_a_value_that_would_change_is_refused(convert, cells, options, message):
    with pytest.raises(InputError, match=f"column 'x', {message}"):
        convert({"x": cells}, **options)


def test_long_integers_beside_nulls_can_be_text_or_classes(convert):
    assert convert({"x": [None, LONG]}, dtypes={"x": str}).values["x"] == ["", str(LONG)]
    assert convert({"x": [None, LONG]}, categorical="x").values["x"] == [None, str(LONG)]


def test_parquet_files_share_the_type_that_holds_them_all(tmp_path, drain):
    tables = [
        {"a": pa.array([1], pa.int8()), "b": [None]},
        {"b": [[1]], "a": [0.5]},
        {"a": ["x"], "b": [[2]]},
    ]
    paths = [tmp_path / f"{n}.parquet" for n in range(3)]
    for path, table in zip(paths, tables, strict=True):
        pq.write_table(pa.table(table), path)
    assert drain(paths[:2]).values == {"a": [1, 0.5], "b": [[], [1]]}
    with pytest.warns(LumenStoreWarning, match="2.parquet: column 'a', row 1: 'x' is not a number"):
        assert drain(paths).values["a"] == ["1", "0.5", "x"]
    assert drain(paths, dtypes={"a": str}).values["a"] == ["1", "0.5", "x"]


def test_a_file_with_no_rows_has_no_say_in_the_types(tmp_path, drain):
    paths = [tmp_path / "a.parquet", tmp_path / "b.parquet"]
    for path, cells in zip(paths, [pa.array([], pa.string()), pa.array([1], pa.int8())], strict=True):
        pq.write_table(pa.table({"x": cells}), path)
    assert drain(paths).types == {"x": "int8"}


def test_each_row_group_is_a_piece_that_can_run_again(tmp_path):
    pq.write_table(pa.table({"x": range(5)}), tmp_path / "t.parquet", row_group_size=2)
    source = ParquetSource([tmp_path / "t.parquet"], TableOptions())
    source.describe()
    pieces = list(source.batches())
    runs = [[x for batch in piece() for x in batch["x"]] for piece in pieces * 2]
    assert runs == [[0, 1], [2, 3], [4]] * 2


def test_frames_of_pandas_and_polars_are_sources(drain):
    data = {"k": ["b", "a", "b"], "x": [0.5, 1.5, 2.5], "v": [[1], [2, 3], []]}
    expected = {"label": data["k"], "x": data["x"], "v": data["v"]}
    frames = [
        pd.DataFrame(data, index=[7, 3, 5]).astype({"k": "category"}),
        pl.DataFrame(data),
        pl.DataFrame(data).cast({"k": pl.Categorical}),
    ]
    for frame in frames:
        assert drain(frame, label="k").values == expected


def test_what_is_no_table_is_refused(read, drain):
    with pytest.raises(InputError, match="t.csv can't be read"):
        read("a,b\n1,2\n", "parquet")
    with pytest.raises(InputError, match="t.csv can't be read"):
        read("a,b\n1,2\n", "arrow")
    with pytest.raises(InputError, match="several columns named 'x'"):
        drain(pa.table([[1], [2]], ["x", "x"]))


@pytest.mark.parametrize(("year", "unit"), [(9999, "us"), (1, "us"), (2200, "ns")])
def test_the_times_of_spark_never_wrap(tmp_path, drain, year, unit):
    times = [datetime(2024, 1, 1), datetime(year, 12, 31), None]
    table = pa.table({"t": times, "s": [{"t": time} for time in times]})
    pq.write_table(table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    expected = [time and str(np.datetime64(time, unit)) for time in times]
    assert drain([tmp_path / "t.parquet"]).values == {"t": expected, "s.t": expected}


def test_missing_applies_to_typed_cells_as_they_are_spelled(convert):
    values = convert({"n": [1, -999], "x": [-999.0, 0.5], "s": ["-999", "a"]}, missing="-999").values
    assert values == {"n": [1, None], "x": [None, 0.5], "s": ["", "a"]}


def test_partition_folders_become_columns(tmp_path, drain):
    table = pa.table({"x": [1, 2, 3], "year": [2023, 2024, None], "site": ["01", "a/b=c", "a/b=c"]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["year", "site"])
    paths = sorted(tmp_path.rglob("*.parquet"))
    assert drain(paths).values == table.to_pydict()
    assert drain(paths, columns=["year"]).values == {"year": [2023, 2024, None]}


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_tensor_has_the_axes_of_its_permutation(drain, order):
    stored = np.arange(3 * 24).reshape(3, 2, 3, 4)
    kind = pa.fixed_shape_tensor(pa.int64(), (2, 3, 4), permutation=order)
    tensors = kind.wrap_array(pa.array(list(stored.reshape(3, 24)), kind.storage_type))
    expected = [cell.transpose(order).tolist() for cell in stored]
    assert drain(pa.table({"x": tensors[1:]})).values["x"] == expected[1:]
    with_null = pa.table({"x": tensors.take(pa.array([2, None, 0]))})
    assert drain(with_null).values["x"] == [expected[2], [], expected[0]]


def test_a_delta_table_is_refused_with_the_call_that_gives_its_current_rows(tmp_path, drain):
    folder = tmp_path / "sales"
    deltalake.write_deltalake(folder, pa.table({"id": [1, 2, 3], "shop": list("aaa")}), partition_by=["shop"])
    deltalake.DeltaTable(folder).delete("id = 2")
    for source in (folder, folder / "shop=a", f"{folder}/*/*.parquet"):
        with pytest.raises(ls.FormatError, match="Delta") as refusal:
            drain(source)
    call = str(refusal.value).split("`")[-2]
    assert drain(eval(call)).values == {"id": [1, 3], "shop": ["a", "a"]}


@pytest.mark.parametrize(
    ("name", "log"), [("Iceberg", "metadata/00001-a.metadata.json"), ("Hudi", ".hoodie/hoodie.properties")]
)
def test_files_that_a_log_may_have_replaced_are_refused(tmp_path, drain, name, log):
    for file in (log, "data/0.parquet"):
        (tmp_path / file).parent.mkdir()
    pq.write_table(pa.table({"x": [1]}), tmp_path / "data/0.parquet")
    assert drain(tmp_path).values == {"x": [1]}
    (tmp_path / log).write_text("{}")
    with pytest.raises(ls.FormatError, match=name):
        drain(tmp_path)
