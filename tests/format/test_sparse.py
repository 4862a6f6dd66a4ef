"""Sparse columns in stores of ours: each operation gives what it gives on the dense matrix."""

import json
import pickle
import subprocess
import sys

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
import zarr
from anndata.io import read_elem, sparse_dataset
from scipy import sparse
from support.sparse import assert_is, matrix, untidy
from support.stores import CODECS, write

import lumen_store as ls
from lumen_store.core.schema import Bounds

DENSE = matrix()
COLUMN = ls.Column("float32", (40,), sparse=True)


def columns(dense=DENSE):
    return {"X": sparse.csr_array(dense), "n": np.arange(len(dense)), "label": np.arange(len(dense)) % 3}


@pytest.fixture
def store(path):
    return write(path, columns(), chunk_rows=2)


def assert_holds(path, dense, name="X"):
    """We, and AnnData through stock zarr or h5py, read these rows."""
    assert ls.verify(path).ok
    assert_is(ls.open(path)[name][:], dense)
    root = zarr.open_group(path, mode="r") if path.is_dir() else h5py.File(path)
    try:
        np.testing.assert_array_equal(read_elem(root[name]).toarray(), dense)
        np.testing.assert_array_equal(sparse_dataset(root[name]).to_memory().toarray(), dense)
    finally:
        if not path.is_dir():
            root.close()


def features(path):
    if path.is_dir():
        return zarr.open_group(path, mode="r").attrs["lumen_store"]["required_features"]
    with h5py.File(path) as file:
        return json.loads(file.attrs["lumen_store"])["required_features"]


@pytest.mark.parametrize("access", ["mmap", "read"])
@pytest.mark.parametrize("codec", CODECS)
def test_any_rows_come_back_as_they_were_written(path, codec, access):
    data = ls.open(write(path, columns(), compression=codec, chunk_rows=2), access=access)
    assert data.columns["X"] == COLUMN
    for rows in (slice(None), [299, 3, 0, 3, 17, 17, 10], [3, 10], [], slice(None, None, -7)):
        assert_is(data[rows]["X"], DENSE[rows])
    assert_is(data[5]["X"], DENSE[5])
    assert_is(data["X"][-1], DENSE[-1])
    assert_is(list(data["X"])[8], DENSE[8])
    assert_is(pickle.loads(pickle.dumps(data))[:]["X"], DENSE)
    assert np.array_equal(np.asarray(data["X"]), DENSE)
    assert np.array_equal(data["X"][2:9, 4:30].toarray(), DENSE[2:9, 4:30])


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float64", "complex64"])
def test_every_type_of_scipy_is_kept(path, dtype):
    assert_holds(write(path, columns(dense := matrix(20, dtype=dtype))), dense)


@pytest.mark.parametrize("width", [2**16, 2**16 + 1, 2**31, 2**40])
def test_the_last_place_is_kept_at_each_width_of_index(path, width):
    wide = sparse.csr_array(([1.0, 2.0], [5, width - 1], [0, 0, 2]), shape=(2, width))
    data = ls.open(write(path, {"X": wide}))
    assert data[[1, 0]]["X"].indices.tolist() == [5, width - 1]
    assert data.stats("X").count == 2 * width


@pytest.mark.parametrize(
    "form",
    [untidy, sparse.csr_matrix, sparse.csc_array, sparse.coo_array, sparse.dok_array, np.float64, list],
)
def test_any_form_of_matrix_is_stored_tidily_and_left_as_it_was(path, form):
    given = form(DENSE)
    before = pickle.dumps(vars(given)["indices"]) if form is untidy else None
    found = ls.open(write(path, {"X": given}, {"X": COLUMN}))["X"][:]
    assert_is(found, DENSE)
    assert found.has_canonical_format
    assert before is None or before == pickle.dumps(given.indices)


def test_single_rows_may_be_sparse_or_dense_and_are_copied(path):
    with ls.Writer(path) as writer:
        for i, row in enumerate(DENSE[:30]):
            cell = (sparse.csr_array, sparse.coo_array, sparse.csr_matrix, np.array)[i % 4](row)
            writer.append({"X": cell})
            (cell.data if sparse.issparse(cell) else cell)[:] = 99
    assert_holds(path, DENSE[:30])


