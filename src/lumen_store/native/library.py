"""The functions of kernels.c, on arrays. Each makes sure here that its arrays have the sizes that it passes on."""

import ctypes
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

_DONE = -1
_NAMES = (
    *("check", "checksum", "copy_spans", "decode_blosc", "first_unchecked"),
    *("fill_bins", "gather", "prepare", "scale", "separate", "sort_order"),
)
# Less work than this keeps Python's lock, since getting it back from a busy loop takes 5 ms.
_BRIEF_BYTES = 128 << 10


class Kernels:
    """A loaded library. Without `vectors`, it runs the code that is meant for any processor."""

    def __init__(self, path: str, *, vectors: bool = True) -> None:
        self._unlocked, self._locked = _functions(ctypes.CDLL(path)), _functions(ctypes.PyDLL(path))
        self._call("prepare", 0, vectors)

    def gather(
        self, memory: Array, starts: Array, chunk_rows: int, stored_rows: int, rows: Array, out: Array
    ) -> None:
        """Fill each row of `out` with one of `rows`. Chunk c holds `chunk_rows` from byte `starts[c]` of `memory`."""
        _require(len(out) == len(rows) and chunk_rows > 0 and out.flags.writeable)
        width = out.nbytes // max(len(rows), 1)
        source = memory, memory.nbytes, _index(starts), len(starts), chunk_rows, width, stored_rows
        _require(self._call("gather", out.nbytes, *source, _index(rows), len(rows), out) == _DONE)

    def copy_spans(self, source: Array, starts: Array, target: Array, places: Array, lengths: Array) -> None:
        """Copy spans of bytes to `places` in `target`."""
        _require(len(starts) == len(places) == len(lengths) and target.flags.writeable)
        arguments = (
            source,
            source.nbytes,
            _index(starts),
            target,
            target.nbytes,
            _index(places),
            _index(lengths),
        )
        _require(self._call("copy_spans", target.nbytes, *arguments, len(starts)) == _DONE)

    def separate(
        self, cells: Array, starts: Array, firsts: Array, separators: Array, separator: object
    ) -> None:
        """Put separators into rows of a stream, which begin at `starts` and have `firsts` separators before them."""
        count, length = cells.shape
        _require(len(starts) == len(firsts) == count and cells.flags.writeable)
        rows = cells, count, length, cells.itemsize, _index(starts), _index(firsts)
        value = np.array([separator], cells.dtype)
        _require(
            self._call("separate", cells.nbytes, *rows, _index(separators), len(separators), value) == _DONE
        )

    def fill_bins(self, lengths: Array, size: int, slack: int, tries: int) -> tuple[Array, Array]:
        """Return items bin after bin, and which of those places start a bin. Lengths are from 1 to `size`."""
        count, longest = len(lengths), int(lengths.max(initial=0))
        _require(longest <= size)
        scratch = np.empty(2 * (longest + 1) + count, np.int64)
        order, is_first = np.empty(count, np.int64), np.empty(count, bool)
        arguments = _index(lengths), count, longest, size, slack, tries, scratch, order, is_first
        _require(self._call("fill_bins", scratch.nbytes, *arguments) == _DONE)
        return order, is_first

    def checksum(self, data: Array, previous: int) -> int:
        """Return the CRC32C of `data`, continued from that of the bytes before it."""
        return self._call("checksum", data.nbytes, data, data.nbytes, previous)

    def are_checked(self, flags: Array, chunk_rows: int, rows: Array) -> bool:
        """Say whether the chunks of all `rows` have their flags."""
        _require(chunk_rows > 0)
        arguments = flags, flags.nbytes, chunk_rows, _index(rows), len(rows)
        return self._call("first_unchecked", len(rows), *arguments) == _DONE

    def check(
        self, memory: Array, starts: Array, lengths: Array, sums: Array, flags: Array, wanted: Array
    ) -> int | None:
        """Flag the `wanted` chunks as they match their sums, and return the first that does not."""
        _require(len(starts) == len(lengths) == len(sums) == flags.nbytes)
        chunks = _index(starts), _index(lengths), np.ascontiguousarray(sums, np.uint32), flags, len(starts)
        stop = self._call("check", memory.nbytes, memory, memory.nbytes, *chunks, _index(wanted), len(wanted))
        return None if stop == _DONE else int(wanted[stop])

    def decode_blosc(
        self, stored: Array, starts: Array, lengths: Array, out: Array, places: Array, size: int
    ) -> Array:
        """Decode frames of `size` bytes to `places` in `out`. Return which were sound LZ4 of a usual kind."""
        count = len(starts)
        _require(len(lengths) == len(places) == count and out.flags.writeable)
        decoded, scratch = np.zeros(count, bool), np.empty(size, np.uint8)
        frames = stored, stored.nbytes, _index(starts), _index(lengths)
        targets = out, out.nbytes, _index(places), count, size
        _require(self._call("decode_blosc", count * size, *frames, *targets, scratch, decoded) == _DONE)
        return decoded

    def sort_order(self, words: Array) -> None:
        """Replace evenly spread words by the order that sorts them, not counting the bits that an index takes."""
        count = len(words)
        _require(words.dtype == np.uint64 and words.ndim == 1 and count < 1 << 32 and words.flags.writeable)
        self._call(
            "sort_order", words.nbytes, words, np.empty_like(words), count, (1 << count.bit_length()) - 1
        )

    def scale(self, cells: Array, shifts: Array, factors: Array, out: Array, *, interleaved: bool) -> None:
        """Write `(cells - shifts) * factors` to `out`, whose axes are cells, planes and pixels."""
        count, planes, pixels = out.shape
        _require(cells.dtype == np.uint8 and cells.size == out.size and out.flags.writeable)
        _require(
            shifts.dtype == factors.dtype == out.dtype == np.float32 and shifts.size == factors.size == planes
        )
        self._call("scale", out.nbytes, cells, count, planes, pixels, interleaved, shifts, factors, out)

    def _call(self, name: str, work_bytes: int, *arguments: Array | int) -> int:
        functions = self._locked if work_bytes < _BRIEF_BYTES else self._unlocked
        result: int = functions[name](*map(_word, arguments))
        return result


def _functions(library: ctypes.CDLL) -> dict[str, Any]:
    functions = {name: library[name] for name in _NAMES}
    for function in functions.values():
        function.restype = ctypes.c_int64
    return functions


def _word(argument: Array | int) -> ctypes.c_int64:
    """Return an argument as C takes it. Each is an address or a number, of 64 bits."""
    if not isinstance(argument, np.ndarray):
        return ctypes.c_int64(argument)
    _require(argument.flags.c_contiguous)
    return ctypes.c_int64(argument.ctypes.data)


def _index(numbers: Array) -> Array:
    usable = numbers.dtype == np.int64 and numbers.flags.c_contiguous and numbers.flags.aligned
    return numbers if usable else numbers.astype(np.int64, order="C")


def _require(is_sound: bool) -> None:
    if not is_sound:
        raise IndexError("A copy would leave its buffer.")
