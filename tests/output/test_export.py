import csv
import pickle
import tracemalloc

import numpy as np
import pyarrow.parquet as pq
import pytest
from support.stores import numbered, write

import lumen_store as ls

pd = pytest.importorskip("pandas")

SUFFIXES = [".parquet", ".csv", ".npz"]
CELLS = {
    "id": np.array([1, -(2**63), 2**63 - 1, 0]),
    "big": np.array([2**64 - 1, 0, 1, 2], "u8"),
    "amount": np.array([-1.5, np.nan, 1e17, 0.1 + 0.2]),
    "whole": np.array([1.0, -2.0, 3.0, np.inf]),
    "half": np.array([0.5, 1, -2, np.nan], "f2"),
    "flag": np.array([True, False, True, True]),
    "day": np.array(["2024-02-29", "NaT", "1066-10-14", "1970-01-01"], "M8[D]"),
    "minute": np.array(["2024-02-29T23:59", "NaT", "1900-01-01", "1970-01-01"], "M8[m]"),
    "moment": np.array([1, "NaT", -1, 2**62], "M8[ns]"),
    "text": ['a, "b"\nc', "", " é😀 ", "NA"],
    "label": [2, -1, 0, 2],
    "x": np.arange(24, dtype="f4").reshape(4, 2, 3) / 8,
    "wait": np.array([1, "NaT", -3, 0], "m8[h]"),
    "blob": [b"\x00\xff", b"", b"a", b"bc"],
    "tokens": ls.Ragged.from_list([np.ones((n, 2), "i2") for n in (1, 0, 3, 2)]),
    "wave": np.array([1j, 2, 3, 4]),
}
UNFIT = {".parquet": ["wave"], ".csv": ["wait", "blob", "tokens", "wave"], ".npz": ["tokens"]}


@pytest.fixture(scope="module")
def every_kind():
    return ls.Dataset.from_arrays(CELLS, columns={"label": ls.Column("int8", classes=["z", "unused", "a b"])})


def exported(dataset, path, **options):
    ls.export(dataset, path)
    ls.convert(path, f"{path}.zarr", **options)
    return ls.open(f"{path}.zarr")


@pytest.mark.parametrize("kind", SUFFIXES)
def test_an_export_converts_back_to_the_same_values(every_kind, tmp_path, kind):
    names = [name for name in CELLS if name not in UNFIT[kind]]
    rows = np.arange(100) % 4
    view = every_kind.select(rows, columns=names)
    back = exported(view, tmp_path / f"a{kind}", **({"pack": {"x": "x_*"}} if kind == ".csv" else {}))
    assert list(back.columns) == names and len(back) == 100
    assert back["label"][:4].tolist() == ["a b", "", "z", "a b"]
    for name in set(names) - {"label"}:
        assert back[name].dtype.kind == view[name].dtype.kind
        for found, expected in zip(back[name], view[name], strict=True):
            np.testing.assert_array_equal(np.ravel(found), np.ravel(expected))


@pytest.mark.parametrize(("kind", "name"), [(kind, name) for kind in UNFIT for name in UNFIT[kind]])
def test_a_column_that_a_format_cannot_hold_is_named_with_a_way_out(every_kind, tmp_path, kind, name):
    with pytest.raises(ls.InputError, match=f"Column '{name}'.*Export to") as caught:
        ls.export(every_kind.select(columns=["id", name]), tmp_path / f"a{kind}")
    assert not list(tmp_path.iterdir())
    other = str(caught.value).split("Export to ")[1].split(",")[0]
    ls.export(every_kind.select(columns=["id", name]), tmp_path / f"a{other}")


@pytest.mark.parametrize(
    ("kind", "cells", "message"),
    [
        (".npz", {"b": [b"a\0"]}, "'b'.*zero byte"),
        (".npz", {"../b": [1]}, "another path"),
        (".npz", {"t": ["a"] * 999 + ["a" * 10**4]}, "'t'.*padded"),
        (".csv", {"x": [[1, 2]], "x_1": [3]}, "'x_1' would be there twice"),
        (".csv", {"image": np.zeros((1, 200, 200))}, "'image'.*20,000"),
        (".parquet", {"t": np.array([1], "m8[ps]")}, "'t'.*npz"),
        (".parquet", {"t": np.array([1], "m8[M]")}, "'t'.*months"),
        (".parquet", {"t": np.array([2**40], "M8[D]")}, "'t'.*too far"),
        (".parquet", {"t": np.array([2**62], "M8[s]")}, "'t'.*npz"),
        (".xlsx", {"x": [1]}, "ends in .parquet"),
    ],
)
def test_values_that_would_change_are_refused(tmp_path, sizes, kind, cells, message):
    sizes.always_padded_bytes = 10**6
    with pytest.raises(ls.InputError, match=message):
        ls.export(ls.Dataset.from_arrays(cells), tmp_path / f"a{kind}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", SUFFIXES)
