import multiprocessing
import os
import pickle
from datetime import timedelta

import h5py
import numpy as np
import pytest
import zarr
from support.stores import assert_numbered, numbered, plain, write

import lumen_store as ls
from lumen_store.storage.remote import RemoteVolume

pytest.importorskip("obstore")
pytest.importorskip("moto")


@pytest.fixture(scope="module")
def server():
    from support.s3 import serve_s3

    with serve_s3() as s3:
        yield s3


@pytest.fixture
def s3(server, tmp_path, monkeypatch):
    monkeypatch.setenv("LUMEN_STORE_CACHE", str(tmp_path / "home"))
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
    retries = {
        "max_retries": 5,
        "backoff": {
            "init_backoff": timedelta(seconds=0.001),
            "max_backoff": timedelta(seconds=0.001),
            "base": 2,
        },
    }
    assert batches(ls.open(url, storage_options=s3.storage_options | {"retry_config": retries})) == batches(
        ls.open(path)
    )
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
    with pytest.raises(ls.InputError, match="convert it to that address"):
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


def publish(s3, source, name, **options):
    return ls.convert(source, f"s3://bucket/{name}", storage_options=s3.storage_options, **options)


def opened(s3, name, **options):
    return ls.open(f"s3://bucket/{name}", storage_options=s3.storage_options, **options)


@pytest.mark.parametrize("name", ["whole.zarr", "whole.h5", "in-parts.h5"])
def test_a_local_store_is_published_with_its_marks(s3, tmp_path, name, monkeypatch):
    if name == "in-parts.h5":
        monkeypatch.setattr("lumen_store.storage.upload._WHOLE_BYTES", 1000)
    path = write(tmp_path / "local.zarr", numbered(500, width=10))
    ls.mark_folds(path, 3)
    assert publish(s3, path, name).path == f"s3://bucket/{name}"
    assert batches(opened(s3, name)) == batches(ls.open(path))
    assert not any((tmp_path / "home" / "uploads").iterdir())
    with pytest.raises(ls.ExistsError, match="overwrite=True"):
        publish(s3, {"other": np.arange(3)}, name)
    publish(s3, {"other": np.arange(3)}, name, overwrite=True)
    publish(s3, [f"s3://bucket/{name}"], f"copy-of-{name}")
    assert opened(s3, f"copy-of-{name}")["other"][:].tolist() == [0, 1, 2]
    assert not s3.client.list_objects_v2(Bucket="bucket", Prefix=f"{name}/x/")["KeyCount"]


@pytest.mark.parametrize("name", ["stopped.zarr", "stopped.h5"])
def test_an_upload_that_stopped_does_not_open_and_is_resumed(s3, name):
    data, puts = {"x": np.arange(100)}, []

    def refuse_the_commit(method, path):
        puts.extend([path] if method == "PUT" else [])
        return 403 if puts.count(puts[0] if puts else None) == 2 else None

    s3.proxy.before = refuse_the_commit
    with pytest.raises(ls.StorageError, match="could not be written"):
        publish(s3, data, name)
    puts.clear()
    s3.proxy.before = lambda method, path: puts.extend([path] if method == "PUT" else [])
    with pytest.raises(FileNotFoundError, match="upload has not finished"):
        opened(s3, name)
    with pytest.raises(ls.ExistsError, match="resume=True"):
        publish(s3, data, name)
    publish(s3, data, name, resume=True)
    assert opened(s3, name)["x"][:].tolist() == list(range(100))
    assert len(puts) == 2  # The claim and the commit.


@pytest.mark.parametrize(("name", "put"), [("a.zarr", 1), ("b.zarr", 2), ("a.h5", 1), ("b.h5", 2)])
def test_of_two_writers_one_wins_whole(s3, name, put, tmp_path, monkeypatch):
    puts = []

    def overtake(method, path):
        puts.extend([path] if method == "PUT" else [])
        if method == "PUT" and len(puts) == put:
            monkeypatch.setenv("LUMEN_STORE_CACHE", str(tmp_path / "another machine"))
            publish(s3, {"x": np.full(50, 2)}, name, overwrite=True)

    monkeypatch.setattr("lumen_store.storage.upload._FILES_AT_ONCE", 1)
    s3.proxy.before = overtake
    with pytest.raises(ls.StoreLockedError, match="another writer"):
        publish(s3, {"x": np.full(100, 1)}, name)
    assert opened(s3, name)["x"][:].tolist() == [2] * 50


def test_what_another_tool_put_in_the_bucket_is_never_overwritten(s3):
    for key, name in (("mine.zarr/notes.txt", "mine.zarr"), ("mine.h5", "mine.h5")):
        s3.client.put_object(Bucket="bucket", Key=key, Body=b"notes")
        with pytest.raises(ls.ExistsError):
            publish(s3, {"x": np.arange(3)}, name, overwrite=True)


