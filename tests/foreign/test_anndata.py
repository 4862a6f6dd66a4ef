"""Files that the anndata library wrote read as it reads them."""

import warnings

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse
from support.sparse import assert_is, matrix, untidy

import lumen_store as ls

DENSE = matrix(60, 60)  # Square, so that length alone can't tell observations from variables.
GENES = [f"gène{i}" for i in range(60)]


def cells(X=None, genes=GENES):
    every = np.arange(60)
    names = pd.Index([f"cell{i}" for i in every], object, name="barcode")
    absent = every % 4 == 1
    obs = {
        "type": pd.Categorical.from_codes(every % 4 - 1, pd.Index(["T", "B", "NK", "unused"], object)),
        "dose": pd.Categorical(every % 2 * 10),
        "depth": every / 2,
        "kept": every % 2 == 0,
        "note": pd.Series([f"é {i}" for i in every], names, object),
        "age": pd.arrays.IntegerArray(every.astype("int32"), absent),
        "ill": pd.arrays.BooleanArray(every % 3 == 0, absent),
        "site": pd.array([None if i % 4 == 1 else f"s{i}" for i in every], "string[python]"),
    }
    return anndata.AnnData(
        sparse.csr_matrix(DENSE) if X is None else X,
        obs=pd.DataFrame(obs, names),
        var=pd.DataFrame({"length": every}, pd.Index(genes, object)),
        layers={"dense": DENSE + 1, "counts": sparse.csr_array(DENSE.astype("int32"))},
        obsm={
            "pca": DENSE[:, :3],
            "frame": pd.DataFrame({"a": every}, names),
            "csc": sparse.csc_matrix(DENSE),
        },
        obsp={"near": sparse.csr_matrix(DENSE)},
        varm={"loadings": DENSE},
        uns={"colours": every, "title": "x"},
    )


@pytest.fixture(params=["h5ad", "gzip", "lzf", "zarr2", "zarr3"])
def save(request, tmp_path):
    def save(made, name="cells"):
        kind = request.param
        settings = {"allow_write_nullable_strings": True, "zarr_write_format": 3 if kind == "zarr3" else 2}
        with warnings.catch_warnings(action="ignore"), anndata.settings.override(**settings):
            if kind.startswith("zarr"):
                made.write_zarr(path := tmp_path / f"{name}.zarr", convert_strings_to_categoricals=False)
            else:
                options = {
                    "compression": None if kind == "h5ad" else kind,
                    "convert_strings_to_categoricals": False,
                }
                made.write_h5ad(path := tmp_path / f"{name}.h5ad", **options)
        return path

    return save


h5ad = pytest.mark.parametrize("save", ["h5ad"], indirect=True)


