import multiprocessing
import pickle

import numpy as np
import pytest
import zarr
from support.stores import assert_numbered, numbered, plain, write

import lumen_store as ls

pytest.importorskip("obstore")
pytest.importorskip("moto")


@pytest.fixture(scope="module")
def server():
    from support.s3 import serve_s3

    with serve_s3() as s3:
        yield s3


@pytest.fixture
def s3(server):
    server.proxy.reset()
    return server


@pytest.fixture(scope="module", params=[None, "zstd"])
def published(request, server, tmp_path_factory):
    path = tmp_path_factory.mktemp("remote") / f"{request.param}.zarr"
    write(path, numbered(3000, width=100), compression=request.param, chunk_rows=8)
    ls.mark_folds(path, 3)
    return path, server.upload(path)


def batches(store):
    return [plain(batch) for batch in ls.DataLoader(store.fold(1)[0], 64, shuffle=True, seed=0, memory="1MB")]


def test_a_remote_store_serves_the_local_batches_through_refusals_and_cut_replies(s3, published):
    path, url = published
    s3.proxy.refuse_every, s3.proxy.cut_every = 19, 13
    assert batches(ls.open(url, storage_options=s3.storage_options)) == batches(ls.open(path))
    assert s3.proxy.refused
    assert s3.proxy.cut
    assert ls.verify(url, storage_options=s3.storage_options).ok


def test_retries_are_bounded(s3, published):
    options = {**s3.storage_options, "retry_config": {"max_retries": 1}}
    store = ls.open(published[1], storage_options=options)
    store[0]
    for fault in ("refuse_every", "cut_every"):
        s3.proxy.reset()
        setattr(s3.proxy, fault, 1)
        with pytest.raises(ls.StorageError, match="could not be read"):
            store["x"][5]
        assert s3.proxy.requests < 20


def test_remote_writes_are_refused_and_a_sidecar_holds_marks(s3, published, tmp_path):
    url, options = published[1], {"storage_options": s3.storage_options}
    with pytest.raises(ls.InputError, match="sidecar"):
        ls.mark_folds(url, name="more", **options)
    with pytest.raises(ls.InputError, match="copy the folder"):
        ls.Writer("s3://bucket/new.zarr")
    ls.mark_folds(url, 4, name="more", sidecar=tmp_path / "side.h5", **options)
    store = pickle.loads(pickle.dumps(ls.open(url, sidecar=tmp_path / "side.h5", **options)))
    assert [len(valid) for _, valid in store.folds(name="more")] == [750] * 4
    assert_numbered(store.fold(0, name="more")[1][:20])


def test_a_store_that_is_published_again_raises_and_never_mixes(s3, tmp_path):
    url = s3.upload(write(tmp_path / "again.zarr", {"x": np.zeros(100), "y": np.zeros(100)}))
    store = ls.open(url, storage_options=s3.storage_options)
    store["x"][:]
    s3.upload(write(tmp_path / "again.zarr", {"x": np.ones(100), "y": np.ones(100)}, mode="overwrite"))
    for name in "xy":
        with pytest.raises(ls.StoreChangedError):
            store[name][:]


def test_another_tools_remote_store_opens(s3, tmp_path):
    group = zarr.open_group(tmp_path / "theirs.zarr", mode="w")
    x = np.arange(120).reshape(20, 6)
    group.create_array("rows", data=x, chunks=(4, 6))
    group.create_array("deep/tiles", data=x, chunks=(4, 2))
    batch = ls.open(s3.upload(tmp_path / "theirs.zarr"), storage_options=s3.storage_options)[[7, 2]]
    assert [batch[name].tolist() for name in ("rows", "deep/tiles")] == [x[[7, 2]].tolist()] * 2


def test_a_missing_remote_store_is_named(s3):
    with pytest.raises(FileNotFoundError, match="s3://bucket/none.zarr"):
        ls.open("s3://bucket/none.zarr", storage_options=s3.storage_options)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_told_to_spawn_and_does_not_hang(s3, published):
    store = ls.open(published[1], storage_options=s3.storage_options)
    child = multiprocessing.get_context("fork").Process(
        target=pytest.raises, args=(ls.StorageError, store.get, 9)
    )
    child.start()
    child.join(20)
    child.kill()
    assert child.exitcode == 0


def test_tiles_and_odd_names_read_past_folder_markers(s3, tmp_path):
    x, names = np.arange(1, 241).reshape(10, 4, 6), ["température", "x[0]"]
    for name, options in zip(
        names, ({}, {"filters": zarr.codecs.TransposeCodec(order=(2, 1, 0))}), strict=True
    ):
        zarr.create_array(
            tmp_path / "odd.zarr", name=name, data=x, chunks=(5, 2, 3), shards=(5, 4, 6), **options
        )
    url = s3.upload(tmp_path / "odd.zarr")
    for folder in ("", "x[0]/", "x[0]/c/", "x[0]/c/0/0/", "température/c/"):
        s3.client.put_object(Bucket=url.split("/")[2], Key=f"odd.zarr/{folder}", Body=b"")
    store = ls.open(url, storage_options=s3.storage_options)
    for name in names:
        assert np.array_equal(store[name][:], x) and np.array_equal(store[name][7, 1:3, 4], x[7, 1:3, 4])