def test_rows_that_do_not_fit_are_refused_and_the_writer_goes_on(path):
    outside, falling = sparse.csr_array(DENSE), sparse.csc_array(DENSE)
    outside.indices[4], falling.indptr[4] = 40, 10**6
    with ls.Writer(path, {"X": ls.Column("uint8", 40, sparse=True)}) as writer:
        for given, message in (
            (outside, "damaged"),
            (falling, "damaged"),
            (sparse.csr_array(DENSE[:, :39]), r"shape \(40,\), not \(39,\)"),
            (sparse.csr_array(DENSE * (np.arange(300) == 5)[:, None] * -1), "row 5: uint8 can't hold -"),
            (sparse.csr_array(DENSE[0]), "a row for each row"),
        ):
            with pytest.raises(ls.InputError, match=message):
                writer.extend({"X": given})
        writer.extend({"X": sparse.csr_array(DENSE)})
    assert_holds(path, DENSE.astype("uint8"))


@pytest.mark.parametrize(
    "arguments", [("float32", ()), ("float32", (None,)), ("float32", (2, 2)), ("float16", 4), ("M8[s]", 4)]
)
def test_only_rows_of_numbers_can_be_sparse(arguments):
    with pytest.raises(ls.InputError, match="sparse"):
        ls.Column(*arguments, sparse=True)


def test_every_change_keeps_the_matrix_readable_by_anndata(store):
    ls.tag(store, "first")
    with ls.Writer(store, mode="append") as writer:
        writer.extend(columns(more := matrix(50, seed=1)))
    assert_holds(store, dense := np.vstack((DENSE, more)))
    ls.update(store, [7, 3], {"X": sparse.csr_array(more[:2])})
    ls.update(store, [0], {"X": 0})
    dense[[7, 3]], dense[0] = more[:2], 0
    assert_holds(store, dense)
    ls.add_column(store, "Y", sparse.csr_matrix(more[:2]), rows=[9, 1], fill=0)
    ls.add_column(store, "Z", [sparse.csr_array(dense[:100]), sparse.csr_array(dense[100:])])
    ls.rename_column(store, "Z", "W")
    ls.compact(store)
    assert_holds(store, dense, "W")
    assert_is(ls.open(store)["Y"][[9, 1, 2]], np.vstack((more[:2], 0 * more[:1])))
    assert_is(ls.open(store, tag="first")["X"][:], DENSE)
    ls.delete_rows(store, [1, 200], drop_tags=True)
    assert_holds(store, np.delete(dense, [1, 200], 0))


def test_zeros_never_stand_in_for_missing_rows(store):
    with pytest.raises(ls.InputError, match="sparse float32 has no missing value"):
        ls.add_column(store, "Y", sparse.csr_array(DENSE[:1]), rows=[0])
    with pytest.raises(ls.InputError, match="no missing value"), ls.Writer(store, mode="append") as writer:
        writer.extend(ls.open(store).select(columns=["n", "label"]))


@pytest.mark.parametrize("access", ["mmap", "read"])
def test_long_rows_among_short_ones_are_gathered_whole(path, access):
    rng = np.random.default_rng(0)
    dense = rng.random((200, 5000), "float32") * (
        rng.random((200, 5000)) < rng.choice([0, 0.003, 0.02, 0.9], (200, 1))
    )
    data = ls.open(write(path, columns(dense)), access=access)
    for batch in ls.DataLoader(data, 50, shuffle=True):
        assert_is(batch["X"], dense[batch["n"]])


def test_the_feature_is_required_just_while_sparse_data_is_stored(store):
    assert features(store) == ["sparse"]
    ls.tag(store, "first")
    ls.drop_column(store, "X")
    assert features(store) == ["sparse", "tags"]
    ls.drop_tag(store, "first")
    assert features(store) == []


@pytest.mark.parametrize(
    ("part", "value"), [("indices", 40), ("indices", 65535), ("indptr", -5), ("indptr", 2**40)]
)
@pytest.mark.parametrize("access", ["mmap", "read"])
def test_damaged_indices_are_an_error_that_names_the_row(tmp_path, part, value, access):
    path = write(tmp_path / "store.h5", columns())
    with h5py.File(path, "r+") as file:
        file["X"][part][20 if part == "indptr" else file["X/indptr"][20]] = value
    with pytest.raises(ls.CorruptStoreError, match="column 'X': row 20 "):
        ls.open(path, access=access, verify=False)[[250, 20]]
    (damage,) = ls.verify(path).damage
    assert 20 in damage.rows and damage.rows.stop <= 300


