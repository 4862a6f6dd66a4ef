"""What a case works with: its settings, alternating runs, and the record of what it found."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from benchmark import system
from benchmark.rows import BATCH, Rows
from benchmark.worker import Job, JobError, Metrics, Worker

FORMATS = {"Zarr": ".zarr", "HDF5": ".h5"}


@dataclass
class Bench:
    """One case in progress.

    Attributes:
        scale: The factor on every size and duration; 1 is the full benchmark.
        runs: The metrics of each run, by contender.
        errors: Why a contender has no runs.
    """

    folder: Path
    source: Path
    formats: list[str]
    scale: float
    repeats: int
    peers: bool
    keep: bool
    title: str = ""
    runs: dict[str, list[Metrics]] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    findings: list[dict[str, Any]] = field(default_factory=list)

    def rows(self, kind: str, *, gb: float = 0, count: int = 0) -> Rows:
        """Return rows of a size or a count, scaled."""
        wanted = count or gb * 1e9 / Rows(self.source, kind, 0).row_bytes
        return Rows(self.source, kind, max(int(wanted * self.scale), 2 * BATCH))

    def seconds(self, full: float) -> float:
        """Return a duration, scaled, but not so far that a run is all start-up."""
        return full * max(self.scale, 0.2)

    def path(self, rows: Rows, suffix: str) -> Path:
        return self.folder / f"{rows.source.name}-{rows.kind}-{rows.count}{suffix}"

    def compare(self, jobs: dict[str, Job], *, repeats: int | None = None) -> None:
        """Run the jobs in turn, round after round, so that a drift in the machine touches all alike."""
        done: list[Job] = []

        def prepare(job: Job) -> None:
            for need in job.needs:
                if need not in done:
                    prepare(need)
                    with closing(Worker(need)) as worker:
                        worker.run()
                    done.append(need)

        for name, job in jobs.items():
            self._attempt(name, prepare, job)
        with ExitStack() as stack:
            workers = {name: stack.enter_context(closing(Worker(job))) for name, job in jobs.items()}
            for _ in range(repeats or self.repeats):
                for name, worker in workers.items():
                    system.wait_until_idle()
                    if metrics := self._attempt(name, worker.run):
                        self.runs.setdefault(name, []).append(metrics)
                        figures = ", ".join(f"{key} {value:.4g}" for key, value in metrics.items())
                        print(f"  {name}: {figures}", file=sys.stderr)

    def _attempt(self, name: str, action: Callable[..., Any], *arguments: Any) -> Any:
        if name in self.errors:
            return None
        try:
            return action(*arguments)
        except (JobError, OSError, subprocess.CalledProcessError) as error:
            print(f"  {name} FAILED: {error}", file=sys.stderr)
            self.errors[name] = str(error).replace(f"{self.folder}/", "")
            self.runs.pop(name, None)
            return None

    def __call__(self, name: str, metric: str = "rate") -> np.ndarray:
        """Return a contender's metric in each round. A failure is NaN, which spreads to all that uses it."""
        return np.array([run[metric] for run in self.runs.get(name, [{metric: np.nan}])])

    def fastest(self, names: list[str]) -> str:
        """Return the contender with the highest median rate, or one that failed and so might have had it."""
        return names[np.argmax([np.median(self(name)) for name in names])]

    def find(
        self,
        column: str,
        measure: str,
        values: np.ndarray,
        *,
        at_least: float | None = None,
        at_most: float | None = None,
        works: bool = False,
    ) -> None:
        """Record a result for a format ("" for all), with any target: a bound, or only that it `works`."""
        measured = [] if np.isnan(values).any() else values.tolist()
        target = {"at_least": at_least, "at_most": at_most, "works": works}
        self.findings.append({"column": column, "measure": measure, "values": measured, **target})

    def clear(self) -> None:
        """Delete the data made so far, unless it is to be kept."""
        if not self.keep:
            for path in self.folder.iterdir():
                system.remove(path)
