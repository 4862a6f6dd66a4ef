"""Chunks in memory, compared with their checksums."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from lumen_store import native
from lumen_store.core.spans import Array, Bytes, Index, by_owner, edges_of
from lumen_store.storage import codecs


@dataclass(frozen=True, eq=False)
class Chunks:
    """Where some chunks are in `memory`, how many bytes their `sums` cover, and which are known to be `sound`."""

    memory: Bytes
    starts: Index
    lengths: Index
    sums: Array
    sound: Array

    def first_damaged(self, wanted: Index) -> int | None:
        """Check those of the `wanted` that are not known to be sound, and return the first that is not."""
        if native.kernels:
            return native.kernels.check(self.memory, self.starts, self.lengths, self.sums, self.sound, wanted)
        for chunk in dict.fromkeys(wanted[~self.sound[wanted]].tolist()):
            if not self.sound[chunk]:  # Another thread may have been faster.
                start = self.starts[chunk]
                if codecs.checksum(self.memory[start : start + self.lengths[chunk]]) != self.sums[chunk]:
                    return int(chunk)
                self.sound[chunk] = True
        return None


class FirstUse:
    """Checks each chunk of a map when it is first used.

    Args:
        sound: Which chunks need no more checks.
        check_chunks: Flags some chunks as sound, or raises.
    """

    def __init__(self, sound: Array, chunk_rows: int, check_chunks: Callable[[Index], None]) -> None:
        self.sound, self.check_chunks = sound, check_chunks
        self._chunk_rows = chunk_rows
        self.is_done = bool(sound.all())

    @classmethod
    def of(cls, chunks: Chunks, chunk_rows: int, refuse: Callable[[int], NoReturn]) -> FirstUse:
        """Check chunks in memory. `refuse` raises the error for a damaged one."""

        def check_chunks(wanted: Index) -> None:
            damaged = chunks.first_damaged(wanted)
            if damaged is not None:
                refuse(damaged)

        return cls(chunks.sound, chunk_rows, check_chunks)

    @classmethod
    def joined(cls, parts: Sequence[FirstUse | None], counts: Index, chunk_rows: int) -> FirstUse:
        """Check maps of `counts` chunks that lie end to end. Each part remembers its own."""
        edges = edges_of(counts)
        sound = np.ones(edges[-1], bool)
        unfinished = {number: part for number, part in enumerate(parts) if part and not part.is_done}
        for number, part in unfinished.items():
            sound[edges[number] : edges[number + 1]] = part.sound

        def check_chunks(wanted: Index) -> None:
            wanted = wanted[~sound[wanted]]
            groups = by_owner(np.searchsorted(edges, wanted, "right") - 1)
            for number, mine in groups:
                unfinished[number].check_chunks(wanted[mine] - edges[number])
                unfinished[number].is_done = bool(unfinished[number].sound.all())
            sound[wanted] = True

        return cls(sound, chunk_rows, check_chunks)

    def check(self, rows: Index) -> None:
        """Raise unless the chunks of these rows are as they were written."""
        if self.is_done or (
            native.kernels and native.kernels.are_checked(self.sound, self._chunk_rows, rows)
        ):
            return
        self.check_chunks(rows // self._chunk_rows)
        self.is_done = bool(self.sound.all())