@pytest.mark.parametrize("axis", [None, ()])
@pytest.mark.parametrize("dtype", ["float32", "int8", "bool"])
def test_statistics_count_the_zeros(axis, dtype):
    dense = matrix(dtype=dtype)
    dense[:, 0], dense[:, 1] = 0, 3
    if dtype == "float32":
        dense[::5, 2], dense[:, 3], dense[:, 4] = np.nan, np.nan, -dense[:, 4]
    ours, plain = (
        ls.Dataset.from_arrays(columns(dense) | {"X": x}) for x in (sparse.csr_array(dense), dense)
    )
    assert ours.bounds("X") == plain.bounds("X")
    found, expected = (
        [one.stats("X", axis=axis), one.stats("X", axis=axis, by="label")[1]] for one in (ours, plain)
    )
    for a, b in zip(found, expected, strict=True):
        for name in ("count", "missing", "min", "max", "mean", "std"):
            np.testing.assert_allclose(getattr(a, name), getattr(b, name), atol=1e-12, err_msg=name)


def test_bounds_have_zero_only_where_a_row_does(path):
    assert ls.open(write(path, {"X": sparse.csr_array(DENSE + 2)})).bounds("X").min == 2
    with ls.Writer(path, mode="append") as writer:
        writer.append({"X": sparse.csr_array(DENSE[3])})
    assert ls.open(path).bounds("X") == Bounds(0, 10, (40,), 40)


def test_views_and_copies_keep_rows_whole(store, tmp_path):
    ls.mark_folds(store, 3, stratify="label")
    data = ls.open(store)
    doubled = data.map(lambda row: {**row, "X": row["X"] * 2}).map(
        lambda b: {**b, "X": b["X"] * np.float32(0.5)}, batched=True
    )
    plain = data.select(columns=["X", "n"])
    ls.convert(columns(), tmp_path / "part-0.zarr")
    ls.convert(
        data.select(slice(9), columns=["X", "n", "label"]), tmp_path / "part-1.zarr", compression="lz4"
    )
    for view in (
        *data.fold(1),
        data.where("label", 2).load(),
        doubled,
        doubled.load(),
        ls.concat([plain, plain.load(), plain.select([5, 1])]),
        ls.open(tmp_path / "part-*.zarr"),
    ):
        rows = np.random.default_rng(0).permutation(len(view))
        for batch in (view[rows], *ls.DataLoader(view, 64, shuffle=True)):
            assert_is(batch["X"], DENSE[batch["n"]])


@pytest.mark.parametrize("options", [{}, {"access": "read"}])
@pytest.mark.parametrize("parts", [1, 2])
def test_an_epoch_has_each_row_once_and_resumes(store, options, parts):
    data = ls.concat([ls.open(store, **options) for _ in range(parts)])
    loader, again = (ls.DataLoader(data, 16, shuffle=True, memory="60kB") for _ in range(2))
    batches = iter(loader)
    first = [next(batches) for _ in range(5)]
    again.load_state_dict(loader.state_dict())
    batches.close()
    epoch = [*first, *again]
    assert sorted(np.concatenate([batch["n"] for batch in epoch])) == sorted([*range(300)] * parts)
    for batch in epoch:
        assert_is(batch["X"], DENSE[batch["n"]])


def test_a_window_of_rows_far_above_the_mean_is_read_in_pieces(path, monkeypatch):
    from lumen_store.format.sparse import SparseColumn

    dense = np.zeros((2000, 500), "float32")
    dense[:100] = 1
    data, sizes, read = ls.open(write(path, columns(dense)), access="read"), [], SparseColumn.read
    monkeypatch.setattr(SparseColumn, "read", lambda *a: sizes.append((r := read(*a)).values.nbytes * 2) or r)
    assert sum(batch["X"].nnz for batch in ls.DataLoader(data, 4, memory="200kB")) == 50_000
    assert 0 < max(sizes) < 130_000


@pytest.mark.parametrize("workers", [0, 1])
def test_transforms_get_sparse_rows(tmp_path, workers):
    data = ls.open(write(tmp_path / "store.zarr", columns()))
    options = {"transform": lambda row, rng: {**row, "X": row["X"] * 2}, "row_key": "row", "workers": workers}
    for batch in ls.DataLoader(data, 100, shuffle=True, **options):
        assert_is(batch["X"], 2 * DENSE[batch["row"]])


