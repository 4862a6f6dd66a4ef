"""Each test runs on torch's CPU device, and with `-m cuda` on a GPU."""

from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest
from support.stores import numbered, write

import lumen_store as ls

torch = pytest.importorskip("torch")
DataLoader = pytest.importorskip("lumen_store.torch").DataLoader
deliveries = pytest.importorskip("lumen_store.torch.deliveries")

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
FIELDS = {
    "as_stored": ls.Field("image"),
    "scaled": ls.Field("image", scale=1 / 255, layout="channels_first"),
    "by_channel": ls.Field("image", standardize="channel", layout="channels_first", dtype="float16"),
    "by_element": ls.Field("image", standardize="element", flatten=True),
    "new_axis": ls.Field("grey", standardize="global", layout="channels_last"),
    "filled": ls.Field("gaps", fill="mean", standardize="element"),
    "double": ls.Field("gaps", fill=0, scale=3, dtype="float64"),
    "one_hot": ls.Field("label", one_hot=True),
    "by_range": ls.Field("count", one_hot=True, dtype="uint8"),
    "joined": ls.Field("gaps", "label", "count", "flag", one_hot=["label"], fill=-1, standardize="global"),
    "narrowed": ls.Field("count", dtype="int8"),
    "padded": ls.Field("tokens", pad_value=-1, max_length=3),
    "ragged": ls.Field("tokens", dtype="int64"),
}


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    arrays = {
        "image": rng.integers(0, 256, (50, 4, 5, 3), "u1"),
        "grey": rng.integers(0, 60_000, (50, 4, 5), "u2"),
        "gaps": np.where(rng.random((50, 3)) < 0.2, np.nan, rng.normal(1e4, 1, (50, 3))),
        "label": rng.integers(-1, 3, 50),
        "count": rng.integers(-3, 4, 50),
        "flag": rng.random(50) < 0.5,
        "tokens": numbered(50)["tokens"],
    }
    declared = {
        "image": ls.Column("u1", (4, 5, 3), channel_axis=2),
        "label": ls.Column("i8", classes=list("abc")),
    }
    return ls.Dataset.from_arrays(arrays, columns=declared)


def assert_same(tensors, arrays):
    assert list(tensors) == list(arrays)
    for name, array in arrays.items():
        tensor = tensors[name]
        if isinstance(array, ls.Ragged):
            assert tensor.offsets.tolist() == array.offsets.tolist()
            tensor, array = tensor.values, array.values
        assert tensor.is_contiguous()
        torch.testing.assert_close(tensor.cpu(), torch.from_numpy(array))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", FIELDS)
def test_the_devices_arithmetic_is_numpys(rows, name, device):
    options = {"shuffle": True, "seed": 0, "batcher": ls.Adapter(x=FIELDS[name]).fit(rows), "row_key": "row"}
    kept = list(DataLoader(rows, 8, device=device, **options))
    for tensors, arrays in zip(kept, ls.DataLoader(rows, 8, **options), strict=True):
        assert tensors["row"].device.type == device
        assert_same(tensors, arrays)


def test_raw_bytes_cross_to_the_device(rows, monkeypatch):
    crossed, copy = [], deliveries.ToDevice._copy
    monkeypatch.setattr(
        deliveries.ToDevice, "_copy", lambda *call: (crossed.append(call[1].dtype), copy(*call))[1]
    )
    batch = next(
        iter(DataLoader(rows, 8, batcher=ls.Adapter(x=FIELDS["by_channel"]).fit(rows), device="meta"))
    )
    assert (set(crossed), batch["x"].dtype, batch["x"].shape) == ({torch.uint8}, torch.float16, (8, 3, 4, 5))


def test_a_check_that_can_fail_stays_on_the_host(rows):
    with pytest.raises(ls.InputError, match="int8"):
        list(DataLoader(rows, 8, batcher=ls.Adapter(x=ls.Field("image", dtype="int8")), device="meta"))


@pytest.mark.parametrize("device", DEVICES)
def test_a_ragged_moves_like_a_tensor(device):
    cells = ls.Ragged.from_list([[1, 2], [3]])
    moved = (cells.pin_memory() if device == "cuda" else cells).to(device, non_blocking=True)
    assert {part.device.type for part in (moved.values, moved.offsets, moved.shapes)} == {device}
    assert moved.pad(0).tolist() == [[1, 2], [3, 0]]
    assert (moved.to(torch.float32).dtype, moved.to(torch.float32).offsets.dtype) == (
        torch.float32,
        torch.int64,
    )


@pytest.fixture
def simulated_cuda(monkeypatch):
    """`ToCuda` with a bus that copies only when an event is waited for. It returns the blocks that were pinned."""
    pinned, in_flight = [], []

    def finish_copies():
        while in_flight:
            target, source = in_flight.pop()
            target.copy_(source)

    def to(tensor, device, non_blocking):
        assert non_blocking
        assert not tensor.numel() or is_pinned(tensor)
        in_flight.append((target := torch.full_like(tensor, -1), tensor))
        return target

    def is_pinned(tensor):
        return any(0 <= tensor.data_ptr() - block.ctypes.data < len(block) for block in pinned)

    def pin(device, size):
        pinned.append(np.empty(size, "u1"))
        return pinned[-1]

    event = mock.Mock(synchronize=finish_copies)
    cuda = {"device": lambda _: nullcontext(), "stream": lambda _: nullcontext(), "Event": lambda **_: event}
    for name, value in (cuda | {"Stream": mock.Mock(), "current_stream": mock.Mock()}).items():
        monkeypatch.setattr(torch.cuda, name, value)
    for name, value in {"to": to, "is_pinned": is_pinned, "record_stream": mock.Mock()}.items():
        monkeypatch.setattr(torch.Tensor, name, value)
    monkeypatch.setattr(deliveries, "_pinned_block", pin)
    return pinned


def test_pinned_memory_is_used_again_only_after_its_copy(path, simulated_cuda):
    store = ls.open(write(path, numbered(2000), chunk_rows=64), columns=["id", "x", "tokens"])
    options = {"shuffle": True, "seed": 0, "memory": "20kB", "threads": 0}
    kept = list(DataLoader(store, 8, device="cuda:0", **options))
    for tensors, arrays in zip(kept, ls.DataLoader(store, 8, **options), strict=True):
        assert_same(tensors, arrays)
    assert 0 < len(simulated_cuda) < 30
    assert torch.Tensor.record_stream.called


@pytest.mark.cuda
def test_kept_batches_survive_a_busy_gpu(path):
    store = ls.open(write(path, {"x": np.arange(4000, dtype="i4").repeat(10_000).reshape(4000, -1)}))
    busy, kept = torch.rand(4096, 4096, device="cuda"), []
    for batch in DataLoader(store, 64, shuffle=True, device="cuda", row_key="row"):
        busy @ busy
        kept.append((batch["x"] == batch["row"][:, None]).all())
    assert all(kept)
    assert next(iter(DataLoader(store, 64, pin_memory=True)))["x"].is_pinned()