def test_any_view_is_exported_with_its_marks(path, tmp_path, kind):
    write(path, {"id": np.arange(60)})
    ls.mark_split(path, {"train": 0.5, "test": 0.5})
    ls.mark_folds(path, 3)
    store = ls.open(path)
    back = exported(store.split("test"), tmp_path / f"test{kind}")
    assert back["id"][:].tolist() == store.split("test")["id"][:].tolist()
    assert (set(back["split"]), set(back["fold"])) == ({"test"}, {-1})
    # The first rows of an undeclared column don't show its type.
    halved = store.map(
        lambda row: {"n": int(row["id"]) if row["id"] < 50 else 0.5, "word": "a" * row["id"] + "b"}
    )
    back = exported(halved, tmp_path / f"map{kind}")
    assert (back["n"][:].tolist(), back["word"][59]) == ([*range(50), *[0.5] * 10], "a" * 59 + "b")
    ls.export(store.head(0), empty := tmp_path / f"none{kind}")
    read = {".parquet": pd.read_parquet, ".csv": pd.read_csv, ".npz": lambda file: dict(np.load(file))}[kind]
    assert {name: len(cells) for name, cells in read(empty).items()} == {"id": 0, "split": 0, "fold": 0}
    with pytest.raises(ls.InputError, match="dicts"):
        ls.export(ls.Dataset.from_items([1, 2]), tmp_path / f"items{kind}")


def test_other_tools_see_class_names(every_kind, tmp_path):
    for kind in SUFFIXES:
        ls.export(every_kind.select(columns=["id", "label"]), tmp_path / f"a{kind}")
    labels = pd.read_parquet(tmp_path / "a.parquet")["label"]
    assert (labels.cat.categories.tolist(), labels.cat.codes.tolist()) == (
        ["z", "unused", "a b"],
        CELLS["label"],
    )
    assert pd.read_csv(tmp_path / "a.csv")["label"].fillna("?").tolist() == ["a b", "?", "z", "a b"]
    with np.load(tmp_path / "a.npz", allow_pickle=False) as arrays:
        assert arrays["label"].tolist() == ["a b", "", "z", "a b"]


def test_text_that_a_spreadsheet_would_run_is_escaped_or_kept_only_on_request(tmp_path):
    formulas, harmless = (
        ["=1+1", "+A1", "-1+1", "@SUM(A1)", "\tx", "\rx", " \n=1", "＝1"],
        ["-1.5", "a=b", "'a"],
    )
    text = formulas + harmless
    cells = {"=name": text, "kind": np.arange(len(text)), "n": -np.arange(len(text))}
    dataset = ls.Dataset.from_arrays(cells, columns={"kind": ls.Column("int8", classes=text)})
    with pytest.raises(
        ls.InputError, match="'kind' has the text.*escape_formulas=True.*escape_formulas=False"
    ):
        ls.export(dataset.select(columns=["kind"]), tmp_path / "a.csv")
    ls.export(dataset, tmp_path / "exact.csv", escape_formulas=False)
    with open(tmp_path / "exact.csv", newline="", encoding="utf-8") as file:
        assert [row[0] for row in csv.reader(file)] == ["=name", *text]
    ls.export(dataset, tmp_path / "a.csv", escape_formulas=True)
    with open(tmp_path / "a.csv", newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    expected = [f"'{cell}" for cell in formulas] + harmless
    assert header == ["'=name", "kind", "n"]
    assert rows == [[cell, cell, str(-i)] for i, cell in enumerate(expected)]


@pytest.mark.parametrize(
    "cells",
    [
        {"x": [np.nan, 1.5, np.nan]},
        {"t": ["", "a", ""], "x": [np.nan, 1.5, np.nan]},
        {"x": np.array(["NaT", "2024-01-02", "NaT"], "M8[D]")},
    ],
)
def test_rows_with_no_value_come_back_from_csv(tmp_path, cells):
    back = exported(ls.Dataset.from_arrays(cells), tmp_path / "a.csv")
    np.testing.assert_array_equal(back["x"][:], cells["x"], strict=True)
    assert pd.read_csv(tmp_path / "a.csv").shape == (3, len(cells))


def test_a_row_of_empty_text_goes_to_parquet_and_not_to_csv(tmp_path):
    dataset = ls.Dataset.from_arrays({"t": ["a", ""], "u": ["b", ""]})
    with pytest.raises(ls.InputError, match=r"Row 1 has only empty text.*\.parquet"):
        ls.export(dataset, tmp_path / "a.csv")
    assert exported(dataset, tmp_path / "a.parquet")["t"][:].tolist() == ["a", ""]


@pytest.mark.parametrize("kind", SUFFIXES)
def test_a_file_is_replaced_only_on_request_and_only_by_a_whole_one(tmp_path, kind):
    def fail_late(batch):
        assert file.read_text() == "mine"
        if batch["id"][-1] > 50:
            raise KeyboardInterrupt
        return batch

    rows, file = ls.Dataset.from_arrays({"id": np.arange(100)}), tmp_path / f"a{kind.upper()}"
    file.write_text("mine")
    with pytest.raises(ls.ExistsError, match="overwrite=True"):
        ls.export(rows, file)
    with pytest.raises(KeyboardInterrupt):
        ls.export(rows.map(fail_late, batched=True, columns=rows.columns), file, overwrite=True)
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], "mine")
    ls.export(rows, file, overwrite=True)
    assert list(tmp_path.iterdir()) == [file] and file.stat().st_size > 200


