"""Runs a job in a process of its own, under any Python."""

from __future__ import annotations

import os
import pkgutil
import subprocess
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from benchmark import environments

Metrics = dict[str, float]
TIMEOUT = 900


class JobError(Exception):
    """A job raised, died or hung."""


@dataclass
class Job:
    """A call of `function`, "module:name" under `jobs/`, which returns the metrics of one run.

    A plain function gets a new process for each run. A generator keeps its process, and sleeps between runs.

    Attributes:
        environment: The peers' environment to run in; by default, the benchmark's own.
        needs: Jobs that must succeed first, untimed.
    """

    function: str
    arguments: dict[str, Any]
    environment: str | None = None
    needs: list[Job] = field(default_factory=list)


class Worker:
    """The parent's end of a job."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.process: subprocess.Popen[bytes] | None = None

    def run(self) -> Metrics:
        if self.process is None:
            self._start()
        try:
            self.pipe.send((self.job.function, self.job.arguments))
            state, result = self.pipe.recv() if self.pipe.poll(TIMEOUT) else ("failed", "It timed out.")
        except (EOFError, ConnectionError):
            state, result = "failed", "Its process died."
        if state != "sleeping":
            self.close()
        if state == "failed":
            raise JobError(f"{self.job.function}: {result}")
        return result

    def _start(self) -> None:
        python = environments.python(self.job.environment)
        self.pipe, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [python, "-m", __name__, str(theirs.fileno())],
                env=os.environ | environments.OFFLINE | {"PYTHONPATH": str(Path(__file__).parents[1])},
                pass_fds=[theirs.fileno()],
                stdout=subprocess.DEVNULL,
            )

    def close(self) -> None:
        if self.process is None:
            return
        self.pipe.close()
        try:
            self.process.wait(10)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self.process = None


def serve(pipe: Connection) -> None:
    function, arguments = pipe.recv()
    try:
        result = pkgutil.resolve_name(f"benchmark.jobs.{function}")(**arguments)
        if not isinstance(result, Iterator):
            pipe.send(("done", result))
            return
        for metrics in result:
            pipe.send(("sleeping", metrics))
            try:
                pipe.recv()
            except EOFError:
                return
    except Exception as error:
        traceback.print_exc()
        pipe.send(("failed", f"{type(error).__name__}: {error}"))


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
