"""Streaming from an S3 server on loopback, with and without a network's delay."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

from benchmark import environments
from benchmark.bench import Bench
from benchmark.stores import label, ours
from benchmark.worker import Worker

HOST = "127.0.0.1"
LATENCY = 0.030


def s3(bench: Bench) -> None:
    from support.s3 import KEY, SECRET, serve_s3  # Needs moto, which no other case does.

    rows = bench.rows("image", gb=0.7)
    bench.title = f"S3 on loopback, {rows}, zstd"
    # SeaweedFS serves ranges of compressible objects ten times slower, which would hide the delay.
    store = ours(bench, rows, "Zarr", "zstd")
    near, far = label("Zarr", "no delay"), label("Zarr", "30 ms")
    Worker(store.writing).run()
    with _seaweedfs(bench, KEY, SECRET) as port, serve_s3(port) as direct, serve_s3(port) as delayed:
        delayed.proxy.latency = LATENCY
        url = direct.upload(store.path)
        bench.compare(
            {
                name: store.checked("streams:remote", url=url, storage_options=server.storage_options)
                for name, server in ((near, direct), (far, delayed))
            }
        )
    bench.find("Zarr", "30 ms added to each request / none", bench(far) / bench(near), at_least=0.7)
    bench.find("Zarr", "with 30 ms added, decoded MB/s", bench(far) * rows.row_bytes / 1e6)


@contextmanager
def _seaweedfs(bench: Bench, key: str, secret: str) -> Iterator[int]:
    """Yield the port of a new server. moto reads a whole shard for each range, which would hide the delay."""
    options = [
        f"{service}.port{kind}" for service in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    ]
    with ExitStack() as stack:
        ports = {
            name: stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for name in options
        }
    command = [
        environments.weed(),
        "server",
        "-dir=.",
        f"-ip={HOST}",
        f"-ip.bind={HOST}",
        "-master.telemetry=false",
    ]
    command += ["-volume.max=64", "-master.volumeSizeLimitMB=1024", "-s3", "-s3.port.iceberg=0"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    env = os.environ | {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret}
    with (
        tempfile.TemporaryDirectory(dir=bench.folder) as folder,
        subprocess.Popen(
            command, cwd=folder, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as server,
    ):
        try:
            deadline = time.monotonic() + 60
            while not _answers(ports["s3.port"]):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise OSError(f"SeaweedFS did not start: {' '.join(command)}")
                time.sleep(0.2)
            yield ports["s3.port"]
        finally:
            server.kill()  # A polite stop takes many seconds, but would remove these sockets.
            for port in ports.values():
                for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                    leftover.unlink()


def _answers(port: int) -> bool:
    with suppress(OSError), closing(HTTPConnection(HOST, port, timeout=1)) as connection:
        connection.request("GET", "/status")
        return connection.getresponse().status == 200
    return False
