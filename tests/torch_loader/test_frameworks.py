"""The torch loader inside the real frameworks."""

import importlib.util
import json
from pathlib import Path

import numpy as np
import pytest
from support.ranks import torchrun
from support.stores import flat, numbered, write

import lumen_store as ls

torch = pytest.importorskip("torch")
DataLoader = pytest.importorskip("lumen_store.torch").DataLoader

ROWS, STEPS, EPOCHS = 37, 5, 3


def run_on_two_ranks(framework, package, folder):
    """Check that the ranks are disjoint, each epoch is new, and resumed runs end as the unbroken one does."""
    if not importlib.util.find_spec(package):
        pytest.skip(f"{package} is not installed")
    write(folder / "s.zarr", {"id": np.arange(ROWS), "x": np.random.default_rng(0).random((ROWS, 3), "f4")})
    assert torchrun(Path(__file__).with_name("runs.py"), framework, folder).wait() == 0
    ranks = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]
    seen = [rank["runs"]["unbroken"]["seen"] for rank in ranks]
    epochs = [flat(flat(one[i * STEPS : (i + 1) * STEPS] for one in seen)) for i in range(EPOCHS)]
    assert [sorted(rows) for rows in epochs] == [list(range(ROWS))] * EPOCHS
    assert len(set(map(tuple, epochs))) == EPOCHS
    for rank in ranks:
        unbroken = rank["runs"].pop("unbroken")
        assert unbroken["weights"] != [1, 1, 1]
        for name, run in rank["runs"].items():
            assert run == {"seen": unbroken["seen"][-len(run["seen"]) :], "weights": unbroken["weights"]}, (
                name
            )
        assert not any("world_size" in message for message in rank["warnings"])
        assert not any("num_workers" in message for message in rank["warnings"])
    return ranks


def test_lightning(tmp_path):
    first, second = (rank["predicted"] for rank in run_on_two_ranks("lightning", "lightning", tmp_path))
    for ours, theirs in zip(first, second, strict=True):
        assert flat(ours + theirs) == [-row for row in range(ROWS)]


def test_fabric(tmp_path):
    run_on_two_ranks("fabric", "lightning", tmp_path)


def test_accelerate(tmp_path):
    for rank in run_on_two_ranks("accelerate", "accelerate", tmp_path):
        assert [sorted(rows) for rows in rank["exact"]] == [list(range(ROWS))] * 2
        assert rank["rates"] == pytest.approx([1 - step / STEPS for step in range(STEPS)])
        assert all("real_key" in message for message in rank["refused"])


def test_the_hugging_face_trainer(tmp_path):
    run_on_two_ranks("trainer", "transformers", tmp_path)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_lightning_moves_a_ragged():
    move = pytest.importorskip("lightning.fabric.utilities").move_data_to_device
    batch = next(iter(DataLoader(ls.Dataset.from_arrays(numbered(4)), 4)))
    assert move(batch, torch.device("meta"))["tokens"].values.device.type == "meta"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_hugging_face_collators_work_as_collate_fn_and_are_refused_as_batcher():
    transformers, tokenizers = pytest.importorskip("transformers"), pytest.importorskip("tokenizers")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"[PAD]": 0, "a": 1, "b": 2}, "[PAD]"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]")
    rows = ls.Dataset.from_arrays(
        {"input_ids": ls.Ragged.from_list([[1], [2, 1]], dtype="i4"), "label": [1, 0]}
    )
    padding = transformers.DataCollatorWithPadding(tokenizer)
    (batch,) = DataLoader(rows, 2, collate_fn=padding, row_key="row")
    assert {name: values.tolist() for name, values in batch.items()} == {
        "input_ids": [[1, 0], [2, 1]],
        "attention_mask": [[1, 0], [1, 1]],
        "labels": [1, 0],
        "row": [0, 1],
    }
    first = next(iter(DataLoader(rows, 1, collate_fn=transformers.default_data_collator)))
    assert first["labels"].dtype == torch.int64
    for collator in (padding, transformers.default_data_collator, lambda rows: rows[0]):
        with pytest.raises(ls.InputError, match="collate_fn="):
            list(DataLoader(rows, 2, batcher=collator))


def test_a_sampler_of_torchs_is_refused_with_what_to_use():
    with pytest.raises(ls.InputError, match="sampling=Balanced"):
        DataLoader(ls.Dataset.from_items([1]), sampler=torch.utils.data.WeightedRandomSampler([1], 1))
