"""Texts, whose copies differ in case, spacing, punctuation or a few words."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterator

import numpy as np

from lumen_store.core.schema import Cells
from lumen_store.core.spans import Array, Index, edges_of, expand
from lumen_store.marks.copies.measure import Measure
from lumen_store.marks.copies.neighbours import Neighbours, nearest_sketches

_GRAM = 4  # Letters. It needs no spaces, so it suits every script.
_PLACE_BITS = 7
_PLACES = 1 << _PLACE_BITS
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_EMPTY = np.iinfo(np.uint64).max
_NO_LETTERS = re.compile(r"[\s!-/:-@\[-`{-~\u00a1-\u00bf\u2000-\u206f\u3000-\u303f]+")


class TextMeasure(Measure):
    """The share of runs of a few letters that only one of two texts has: one minus their Jaccard index."""

    signature = np.dtype((np.uint16, (_PLACES,)))
    most_ratio, slack, unrelated = 0.55, 1.3, 1.0

    def signatures(self, cells: Cells) -> Array:
        """Return a MinHash sketch: the least hash of a text in each of some ranges."""
        hashes, edges = _grams(cells)
        least = np.full((len(cells), _PLACES), _EMPTY)
        owners = np.repeat(np.arange(len(cells)) * _PLACES, np.diff(edges))
        np.minimum.at(least.reshape(-1), owners + (hashes >> (64 - _PLACE_BITS)).astype(np.int64), hashes)
        # An empty place takes the next filled one's hash, so that short texts can be compared too.
        twice = np.where(np.tile(least, 2) < _EMPTY, np.arange(2 * _PLACES, dtype=np.int16), 2 * _PLACES)
        nexts = np.minimum.accumulate(twice[:, ::-1], axis=1)[:, : _PLACES - 1 : -1] % _PLACES
        sketches: Array = (np.take_along_axis(least, nexts, 1) >> 16).astype(np.uint16)
        sketches[np.diff(edges) == 0] = 0
        return sketches

    def neighbours(self, signatures: Array, advance: Callable[[float], None]) -> Neighbours:
        return nearest_sketches(signatures, advance)

    def distances(self, ones: Index, others: Index, signatures: tuple[Array, Array]) -> Array:
        pairs = zip(self._sets(ones), self._sets(others), strict=True)
        return np.array([len(one ^ other) / len(one | other) for one, other in pairs])

    def distance_at(self, similarity: float) -> float:
        return 1 - similarity

    def _sets(self, rows: Index) -> Iterator[set[int]]:
        hashes, edges = _grams(self.cells(rows))
        return (set(part.tolist()) for part in np.split(hashes, edges[1:-1]))


def _grams(cells: Cells) -> tuple[Array, Index]:
    """Return a hash of each run of letters in some texts, and where each text's hashes start."""
    texts = [_NO_LETTERS.sub("", unicodedata.normalize("NFKC", text).casefold()) for text in cells]
    texts = [text and text.ljust(_GRAM) for text in texts]
    lengths = np.array([len(text) for text in texts], np.int64)
    letters = np.frombuffer("".join(texts).encode("utf-32-le"), np.uint32)
    counts = np.maximum(lengths - _GRAM + 1, 0)
    starts = expand(edges_of(lengths)[:-1], counts)
    hashes = np.zeros(len(starts), np.uint64)
    for offset in range(_GRAM):
        hashes = (hashes ^ hashes >> 32 ^ letters[starts + offset]) * _MIXER
    return (hashes ^ hashes >> 32) * _MIXER, edges_of(counts)