def test_buckets_go_by_the_count_of_entries(store):
    batches = list(ls.DataLoader(ls.open(store), 10, shuffle=True, bucket_by="X"))
    assert np.median([np.ptp(np.diff(batch["X"].indptr)) for batch in batches]) <= 2


@pytest.mark.parametrize(
    "field",
    [ls.Field("X"), ls.Field("X", standardize="element"), ls.Field("X", "n", standardize="global", scale=2)],
)
def test_a_field_gives_what_it_gives_for_dense_rows(store, field):
    data, plain = ls.open(store), ls.Dataset.from_arrays(columns() | {"X": DENSE})
    fitted, adapter = ls.Adapter(x=field).fit(data), ls.Adapter()
    adapter.load_state_dict(json.loads(json.dumps(fitted.state_dict())))
    found = np.concatenate([batch["x"] for batch in ls.DataLoader(data, 32, batcher=adapter)])
    np.testing.assert_allclose(found, ls.Adapter(x=field).fit(plain)(plain[:])["x"], atol=1e-6, strict=True)


@pytest.mark.parametrize("device", [None, "cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_torch_gets_valid_sparse_tensors_or_dense_fields(store, device):
    torch = pytest.importorskip("torch")
    from lumen_store.torch import DataLoader

    data = ls.open(store)
    for view in (data, data.map(lambda batch: {**batch, "X": untidy(batch["X"].toarray())}, batched=True)):
        for batch in DataLoader(view, 32, shuffle=True, device=device):
            x = batch["X"]
            torch.sparse_csr_tensor(
                x.crow_indices(), x.col_indices(), x.values(), x.shape, check_invariants=True
            )
            assert np.array_equal(x.to_dense().cpu(), DENSE[batch["n"].cpu().numpy()])
    batches = DataLoader(data, 32, batcher=ls.Adapter(x=ls.Field("X", scale=2)), device=device)
    assert np.array_equal(torch.cat([batch["x"] for batch in batches]).cpu(), 2 * DENSE)


def test_audit_compares_the_dense_rows(path):
    rows = sparse.csr_array(([1, 1, 1, 0, 2], [0, 1, 0, 2, 0], [0, 1, 2, 4, 5]), shape=(4, 3))
    assert ls.audit(write(path, {"X": rows})).duplicates == [[0, 2]]


def test_sparse_rows_are_shown_and_exported(store, tmp_path):
    data, places = ls.open(store), np.flatnonzero(DENSE[0])
    assert f"float32 (40,), {len(places)} stored" in repr(data.head())
    assert data.describe()["columns"]["X"]["sparse"]
    assert_is(data.to_pandas()["X"][2], DENSE[2])
    ls.export(data, tmp_path / "out.parquet")
    cell = pq.read_table(tmp_path / "out.parquet")["X"][0].as_py()
    assert cell == {"indices": places.tolist(), "values": DENSE[0, places].tolist()}


@pytest.mark.parametrize(
    "use",
    [
        lambda data, folder: ls.export(data, folder / "out.csv"),
        lambda data, folder: ls.export(data, folder / "out.npz"),
        lambda data, folder: data.windows(3),
        lambda data, folder: data.pack_sequences("X", 3),
        lambda data, folder: data.where("X", 1)[:],
        lambda data, folder: ls.mark_folds(data.path, 3, group="X"),
        lambda data, folder: ls.mark_folds(data.path, 3, stratify="X"),
        lambda data, folder: ls.convert(data, folder / "out.zarr", classes={"X": ["a"]}),
    ],
)
def test_what_needs_dense_cells_refuses_by_name(tmp_path, use):
    with pytest.raises(ls.InputError, match="'X'"):
        use(ls.open(write(tmp_path / "store.zarr", columns())), tmp_path)


def test_without_scipy_only_sparse_batches_are_refused(tmp_path):
    path = str(write(tmp_path / "store.zarr", columns()))
    code = f"import sys, lumen_store as ls; sys.modules['scipy'] = None; d = ls.open({path!r}); print(d['n'][7]); d[0]"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "7\n"
    assert "MissingExtraError" in result.stderr and ".[sparse]" in result.stderr


def test_a_row_that_was_read_can_update_others(store):
    ls.update(store, [0, 5], {"X": (row := ls.open(store)[8]["X"])})
    assert row.nnz and (ls.open(store)[[0, 5]]["X"].toarray() == row.toarray()).all()