def test_all_that_is_by_row_reads_as_anndata_reads_it(save, tmp_path):
    made = cells()
    made.raw = made
    path = save(made)
    with warnings.catch_warnings(action="ignore"):
        theirs = anndata.read_zarr(path) if path.is_dir() else anndata.read_h5ad(path)
    ls.convert(path, tmp_path / "copy.h5")
    rows = [59, 1, 3, 1, 20, 0]
    obs = theirs.obs.iloc[rows]
    for data in (ls.open(path), ls.open(tmp_path / "copy.h5")):
        batch, frame = data[rows], data.select(rows).to_pandas()
        others = {"X", "raw/X", "layers/dense", "layers/counts", "obs/_index", "obsm/pca", "obsm/frame/a"}
        assert set(batch) == others | {f"obs/{name}" for name in obs}
        assert_is(batch["X"], theirs.X[rows].toarray())
        assert_is(batch["raw/X"], theirs.raw.X[rows].toarray())
        assert_is(batch["layers/counts"], theirs.layers["counts"][rows].toarray())
        assert np.array_equal(batch["layers/dense"], theirs.layers["dense"][rows])
        assert np.array_equal(batch["obsm/pca"], theirs.obsm["pca"][rows])
        assert batch["obs/_index"].tolist() == obs.index.tolist()
        assert data.attrs["var_names"] == theirs.var_names.tolist()
        assert data.columns["obs/type"].classes == tuple(obs["type"].cat.categories)
        assert batch["obs/type"].tolist() == obs["type"].cat.codes.tolist()
        assert frame["obs/dose"].tolist() == list(map(str, obs["dose"]))
        for name in ("depth", "kept", "note"):
            assert batch[f"obs/{name}"].tolist() == obs[name].tolist()
        np.testing.assert_array_equal(batch["obs/age"], obs["age"].to_numpy(float, na_value=np.nan))
        assert batch["obs/ill"].tolist() == obs["ill"].astype("Int8").fillna(-1).tolist()
        assert batch["obs/site"].tolist() == obs["site"].fillna("").tolist()
    assert set(ls.open(path).describe()["left_out"]) == {
        "obsm/csc",
        "obsp",
        "raw/var",
        "raw/varm",
        "uns",
        "var",
        "varm",
    }
    assert ls.verify(path).ok


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_unsorted_and_repeated_indices_mean_what_they_do_in_scipy(save, index_type, tmp_path):
    path, side = save(cells(untidy(DENSE, index_type))), tmp_path / "side.zarr"
    ls.mark_folds(path, 2, stratify="obs/dose", sidecar=side)
    data = ls.open(path, sidecar=side)
    assert not data["X"][:].has_canonical_format
    for batch in ls.DataLoader(data.fold(0)[0].select(columns=["X"]), 8, shuffle=True, row_key="row"):
        assert_is(batch["X"], DENSE[batch["row"]])
    np.testing.assert_allclose(data.stats("X", axis=()).std, DENSE.std(axis=0), rtol=1e-5)
    ls.update(path, [3], {"X": 0}, sidecar=side)
    assert data.bounds("X").max == ls.open(path, sidecar=side).bounds("X").max == DENSE.max()


def test_a_dense_or_an_all_zero_matrix_is_read(save):
    assert np.array_equal(ls.open(save(cells(DENSE)))["X"][:], DENSE)
    assert_is(ls.open(save(cells(sparse.csr_matrix(0 * DENSE)), "zeros"))["X"][[4, 1]], 0 * DENSE[:2])


def test_csc_is_refused_with_the_remedy(save):
    path = save(cells(sparse.csc_matrix(DENSE)))
    with pytest.raises(ls.FormatError, match=r"'X'.*CSC.*adata\.X\.tocsr\(\)"):
        ls.open(path)
    assert len(ls.open(path, columns=["layers/counts"])) == 60


@h5ad
def test_any_array_can_still_be_opened_by_its_name(save):
    path = save(cells())
    assert ls.open(path, columns=["var/length", "obs/type/codes"])[5] == {
        "var/length": 5,
        "obs/type/codes": 0,
    }


@h5ad
def test_the_categories_of_release_0_7_are_classes(save):
    with h5py.File(path := save(cells()), "r+") as file:
        del file.attrs["encoding-type"]
        file.move("obs/type", "old")
        file.move("old/codes", "obs/type")
        file.move("old/categories", "obs/__categories/type")
    assert ls.open(path).columns["obs/type"].classes == ("T", "B", "NK", "unused")


@h5ad
@pytest.mark.parametrize(
    ("array", "place", "value"),
    [
        ("X/indices", 0, 60),
        ("X/indices", 0, -(2**31)),
        ("X/indptr", 0, 1),
        ("X/indptr", 1, 500),
        ("X/indptr", -1, 2**31 - 1),
        ("obs/type/codes", 0, 4),
    ],
)
def test_damage_is_an_error_and_verify_finds_it(save, array, place, value):
    with h5py.File(path := save(cells()), "r+") as file:
        file[array][place] = value
    name = array.rpartition("/")[0]
    with pytest.raises(ls.CorruptStoreError, match=name):
        ls.open(path)[0]
    assert {one.column for one in ls.verify(path).damage} == {name}


@h5ad
@pytest.mark.parametrize("shape", [[61, 60], [60], "60"])
def test_a_wrong_shape_is_refused(save, shape):
    with h5py.File(path := save(cells()), "r+") as file:
        file["X"].attrs["shape"] = shape
    with pytest.raises(ls.FormatError, match="'X' can't be a column"):
        ls.open(path)


