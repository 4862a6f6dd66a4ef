"""An S3 server on loopback, behind a proxy that delays, refuses, cuts off and counts requests.

with serve_s3() as s3:
    url = s3.upload("mnist.zarr")
    s3.proxy.refuse_every = 5
    ls.open(url, storage_options=s3.storage_options)
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import boto3
from moto.server import ThreadedMotoServer

HOST = "127.0.0.1"
BUCKET = "bucket"
REGION = "us-east-1"
# Given explicitly, so that no client looks for credentials at a metadata address.
KEY = SECRET = "testing"


class Proxy(ThreadingHTTPServer):
    """Passes requests to the server on port `upstream`. Its attributes may be set at any time.

    Attributes:
        latency: Seconds added to each request.
        refuse_every: Every nth request gets a 503; 1 refuses all, 0 none.
        cut_every: The reply to every nth request stops halfway through its body.
        before: Is called with each request's method and path. If it returns a status, that is the reply.
        requests: Requests received, of which `refused` got a 503 and `cut` half a body.
        bytes_sent: Bytes of the bodies of replies.
    """

    request_queue_size = 1024  # With the default of 5, a burst of connections waits a second for a retry.

    def __init__(self, upstream: int) -> None:
        super().__init__((HOST, 0), _Relay)
        self.upstream = upstream
        self.lock = threading.Lock()
        self.reset()

    def reset(self) -> None:
        """Remove the faults and zero the counters."""
        self.latency = 0.0
        self.before: Callable[[str, str], int | None] = lambda method, path: None
        self.refuse_every = self.cut_every = 0
        self.requests = self.refused = self.cut = self.bytes_sent = 0


class _Relay(BaseHTTPRequestHandler):
    server: Proxy
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True  # Or a small body waits 40 ms for the headers to be acknowledged.

    def handle(self) -> None:
        # Clients hang up when they cancel a read.
        with closing(HTTPConnection(HOST, self.server.upstream)) as self.upstream, suppress(ConnectionError):
            super().handle()

    def relay(self) -> None:
        proxy = self.server
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with proxy.lock:
            proxy.requests += 1
            refuse, cut = (n > 0 and proxy.requests % n == 0 for n in (proxy.refuse_every, proxy.cut_every))
            proxy.refused += refuse
        time.sleep(proxy.latency)
        if status := 503 if refuse else proxy.before(self.command, self.path):
            self.send_error(status)
            return
        self.upstream.request(self.command, self.path, sent or None, dict(self.headers))
        reply = self.upstream.getresponse()
        body = reply.read()
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name.lower() not in ("connection", "content-length", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header("Content-Length", reply.getheader("Content-Length", str(len(body))))
        self.end_headers()
        if cut := cut and bool(body):
            body, self.close_connection = body[: len(body) // 2], True
        with proxy.lock:
            proxy.cut += cut
            proxy.bytes_sent += len(body)
        self.wfile.write(body)

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = relay

    def log_message(self, *args: Any, **kwargs: Any) -> None:
        pass


@dataclass
class S3:
    """One bucket. `client` is a boto3 client that goes past the proxy."""

    proxy: Proxy
    client: Any

    @property
    def storage_options(self) -> dict[str, Any]:
        """What `lumen_store.open` needs to reach the bucket through the proxy."""
        return {
            "endpoint": f"http://{HOST}:{self.proxy.server_port}",
            "region": REGION,
            "access_key_id": KEY,
            "secret_access_key": SECRET,
            "client_options": {"allow_http": True},
        }

    def upload(self, folder: str | Path, name: str | None = None) -> str:
        """Copy a folder's files to the bucket, and return the address of the copy."""
        folder = Path(folder)
        name = name or folder.name
        for file in filter(Path.is_file, folder.rglob("*")):
            self.client.upload_file(str(file), BUCKET, f"{name}/{file.relative_to(folder).as_posix()}")
        return f"s3://{BUCKET}/{name}"


@contextmanager
def serve_s3(upstream: int | None = None) -> Iterator[S3]:
    """Serve an empty bucket from moto, or from the S3 server that listens on loopback port `upstream`.

    moto reads a whole object for each ranged request, so it suits small stores only.
    """
    with ExitStack() as stack:
        if upstream is None:
            logging.getLogger("werkzeug").setLevel(logging.ERROR)
            moto = ThreadedMotoServer(HOST, 0, verbose=False)
            moto.start()
            stack.callback(moto.stop)
            upstream = moto.get_host_and_port()[1]
        client = boto3.client(
            "s3",
            endpoint_url=f"http://{HOST}:{upstream}",
            region_name=REGION,
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
        )
        stack.callback(client.close)
        with suppress(client.exceptions.BucketAlreadyExists):
            client.create_bucket(Bucket=BUCKET)
        # moto keeps objects for the life of the process, not of the server.
        for page in client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET):
            for entry in page.get("Contents", ()):
                client.delete_object(Bucket=BUCKET, Key=entry["Key"])
        proxy = stack.enter_context(Proxy(upstream))
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        stack.callback(proxy.shutdown)
        yield S3(proxy, client)