def test_other_tools_hdf5_files_open_by_a_pattern_and_never_mix_versions(s3, tmp_path):
    def upload(number, value):
        with h5py.File(tmp_path / "one.nc", "w") as file:
            file.create_dataset("x", data=np.full((300, 2), value), chunks=(2, 2))
            file.create_dataset("slow", data=np.full(300, value), compression="lzf")
        s3.client.upload_file(str(tmp_path / "one.nc"), "bucket", f"runs/{number}.nc")

    for number in (1, 2):
        upload(number, number)
    runs = opened(s3, "runs/*.nc")
    assert [np.ravel(cells).tolist() for cells in runs[[0, 599]].values()] == [[1, 2], [1, 1, 2, 2]]
    upload(2, 3)
    with pytest.raises(ls.StoreChangedError):
        runs["x"][400]


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_consolidated_metadata_spares_requests_and_is_not_trusted_once_stale(s3, tmp_path, version):
    group = zarr.open_group(path := tmp_path / f"many-{version}.zarr", mode="w", zarr_format=version)
    for number in range(10):
        group.create_array(f"a{number}", data=np.arange(4.0), fill_value=np.nan)
    zarr.consolidate_metadata(path)
    s3.upload(path)
    store = opened(s3, path.name)
    assert s3.proxy.requests <= 15
    assert store["a7"][:].tolist() == [0, 1, 2, 3]
    group["a7"].append(np.ones(1))
    s3.upload(path)
    with pytest.raises(ls.StoreChangedError, match="consolidate_metadata"):
        opened(s3, path.name)["a7"][:]
    for name in sorted(set(group) - {"a7"}):
        group[name].append(np.ones(1))
    s3.upload(path)
    assert len(opened(s3, path.name)) == 5


@pytest.mark.parametrize(
    "filters", [(), (zarr.codecs.TransposeCodec(order=(1, 0)),)], ids=["fast", "library"]
)
def test_a_chunk_that_vanishes_is_an_error_and_one_that_was_never_written_is_not(s3, tmp_path, filters):
    x = np.arange(6).repeat(2).reshape(6, 2)
    zarr.create_array(tmp_path / "holes.zarr", name="x", data=x, chunks=(1, 2), filters=filters)
    store = ls.open(s3.upload(tmp_path / "holes.zarr"), storage_options=s3.storage_options)
    s3.client.delete_object(Bucket="bucket", Key="holes.zarr/x/c/4/0")
    assert np.array_equal(store["x"][:3], x[:3])
    with pytest.raises(ls.LumenStoreError, match="x/c/4/0"):
        store["x"][4]


def test_credentials_come_from_an_aws_profile(s3, published, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    (tmp_path / "config").write_text(
        "[profile lab]\nregion = us-east-1\naws_access_key_id = dummy\naws_secret_access_key = dummy\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "none"))
    options = {name: s3.storage_options[name] for name in ("endpoint", "client_options", "region")}
    store = ls.open(published[1], storage_options=options | {"profile": "lab"})
    assert_numbered(pickle.loads(pickle.dumps(store))[:3])
    with pytest.raises(ls.StorageError, match="aws sso login"):
        ls.open(published[1], storage_options=options | {"profile": "absent"})


def test_a_cache_serves_later_epochs_and_readers_but_never_a_replaced_store(s3, tmp_path):
    for name in ("cached.zarr", "cached.h5"):
        for value in (1, 2):
            publish(s3, {"x": np.full((3000, 10), value)}, name, overwrite=True)
            store = opened(s3, name, cache=tmp_path / "cache")
            assert set(store["x"][:].flat) == {value}
            s3.proxy.reset()
            assert {int(batch["x"].max()) for batch in ls.DataLoader(store, 500, shuffle=True)} == {value}
            assert s3.proxy.requests == 0
        assert set(pickle.loads(pickle.dumps(store))["x"][:].flat) == {2}
        assert s3.proxy.bytes_sent < 20_000


def test_the_chunk_index_of_an_hdf5_file_is_fetched_level_by_level(s3, tmp_path, monkeypatch):
    path, fetch, rounds = (
        write(tmp_path / "long.h5", numbered(2000, width=100), chunk_rows=2),
        RemoteVolume.fetch,
        [],
    )
    s3.client.upload_file(str(path), "bucket", "long.h5")
    monkeypatch.setattr(RemoteVolume, "fetch", lambda *arguments: rounds.append(1) or fetch(*arguments))
    assert opened(s3, "long.h5", columns="x")["x"][1999].tolist() == ls.open(path)["x"][1999].tolist()
    assert len(rounds) < 14
