"""A shuffled epoch from a bucket on loopback, which adds a network's delay to each request."""

import multiprocessing
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import lumen_store as ls
from benchmark import machine, stores, timing
from benchmark.race import BATCH, MOST_MB, Bench, Case, Race, Rival, each
from benchmark.rows import Rows

DELAY_SECONDS = 0.030
# Ways to download: the requests in flight, and the bytes of each.
WAYS = [(16, 16 << 20), (32, 8 << 20), (64, 4 << 20), (128, 1 << 20)]


class Bucket(ThreadingHTTPServer):
    """Serves a folder by `sendfile`. A real S3 server would take most of the cores that it shares with us."""

    request_queue_size = 1024  # With the default of 5, a burst of connections waits a second for a retry.

    def __init__(self, folder: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Request)
        self.folder = folder


class _Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        time.sleep(DELAY_SECONDS)
        query = parse_qs(urlsplit(self.path).query)
        key = query["prefix"][0] if "prefix" in query else unquote(self.path).removeprefix("/bucket/")
        path = (self.server.folder / key).resolve()
        if not path.is_relative_to(self.server.folder):
            self.send_error(403)
        elif "prefix" in query:
            self._send_listing(path)
        elif path.is_file():
            self._send_file(path)
        else:
            self.send_error(404)

    do_HEAD = do_GET

    def _send_listing(self, folder: Path) -> None:
        entries = [
            f"<Contents><Key>{file.relative_to(self.server.folder)}</Key><Size>{file.stat().st_size}</Size>"
            "<LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
            for file in machine.files(folder)
        ]
        body = f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _send_file(self, path: Path) -> None:
        size = path.stat().st_size
        span = self._span(size)
        self.send_response(206 if "Range" in self.headers else 200)
        self.send_header("Content-Length", str(len(span)))
        self.send_header("Content-Range", f"bytes {span.start}-{span.stop - 1}/{size}")
        self.send_header("Last-Modified", self.date_time_string(path.stat().st_mtime))
        self.send_header("ETag", f'"{path.stat().st_mtime_ns}"')
        self.end_headers()
        if self.command == "GET" and span:
            with path.open("rb") as file:
                self.connection.sendfile(file, span.start, len(span))

    def _span(self, size: int) -> range:
        first, last = self.headers.get("Range", "0-").removeprefix("bytes=").split("-")
        if not first:
            return range(size)[-int(last) :]
        return range(size)[int(first) : int(last or size) + 1]

    def handle(self) -> None:
        with suppress(ConnectionError):  # A contender may end in the middle of a request.
            super().handle()

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def serving(folder: Path) -> Iterator[dict]:
    """Yield the `storage_options` with which `s3://bucket/` is a folder."""
    with Bucket(folder) as bucket:
        server = multiprocessing.get_context("fork").Process(target=bucket.serve_forever, daemon=True)
        server.start()
        try:
            # With keys given, no client looks for credentials elsewhere.
            yield {
                "endpoint": f"http://127.0.0.1:{bucket.server_port}",
                "region": "us-east-1",
                "access_key_id": "testing",
                "secret_access_key": "testing",
                "client_options": {"allow_http": True},
            }
        finally:
            server.kill()
            server.join()


def streamed(path: Path, rows: Rows, options: dict) -> Iterator[float]:
    return stores.served(ls.open(f"s3://bucket/{path.name}", storage_options=options), rows)


def downloads(path: Path, rows: Rows, options: dict) -> Iterator[float]:
    """Fetch all of a store's bytes and keep none, in the fastest of several ways."""
    import obstore

    bucket = obstore.store.from_url("s3://bucket", **options)
    sizes = {str(file.relative_to(path.parent)): file.stat().st_size for file in machine.files(path)}

    def fetch(way: tuple[int, int]) -> int:
        depth, step = way
        spans = [(key, start) for key, size in sizes.items() for start in range(0, size, step)]
        with ThreadPoolExecutor(depth) as pool:
            sum(pool.map(lambda span: len(bucket.get_range(span[0], start=span[1], length=step)), spans))
        return rows.count

    best = max(WAYS, key=lambda way: timing.once(partial(fetch, way)))
    return timing.repeated(partial(fetch, best))


def remote(bench: Bench) -> Race:
    rows = stores.sized(bench, "image")
    paths = stores.cached(bench, rows)
    options = bench.stack.enter_context(serving(bench.folder))
    limit = Rival("parallel downloads", each(paths, downloads, rows, options), 0.8)
    return Race(each(paths, streamed, rows, options), [limit], MOST_MB, rounds=3)


def through_cache(path: Path, rows: Rows, options: dict, cache: Path) -> Iterator[float]:
    dataset = ls.open(f"s3://bucket/{path.name}", storage_options=options, cache=cache)
    timing.count(ls.DataLoader(dataset, BATCH, shuffle=True))
    os.sync()  # Or the cache would go to the disk during the timed epochs.
    return stores.served(dataset, rows)


def local(path: Path, rows: Rows) -> Iterator[float]:
    return stores.served(ls.open(path), rows)


def cached(bench: Bench) -> Race:
    rows = stores.sized(bench, "image")
    paths = stores.cached(bench, rows)
    options = bench.stack.enter_context(serving(bench.folder))
    limit = Rival("the same store on the local disk", each(paths, local, rows), 0.9)
    return Race(each(paths, through_cache, rows, options, bench.scratch / "cache"), [limit], MOST_MB)


CASES = [
    Case("s3", "28 × 28 images, from S3 with 30 ms of delay", remote, published=True),
    Case("s3-cache", "Later epochs from S3, through the cache", cached),
]
