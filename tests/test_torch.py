import signal
import time
from pathlib import Path

import numpy as np
import pytest
from support.ranks import torchrun
from support.stores import numbered, write

import lumen_store as ls

torch = pytest.importorskip("torch")
DataLoader = pytest.importorskip("lumen_store.torch").DataLoader

EXAMPLE = Path(__file__).parents[1] / "docs/examples/train_distributed.py"


def test_batches_are_the_plain_loaders_as_tensors(path):
    store = ls.open(write(path, numbered(50)))
    loaders = (
        ls.DataLoader(store, 8, shuffle=True),
        DataLoader(store, 8, shuffle=True, device="cpu", pin_memory=True),
    )
    for arrays, tensors in zip(*loaders, strict=True):
        assert torch.equal(tensors["x"], torch.from_numpy(arrays["x"]))
        assert torch.equal(tensors["tokens"].pad(-1), torch.from_numpy(arrays["tokens"].pad(-1)))
        assert tensors["tokens"][1].tolist() == arrays["tokens"][1].tolist()
        assert tensors["text"].tolist() == arrays["text"].tolist()


def test_tensors_share_the_batchers_memory_and_go_to_the_device():
    made, items = np.zeros(3), ls.Dataset.from_items([0])
    (tensor,) = next(iter(DataLoader(items, batcher=lambda _: (made,))))
    assert tensor.data_ptr() == made.ctypes.data
    assert next(iter(DataLoader(items, device="meta"))).device.type == "meta"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning", "ignore:This DataLoader will create")
@pytest.mark.parametrize("workers", [0, 2])
def test_a_view_works_in_the_stock_loader(path, workers):
    ls.mark_folds(write(path, numbered(50), compression="zstd"), 2)
    view = ls.open(path, columns=["id", "x", "text"]).fold(0)[0]
    batches = list(torch.utils.data.DataLoader(view, 8, num_workers=workers))
    assert torch.equal(torch.cat([batch["x"] for batch in batches]), torch.from_numpy(view[:]["x"]))
    assert batches[0]["text"] == view[:8]["text"].tolist()


def test_a_killed_distributed_run_resumes_to_the_same_weights(data_dir, tmp_path):
    psutil = pytest.importorskip("psutil")
    store, unbroken, broken = tmp_path / "mnist.zarr", tmp_path / "unbroken.pt", tmp_path / "broken.pt"
    ls.convert(data_dir / "mnist", store)
    ls.mark_folds(store, 5, stratify="label")
    assert torchrun(EXAMPLE, store, unbroken).wait() == 0
    with torchrun(EXAMPLE, store, broken) as run:
        while not broken.exists() and run.poll() is None:
            time.sleep(0.01)
        for process in (*psutil.Process(run.pid).children(recursive=True), run):
            process.send_signal(signal.SIGKILL)
    state = torch.load(broken)["loader"]
    assert (state["epoch"], state["world_size"]) == (0, 2)
    assert 0 < state["step"] < 375
    assert torchrun(EXAMPLE, store, broken).wait() == 0
    first, second = (torch.load(file)["model"] for file in (unbroken, broken))
    assert all(torch.equal(first[name], second[name]) for name in first)
    assert first["module.weight"].abs().max() > 0.05
