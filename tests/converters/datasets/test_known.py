import hashlib
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from converters.makers import converted, mnist_like, refused

import lumen_store as ls
from lumen_store.converters.datasets import known

PINNED = dict(known.DOWNLOADS)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        body, fault = (self.server.folder / self.path.lstrip("/")).read_bytes(), self.server.fault
        if fault == "html":
            body = b"<html>Sign in to the network</html>"
        self.send_response(fault if isinstance(fault, int) else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:10] if fault == "cut" else body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """A loopback server that stands in for every real address."""
    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        http.folder, http.fault, http.requests = tmp_path / "served", None, 0
        http.images, _ = mnist_like(http.folder)
        sums = [hashlib.md5((http.folder / file).read_bytes()).hexdigest() for file in known.FILES]
        for name, download in PINNED.items():
            local = replace(download, address=f"http://127.0.0.1:{http.server_port}/", checksums=sums)
            monkeypatch.setitem(known.DOWNLOADS, name, local)
        monkeypatch.setenv("LUMEN_STORE_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        (tmp_path / "cache").mkdir()
        thread = threading.Thread(target=http.serve_forever, args=[0.01])
        thread.start()
        yield http
        http.shutdown()
        thread.join()


def test_the_pinned_checksums_are_those_of_real_mnist(data_dir):
    sums = tuple(hashlib.md5((data_dir / "mnist" / file).read_bytes()).hexdigest() for file in known.FILES)
    assert sums == PINNED["mnist"].checksums


def test_iris_is_fishers_corrected_table(path):
    _, columns, rows = converted("iris", path)
    assert columns == {
        "features": ls.Column("float32", (4,)),
        "label": ls.Column("int64", classes=["setosa", "versicolor", "virginica"]),
    }
    np.testing.assert_allclose(rows["features"].sum(axis=0, dtype=float), [876.5, 458.6, 563.7, 179.9])
    assert rows["label"].tolist() == [0] * 50 + [1] * 50 + [2] * 50


def test_a_name_is_downloaded_once(server):
    _, columns, rows = converted("fashion-mnist", "a.zarr")
    np.testing.assert_array_equal(rows["image"], server.images)
    assert columns["label"].classes[9] == "Ankle boot"
    ls.convert("fashion-mnist", "b.zarr")
    assert server.requests == 4


def test_an_existing_path_wins_over_a_name(server, tmp_path):
    mnist_like(tmp_path / "iris")
    assert ls.convert("iris", "out.zarr").rows == 30


@pytest.mark.parametrize("fault", [404, 503, "html", "cut"])
def test_a_bad_reply_keeps_nothing_and_says_what_to_put_where(server, tmp_path, fault):
    server.fault = fault
    refused("mnist", tmp_path, f"put {', '.join(known.FILES)} .*into {tmp_path / 'cache' / 'mnist'}")
    assert not list((tmp_path / "cache" / "mnist").iterdir())
    server.fault = None
    assert ls.convert("mnist", "out.zarr").rows == 30


def test_files_put_in_the_cache_need_no_network(server, tmp_path):
    server.folder.rename(tmp_path / "mnist-files")
    (tmp_path / "own").mkdir()
    (tmp_path / "mnist-files").rename(tmp_path / "own" / "mnist")
    assert (ls.convert("mnist", "out.zarr", cache_dir="own").rows, server.requests) == (30, 0)


def test_an_existing_destination_is_refused_before_any_download(server):
    ls.convert("iris", "out.zarr")
    with pytest.raises(ls.ExistsError):
        ls.convert("mnist", "out.zarr")
    assert server.requests == 0


def test_load_dataset_converts_once(server, tmp_path):
    assert len(ls.load_dataset("mnist")) == 30
    for file in known.FILES:
        (tmp_path / "cache" / "mnist" / file).unlink()
    np.testing.assert_array_equal(ls.load_dataset("mnist", split="test")[:]["image"], server.images[20:])
    assert server.requests == 4


def test_load_dataset_reads_a_given_copy_under_the_datasets_class_names(server, tmp_path):
    dataset = ls.load_dataset("fashion-mnist", source=server.folder, cache_dir=tmp_path / "own")
    assert (len(dataset), dataset.columns["label"].classes[1], server.requests) == (30, "Trouser", 0)
    with pytest.raises(ls.InputError, match="'iris', 'mnist', 'fashion-mnist'"):
        ls.load_dataset("../mnist")
