"""Where a loader's time goes."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class Timings:
    """Seconds, summed over threads and workers."""

    read: float = 0.0
    transform: float = 0.0
    batch: float = 0.0
    wait: float = 0.0

    def add(self, other: Timings) -> None:
        """Add the seconds of one task."""
        self.read += other.read
        self.transform += other.transform
        self.batch += other.batch
