"""Packing whole documents, several columns and positions."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.stores import plain, write

import lumen_store as ls
from lumen_store.plan import bins
from lumen_store.storage import system


def documents(lengths):
    """Each token is another number from 1 on, and its label is twice that."""
    offsets = np.append(0, np.cumsum(lengths))
    tokens = np.arange(1, offsets[-1] + 1, dtype=np.int32)
    return {"tokens": ls.Ragged(tokens, offsets), "labels": ls.Ragged(2 * tokens.astype(np.int64), offsets)}


def unpacked(batch, column):
    """Return the documents that the positions mark, none of which may start in another row."""
    found = []
    for values, positions in zip(batch[column], batch["positions"], strict=True):
        real = np.count_nonzero(positions >= 0)
        assert positions[0] == 0
        assert (positions[real:] == -1).all()
        for places in np.split(np.arange(real), np.flatnonzero(positions == 0)[1:]):
            assert positions[places].tolist() == list(range(len(places)))
            found.append(values[places].tolist())
    return found


@pytest.fixture(scope="module")
def views(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    columns = documents(np.random.default_rng(0).choice([0, 1, 5, 17, 40, 63], 200))
    ls.mark_folds(write(folder / "s.zarr", columns, chunk_rows=4), 3)
    zarr, memory = ls.open(folder / "s.zarr"), ls.Dataset.from_arrays(columns)
    hdf5 = ls.open(write(folder / "s.h5", columns, chunk_rows=4, compression="lz4"))
    return {
        "zarr": zarr,
        "hdf5": hdf5,
        "fold": ls.open(folder / "s.zarr", access="read").fold(1)[0],
        "joined": ls.concat([memory, hdf5]).select(np.random.default_rng(1).integers(0, 400, 150)),
        "mapped": zarr.map(lambda row: {name: row[name][::-1] for name in columns}),
        "blank": ls.Dataset.from_arrays(documents([0, 0, 0])),
        "empty": zarr.select([]),
    }


@pytest.mark.filterwarnings("ignore:memory=.* too small")
@given(
    st.data(), st.sampled_from([64, 100, 9000]), st.sampled_from([None, -7]), st.sampled_from(["40kB", "1GB"])
)
def test_each_document_lies_whole_in_one_row(views, data, length, separator, memory):
    view = views[data.draw(st.sampled_from(list(views)))]
    ending = [] if separator is None else [separator]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bins, "_MOST_POOL_ITEMS", data.draw(st.sampled_from([7, 1000])))
        packed = view.pack_sequences(
            ["tokens", "labels"],
            length,
            separator=separator,
            whole=True,
            pad={"labels": -100},
            positions="positions",
        )
        rows = packed[:]
    for name, pad in [("tokens", 0), ("labels", -100)]:
        expected = [row[name].tolist() + ending for row in view]
        assert sorted(unpacked(rows, name)) == sorted(filter(None, expected))
        assert (rows[name][rows["positions"] < 0] == pad).all()
    is_token = rows["tokens"] > 0
    assert np.array_equal(rows["labels"][is_token], 2 * rows["tokens"][is_token])
    batches = list(ls.DataLoader(packed, 3, shuffle=True, memory=memory, row_key="row"))
    assert all(np.array_equal(batch[name], rows[name][batch["row"]]) for batch in batches for name in rows)
    assert sorted(row for batch in batches for row in batch["row"]) == list(range(len(packed)))


@given(st.data(), st.sampled_from([1, 3, 64]), st.sampled_from([None, {"tokens": -1, "labels": -100}]))
def test_cut_columns_stay_in_step_and_positions_go_on_in_the_next_row(views, data, length, separator):
    view = views[data.draw(st.sampled_from(list(views)))]
    rows = view.pack_sequences(["tokens", "labels"], length, separator=separator, positions="positions")[:]
    cells = {
        name: [row[name].tolist() + ([separator[name]] if separator else []) for row in view]
        for name in ("tokens", "labels")
    }
    cells["positions"] = [range(len(cell)) for cell in cells["tokens"]]
    for name, each in cells.items():
        joined = [value for cell in each for value in cell]
        assert rows[name].reshape(-1).tolist() == joined[: len(joined) // length * length]


@pytest.mark.parametrize(
    ("low", "high", "length"), [(50, 500, 1024), (1, 512, 512), (200, 700, 2048), (1, 9, 4096)]
)
def test_rows_are_nearly_all_real_tokens(low, high, length):
    lengths = np.random.default_rng(0).integers(low, high + 1, 60_000 if high < 10 else 9000)
    packed = ls.Dataset.from_arrays(documents(lengths)).pack_sequences("tokens", length, whole=True)
    assert lengths.sum() / (len(packed) * length) >= 0.98


def test_packing_reads_only_the_lengths(path, monkeypatch):
    store = ls.open(write(path, documents([4000, 3000] * 100)), access="read")
    sizes, read = [], system.read_ranges
    monkeypatch.setattr(system, "read_ranges", lambda *call: (sizes.append(call[3].sum()), read(*call))[1])
    assert len(store.pack_sequences(["tokens", "labels"], 7000, whole=True)) == 100
    assert 0 < sum(sizes) < 100_000


def test_packed_documents_pickle_convert_adapt_and_resume(views, path):
    def pack(**options):
        return views["hdf5"].pack_sequences(["tokens", "labels"], 64, positions="positions", **options)

    packed = pack(whole=True, pad=-5)
    assert plain(pickle.loads(pickle.dumps(packed))[:]) == plain(packed[:])
    ls.convert(packed, path)
    for name in packed.columns:
        assert np.array_equal(ls.open(path)[name][:], packed[name][:])
        assert packed.bounds(name) == ls.open(path).bounds(name)
    adapter = ls.Adapter(x=ls.Field("tokens", dtype="int64"), at=ls.Field("positions"))
    loader = ls.DataLoader(packed, 8, shuffle=True, batcher=adapter, seed=0)
    batches = iter(loader)
    next(batches)
    resumed = ls.DataLoader(packed.map(dict), 8, shuffle=True, batcher=adapter, seed=0, workers=1)
    assert list(map(plain, resumed))[1:] == list(map(plain, batches))
    for other in (pack(whole=True), pack(pad=-5)):
        with pytest.raises(ls.InputError, match="fingerprint"):
            ls.DataLoader(other).load_state_dict(ls.DataLoader(packed).state_dict())


def test_a_document_that_is_too_long_is_refused_by_its_row_in_the_store():
    view = ls.Dataset.from_arrays(documents([3, 2, 8, 4])).select([1, 2, 3])
    with pytest.raises(
        ls.InputError, match=r"'tokens', row 2: its 9 values with its separator.* a length of 9"
    ):
        len(view.pack_sequences("tokens", 8, separator=0, whole=True))
    assert len(view.pack_sequences("tokens", 9, separator=0, whole=True)) == 2


@pytest.mark.parametrize("whole", [False, True])
def test_columns_whose_lengths_disagree_are_refused(whole):
    columns = {"tokens": documents([3, 2, 4])["tokens"], "labels": documents([3, 4, 2])["labels"]}
    with pytest.raises(ls.InputError, match="'labels', row 1: it has 4 values, but column 'tokens' has 2"):
        ls.Dataset.from_arrays(columns).pack_sequences(list(columns), 8, whole=whole)[0]


def test_wrong_arguments_are_explained():
    view = ls.Dataset.from_arrays(
        {"tokens": ls.Ragged([5, 6], [0, 2]), "loss": ls.Ragged([True, True], [0, 2])}
    )
    for options, message in [
        ({"separator": 2}, "column 'loss' .* A dict gives"),
        ({"separator": {"tokens": 2}}, "must name the columns"),
        ({"pad": {"token": 2}}, "must name the columns"),
        ({"positions": "loss"}, "positions="),
        ({"positions": True}, "positions="),
    ]:
        with pytest.raises(ls.InputError, match=message):
            view.pack_sequences(["tokens", "loss"], 4, **options)
    with pytest.raises(ls.InputError, match="one or more different"):
        view.pack_sequences([], 4)
    row = view.pack_sequences(["tokens", "loss"], 4, separator={"tokens": 2, "loss": True}, whole=True)[0]
    assert (row["tokens"].tolist(), row["loss"].tolist()) == ([5, 6, 2, 0], [True, True, True, False])


def test_a_language_model_has_the_same_loss_on_packed_rows_as_on_each_document():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    from lumen_store.torch import DataLoader

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=50, use_cache=False, initializer_range=0.5, **sizes)
    model = transformers.LlamaForCausalLM(config).eval()
    rng = np.random.default_rng(0)
    tokens = [rng.integers(1, 50, length) for length in rng.integers(4, 30, 20)]
    labels = [np.where(np.arange(len(one)) < number % 3, -100, one) for number, one in enumerate(tokens)]
    chats = ls.Dataset.from_arrays(
        {"tokens": ls.Ragged.from_list(tokens), "labels": ls.Ragged.from_list(labels)}
    )

    def summed_loss(tokens, labels, **options):
        with torch.no_grad():
            return model(tokens, labels=labels, num_items_in_batch=1, **options).loss.item()

    alone = sum(summed_loss(row["tokens"].pad(), row["labels"].pad()) for row in DataLoader(chats))
    packed = chats.pack_sequences(["tokens", "labels"], 64, whole=True, positions="positions")
    together = blind = 0
    for batch in DataLoader(packed, 4, shuffle=True):
        targets = batch["labels"].masked_fill(batch["positions"] <= 0, -100)
        together += summed_loss(batch["tokens"], targets, position_ids=batch["positions"].clamp(min=0))
        blind += summed_loss(batch["tokens"], targets)
    assert together == pytest.approx(alone, rel=1e-5)
    assert blind != pytest.approx(alone, rel=1e-3)


@pytest.mark.parametrize(("argument", "value"), [("pad", -100), ("separator", 2)])
def test_a_column_with_classes_is_filled_only_with_a_class_or_none(tmp_path, argument, value):
    with ls.Writer(
        tmp_path / "s.zarr", {"tags": ls.Column("int64", (None,), classes=["O", "PER"])}
    ) as writer:
        writer.append({"tags": [1, 0]})
    tagged = ls.open(tmp_path / "s.zarr")
    with pytest.raises(ls.InputError, match=rf"Pass -1.*Field\('tags', fill={value}\)"):
        tagged.pack_sequences("tags", 3, whole=True, **{argument: value})
    rows = tagged.pack_sequences("tags", 3, whole=True, **{argument: -1})
    (batch,) = ls.DataLoader(rows, batcher=ls.Adapter(y=ls.Field("tags", fill=value)))
    assert batch["y"].tolist() == [[1, 0, value]]
