"""The compiled core gives the bytes that NumPy gives, and stays inside its buffers.

CI also runs this file under the sanitizers, for which each array here is an allocation of its exact size.
"""

from unittest import mock

import google_crc32c
import numpy as np
import pytest
from numcodecs import blosc

import lumen_store as ls
from lumen_store import native
from lumen_store.adapter.arithmetic import scaled
from lumen_store.core.spans import copy_spans, edges_of, gather_bytes
from lumen_store.native.build import compile_to
from lumen_store.native.library import Kernels
from lumen_store.plan.bins import fill_bins
from lumen_store.plan.randomness import permutation
from lumen_store.storage import codecs, mapped
from lumen_store.storage.checks import Chunks, FirstUse
from lumen_store.storage.context import ONE_THREAD
from lumen_store.storage.layout import ArraySpec
from lumen_store.storage.mapped import ArrayRegion, MappedArray, Span, take_rows


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """Compiled here, so that `CFLAGS` can add the sanitizers."""
    path = tmp_path_factory.mktemp("core") / "kernels.so"
    assert compile_to(path)
    return str(path)


@pytest.fixture(params=["vectors", "portable"])
def kernels(request, library):
    return Kernels(library, vectors=request.param == "vectors")


@pytest.fixture
def both(kernels):
    """Calls a function with the core and without it, and returns the result, which must be the same."""

    def call(function, *arguments):
        with (
            mock.patch.object(native, "kernels", kernels),
            mock.patch.object(mapped, "_FEWEST_COMPILED_BYTES", 0),
        ):
            compiled = np.asarray(function(*arguments))
        with mock.patch.object(native, "kernels", None):
            plain = np.asarray(function(*arguments))
        assert (compiled.dtype, compiled.shape) == (plain.dtype, plain.shape)
        assert compiled.tobytes() == plain.tobytes()
        return compiled

    return call


def generators(count):
    return map(np.random.default_rng, range(count))


def random_bytes(rng, shape):
    return rng.integers(0, 256, shape, np.uint8)


def test_rows_are_gathered_from_chunks_anywhere(both):
    for rng in generators(150):
        width = int(rng.choice([1, 2, 3, 4, 8, 16, 32, 64, 100, 784, 2500, 2512]))
        rows, chunk_rows = int(rng.integers(1, 200)), int(rng.choice([1, 3, 7, 16, 256]))
        spec = ArraySpec(np.dtype("u1"), rows, (width,), chunk_rows, None)
        starts = rng.permutation(spec.chunks) * (spec.chunk_bytes + rng.integers(3))
        memory = random_bytes(rng, starts.max() + spec.chunk_bytes)
        wanted = rng.integers(0, rows, rng.choice([1, 47, 512, 513, 3000]))
        cells = both(MappedArray(spec, Span([ArrayRegion(memory)]), starts).take, wanted, ONE_THREAD)
        both(take_rows, cells, rng.integers(0, len(cells), 600)[::2], ONE_THREAD)


@pytest.mark.parametrize(
    ("row", "start"), [(-1, 0), (8, 0), (1 << 62, 0), (7, 1), (0, -1), (7, (1 << 63) - 1)]
)
def test_a_gather_refuses_to_leave_its_memory(kernels, row, start):
    with pytest.raises(IndexError):
        kernels.gather(np.zeros(8), np.array([start]), 16, 8, np.array([0, row]), np.zeros(2))


def copied(source, starts, places, lengths):
    target = np.zeros(places[-1] + lengths[-1], np.uint8)
    copy_spans(source, starts, target, places, lengths)
    return target


def test_spans_are_copied(both):
    for rng in generators(100):
        source = random_bytes(rng, rng.choice([1, 40, 3000, 70_000]))
        starts, stops = np.sort(rng.integers(0, len(source) + 1, (2, rng.integers(1, 30))), axis=0)
        both(gather_bytes, source, starts, stops - starts)
        both(copied, source, starts, edges_of(stops - starts + 3)[:-1], stops - starts)


@pytest.mark.parametrize(
    "span", [(-1, 0, 1), (0, -1, 1), (0, 0, -1), (5, 0, 4), (0, 5, 4), (1, 1, (1 << 63) - 1)]
)
def test_a_span_may_not_leave_either_buffer(kernels, span):
    start, place, length = np.array(span)[:, None]
    with pytest.raises(IndexError):
        kernels.copy_spans(np.zeros(8, np.uint8), start, np.zeros(8, np.uint8), place, length)


def test_checksums_are_crc32c(kernels):
    for rng in generators(120):
        size = max(0, rng.choice([0, 8, 1536, 3072, 24_576, 49_152, 80_000]) + rng.integers(-9, 10))
        data, previous = random_bytes(rng, size + 3)[3:], int(rng.integers(1 << 32))
        assert kernels.checksum(data, previous) == google_crc32c.extend(previous, data.tobytes())