@pytest.mark.parametrize("save", ["zarr2"], indirect=True)
def test_a_lost_chunk_of_indices_is_told_from_one_that_is_all_zeros(save):
    first_only = DENSE * (np.arange(60) == 0)
    path = save(cells(sparse.csr_matrix(first_only)))
    assert zarr.open_array(path / "X/indices", mode="r").nchunks_initialized == 0
    assert_is(ls.open(path)["X"][:], first_only)
    (path / "layers/counts/indices/0").unlink()
    with pytest.raises(ls.CorruptStoreError, match="chunk 0 of `indices` is missing"):
        ls.open(path)[0]


@h5ad
def test_a_whole_number_is_never_rounded(save):
    with h5py.File(path := save(cells()), "r+") as file:
        del file["obs/age/values"]
        file["obs/age/values"] = np.full(60, 2**53 + 1)
    with pytest.raises(ls.FormatError, match="obs/age.*can't hold"):
        ls.open(path)[0]


@h5ad
def test_files_are_joined_and_other_genes_are_noticed(save, tmp_path):
    first, _ = (save(cells(), f"part{i}") for i in range(2))
    for batch in ls.DataLoader(ls.open(tmp_path / "part*"), 16, shuffle=True, row_key="row"):
        assert_is(batch["X"], DENSE[batch["row"] % 60])
    other = save(cells(genes=GENES[::-1]), "part2")
    with pytest.raises(ls.InputError, match="different var_names"):
        ls.concat([ls.open(first), ls.open(other)])
    with pytest.raises(ls.FormatError, match="different var_names"):
        ls.open(tmp_path / "part*")


@h5ad
def test_barcodes_hide_no_duplicates_from_audit(save):
    made = anndata.AnnData(sparse.csr_matrix(DENSE[[0, 1, 0]]))
    made.obs_names, made.var_names = pd.Index(list("abc"), object), pd.Index(GENES, object)
    assert ls.audit(save(made)).duplicates == [[0, 2]]


@h5ad
@pytest.mark.parametrize("most_names", [200_000, 5])
@pytest.mark.parametrize("where", ["var_names", "raw_var_names"])
def test_genes_in_another_order_are_never_joined(save, tmp_path, sizes, most_names, where):
    sizes.most_var_names = most_names
    first, other = cells(), cells(genes=GENES[::-1] if where == "var_names" else GENES)
    first.raw, other.raw = cells(), cells(genes=GENES[::-1] if where == "raw_var_names" else GENES)
    paths = [save(first, "a"), save(other, "b")]
    with pytest.raises(ls.FormatError, match=rf"a\.h5ad and .*b\.h5ad\. They have different {where}"):
        ls.open(paths)
    assert len(ls.open(paths, columns=["obsm/pca", "raw/X" if where == "var_names" else "X"])) == 120
    with ls.Writer(ls.convert(paths[0], tmp_path / "a.zarr").path, mode="append") as writer:
        with pytest.raises(ls.InputError, match=f"different {where}"):
            writer.extend(ls.open(paths[1]))
        writer.extend(ls.open(paths[0]))
    with pytest.raises(ls.InputError, match=f"different {where}"):
        ls.convert(paths[1], tmp_path / "a.zarr", append=True)
    assert len(ls.open(tmp_path / "a.zarr")) == 120


@h5ad
def test_text_in_one_file_joins_categories_in_another(save):
    repeated, distinct = cells(), cells()
    repeated.obs["note"] = pd.Categorical.from_codes([0, 1, -1] * 20, pd.Index(["a", "b"], object))
    paths = [save(repeated, "a"), save(distinct, "b")]
    notes = [["a", "b", ""] * 20, distinct.obs["note"].tolist()]
    for step in (1, -1):
        joined, expected = ls.open(paths[::step]), np.concatenate(notes[::step])
        assert joined["obs/note"][:].tolist() == expected.tolist()
        batch = next(iter(ls.DataLoader(joined, 120, shuffle=True, row_key="row")))
        assert batch["obs/note"].tolist() == expected[batch["row"]].tolist()