@pytest.mark.parametrize("kind", [".parquet", ".npz"])
def test_a_large_view_is_written_block_by_block(tmp_path, kind):
    view = ls.Dataset.from_arrays({"x": np.ones((1, 4096))}).select(np.zeros(3000, int))
    tracemalloc.start()
    try:
        ls.export(view, file := tmp_path / f"a{kind}")
        assert tracemalloc.get_traced_memory()[1] < 3000 * 4096 * 8 * 0.6
    finally:
        tracemalloc.stop()
    assert pq.read_metadata(file).num_rows == 3000 if kind == ".parquet" else np.load(file)["x"].all()
    file.unlink()


def test_a_frame_has_categories_and_every_kind_of_cell(every_kind):
    frame = every_kind.to_pandas()
    assert list(frame) == list(CELLS)
    assert frame["label"].cat.categories.tolist() == ["z", "unused", "a b"]
    assert frame["label"].cat.codes.tolist() == CELLS["label"]
    assert (frame["text"].tolist(), frame["blob"].tolist()) == (CELLS["text"], CELLS["blob"])
    for name in set(CELLS) - {"label", "text", "blob"}:
        for found, expected in zip(frame[name].to_numpy(), CELLS[name], strict=True):
            np.testing.assert_array_equal(found, expected)
    assert every_kind.head(0).to_pandas().dtypes.tolist() == frame.dtypes.tolist()
    assert ls.Dataset.from_items([{"a": 1, "b": "x"}]).to_pandas().to_dict("records") == [{"a": 1, "b": "x"}]


def test_a_head_is_a_view_that_prints_as_a_table(every_kind):
    head = every_kind.select(columns=["label", "x", "blob"]).head(2)
    assert head[:]["label"].tolist() == [2, -1] and len(every_kind.head()) == 4
    header, _, *rows = (" ".join(line.split()) for line in str(head).splitlines())
    assert [header, *rows] == [
        "row label x blob",
        "0 a b [[0.0 0.125 0.25] [0.375 0.5 0.625]] 2 bytes",
        rows[1],
    ]
    assert rows[1].startswith("1 (missing)")
    assert repr(pickle.loads(pickle.dumps(head))) == repr(head)
    assert repr(every_kind.head()).splitlines()[2].split()[:2] == ["id", "1"]
    with pytest.raises(ls.InputError, match="n=-1"):
        every_kind.head(-1)


def test_a_head_reads_only_its_rows_and_keeps_text_as_text():
    seen = []
    view = ls.Dataset.from_arrays(numbered(100)).map(
        lambda row: seen.append(row["id"]) or {"\x1b[2J": "[bold]\x9b\n\u202e"}
    )
    printed = repr(view.head(3))
    assert seen == [0, 1, 2]
    assert r"\x1b[2J" in printed and printed.count(r"[bold]\x9b\n\u202e") == 3


def test_a_subclass_may_have_a_head_of_its_own(tmp_path):
    class Mine(ls.Dataset):
        def __init__(self):
            self.head = self.to_pandas = "mine"

        def __len__(self):
            return 3

        def __getitem__(self, index):
            return {"n": index * 7}

    assert Mine().head == "mine" and "14" in repr(Mine().select().head())
    assert exported(Mine(), tmp_path / "a.npz")["n"][:].tolist() == [0, 7, 14]