def first_refused(memory, starts, lengths, sums, batches):
    """Return the chunk that is refused, or -1, and then the flags."""
    sound, refuse = np.zeros(len(starts), bool), mock.Mock(side_effect=ValueError)
    first_use = FirstUse.of(Chunks(memory, starts, lengths, sums, sound), 3, refuse)
    try:
        for rows in batches:
            first_use.check(rows)
    except ValueError:
        return [*refuse.call_args.args, *sound]
    return [-1, *sound]


def test_the_same_chunks_are_flagged_and_refused(both):
    refused = set()
    for rng in generators(60):
        lengths = rng.integers(1, 3000, 12)
        memory, starts = random_bytes(rng, lengths.sum()), edges_of(lengths)[:-1]
        sums = np.array(
            [google_crc32c.value(one.tobytes()) for one in np.split(memory, starts[1:])], np.uint32
        )
        memory[rng.integers(len(memory))] ^= 1 << int(rng.integers(8))
        refused.add(both(first_refused, memory, starts, lengths, sums, rng.integers(0, 36, (6, 2)))[0])
    assert len(refused) > 6 and -1 in refused


def compressible(rng, size):
    """Return noise, and repeats of every short period."""
    parts = [
        np.resize(random_bytes(rng, rng.integers(1, 40)), rng.choice([3, 20, 90, 700])) for _ in range(60)
    ]
    return np.resize(np.concatenate([*parts, random_bytes(rng, 300)]), size)


def frame_of(rng):
    item = int(rng.choice([1, 2, 4, 8]))
    plain = compressible(rng, item * rng.choice([300, 2000, 9001, 150_000], p=[0.3, 0.3, 0.3, 0.1]))
    frame = blosc.compress(plain.view(f"V{item}"), b"lz4", 5, rng.integers(2), rng.choice([0, 256, 4096]))
    return plain, np.frombuffer(frame, np.uint8).copy()


def decoded(kernels, frame, size):
    out, zero = np.zeros(size, np.uint8), np.zeros(1, np.int64)
    return out if kernels.decode_blosc(frame, zero, np.array([len(frame)]), out, zero, size)[0] else None


def test_lz4_frames_decode_to_what_was_compressed(kernels):
    for rng in generators(200):
        plain, frame = frame_of(rng)
        out, is_only_copied = decoded(kernels, frame, len(plain)), frame[2] & 2
        assert out is None if is_only_copied else np.array_equal(out, plain)


def test_a_broken_frame_is_declined_or_decodes_as_in_numcodecs(kernels):
    declined = 0
    for rng in generators(100):
        plain, sound = frame_of(rng)
        for _ in range(30):
            frame = sound[: rng.choice([len(sound), rng.integers(16, len(sound))], p=[0.8, 0.2])].copy()
            frame[12:16] = np.array([len(frame)], "<u4").view(np.uint8)
            frame[rng.integers(min(len(frame), rng.choice([32, 1 << 30])))] = rng.integers(256)
            out = decoded(kernels, frame, len(plain))
            declined += out is None
            if out is not None:
                codecs.decode("blosc", frame, plain)
                assert np.array_equal(out, plain)
    assert 500 < declined < 2800


@pytest.mark.parametrize("count", [4096, 4097, 8191, 8192, 30_001, 300_000])
def test_the_core_changes_no_order(both, count):
    for seed in range(3):
        both(permutation, count, seed, 1)


def test_pixels_are_scaled_to_the_same_floats(both):
    for rng in generators(150):
        shape = (rng.integers(1, 5), *rng.choice([1, 2, 3, 4, 19, 40], rng.integers(1, 4)))
        values = random_bytes(rng, shape)
        values = np.moveaxis(values, -1, 1) if rng.integers(2) else values
        constants = [size if rng.integers(3) == 0 else 1 for size in values.shape[1:]][rng.integers(2) :]
        shift, factor = rng.normal(size=(2, *constants)).astype(np.float32)
        both(scaled, values, np.asarray(shift) if rng.integers(2) else None, np.asarray(factor), ONE_THREAD)


def test_bins_get_the_same_items(both):
    for rng in generators(100):
        size = int(rng.choice([1, 5, 64, 3000]))
        lengths = rng.integers(*np.sort(rng.integers(1, size + 1, 2)), rng.integers(300), endpoint=True)
        both(lambda lengths, size: np.stack(fill_bins(lengths, size)), lengths, size)


def packed(cells, length, rows):
    view = ls.Dataset.from_arrays({"x": cells}).pack_sequences("x", length, separator=0)
    return view.take(rows % len(view))["x"]


def test_separators_land_in_the_same_places(both):
    for rng in generators(60):
        offsets = edges_of(rng.integers(0, rng.choice([2, 6, 60]), 80))
        values = rng.integers(1, 100, offsets[-1]).astype(rng.choice(["u1", "i2", "i4", "f8"]))
        both(packed, ls.Ragged(values, offsets), int(rng.choice([1, 2, 7, 32])), rng.integers(0, 1 << 30, 12))
