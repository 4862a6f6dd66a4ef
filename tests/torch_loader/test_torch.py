import signal
import time
import warnings
from collections import UserDict
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from support.ranks import torchrun
from support.stores import numbered, write

import lumen_store as ls

torch = pytest.importorskip("torch")
DataLoader = pytest.importorskip("lumen_store.torch").DataLoader

EXAMPLE = Path(__file__).parents[2] / "docs/examples/train_distributed.py"


def test_batches_are_the_plain_loaders_as_tensors(path):
    store = ls.open(write(path, numbered(50)))
    loaders = (
        ls.DataLoader(store, 8, shuffle=True, seed=0),
        DataLoader(store, 8, shuffle=True, seed=0, device="cpu", pin_memory=True),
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


@pytest.mark.parametrize("device", [None, "cpu", "meta"])
def test_each_batch_is_a_tensor_of_its_own(device):
    rows = ls.Dataset.from_arrays({"x": np.ones((4000, 4), "f4")})
    model = torch.nn.Linear(4, 1, device=device)
    *batches, second_last, last = (batch["x"] for batch in DataLoader(rows, 8, device=device))
    sum(model(x.div_(2)).sum() for x in batches[:20]).backward()
    second_last += model.weight
    assert second_last.requires_grad and not last.detach_().requires_grad
    if device != "meta":
        assert model.weight.grad.tolist() == [[80] * 4]
        assert {x.untyped_storage().nbytes() for x in batches} == {8 * 4 * 4}


def test_a_subclass_may_set_the_attributes_of_torchs_loader():
    class Mine(DataLoader):
        def __init__(self, dataset):
            super().__init__(dataset, 2, drop_last=True)
            self.sampler = self.batch_sampler = self.collate_fn = None
            self.batch_size = 4

    loader = Mine(ls.Dataset.from_arrays({"id": np.arange(9)}))
    assert (loader.sampler, loader.drop_last, [len(batch["id"]) for batch in loader]) == (None, True, [4, 4])
    assert DataLoader(loader.dataset).drop_last is False


def ids(count):
    return ls.Dataset.from_arrays({"id": np.arange(count)})


def test_all_epochs_use_one_cuda_stream_and_claim_each_part_of_a_sparse_tensor(monkeypatch):
    claimed = []
    for name in ("Stream", "Event", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, mock.Mock())
    for name in ("device", "stream"):
        monkeypatch.setattr(torch.cuda, name, nullcontext)
    monkeypatch.setattr(torch, "empty", lambda size, **_: torch.zeros(size, dtype=torch.uint8))
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, *_, **__: tensor)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, _: claimed.append(tensor.layout))
    loader = DataLoader(ids(1), device="cuda:77", collate_fn=lambda _: torch.eye(3).to_sparse(), threads=0)
    assert [batch.sum() for _ in range(3) for batch in loader] == [3, 3, 3]
    assert (torch.cuda.Stream.call_count, claimed) == (1, [torch.strided] * 6)


def test_what_grows_on_a_device_counts_against_the_memory():
    rows = ls.Dataset.from_arrays(
        {"y": np.arange(9000) % 900}, columns={"y": ls.Column("int64", classes=range(900))}
    )
    loader = DataLoader(
        rows, 30, batcher=ls.Adapter(y=ls.Field("y", one_hot=True)), device="meta", memory="10MB"
    )
    assert max(batch["y"].untyped_storage().nbytes() for batch in loader) < 1e6


def test_a_collators_own_types_are_kept_and_moved():
    def collate_fn(rows):
        records = np.ones(len(rows), [("flag", "u1"), ("weight", "f8")])
        return UserDict(weight=records["weight"], graph=SimpleNamespace(to=str))

    (batch,) = DataLoader(ids(3), 3, collate_fn=collate_fn, device="meta")
    assert (type(batch), batch["weight"].is_meta, batch["graph"]) == (UserDict, True, "meta")


@pytest.mark.parametrize("dtype", ["bool", "uint8", "uint16", "uint32", "uint64", "float32"])
def test_tensors_of_any_type_can_be_padded(dtype):
    padded = ls.Ragged.from_list([[1], [1, 1]], dtype=dtype).to("cpu").pad()
    assert (padded.tolist(), padded.dtype) == ([[1, 0], [1, 1]], getattr(torch, dtype))


def test_lightning_overfits_on_the_same_rows_with_the_loaders_own_settings():
    with warnings.catch_warnings(action="ignore"):
        lightning, seen = pytest.importorskip("lightning"), []

        class Module(lightning.LightningModule):
            def training_step(self, batch):
                seen.append(batch["row"].tolist())

            def configure_optimizers(self):
                return None

            def train_dataloader(self):
                return DataLoader(ids(40), 3, shuffle=True, row_key="row")

        for loader in (None, Module().train_dataloader()):
            options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
            lightning.Trainer(accelerator="cpu", overfit_batches=1, max_epochs=2, **options).fit(
                Module(), loader
            )
    assert seen == [[0, 1, 2]] * 4


def test_max_tokens_gives_the_batches_of_the_plain_loader():
    lengths = np.random.default_rng(0).integers(1, 100, 300)
    documents = ls.Dataset.from_arrays(
        {"id": np.arange(300), "tokens": ls.Ragged.from_list(map(np.ones, lengths))}
    )
    options = {"bucket_by": "tokens", "max_tokens": 400, "shuffle": True, "seed": 0}
    tensors, arrays = DataLoader(documents, **options), ls.DataLoader(documents, **options)
    assert [batch["id"].tolist() for batch in tensors] == [batch["id"].tolist() for batch in arrays]
