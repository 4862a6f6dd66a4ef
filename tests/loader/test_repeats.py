import pickle
import tempfile

import numpy as np
import pytest
from support.stores import plain

import lumen_store as ls
from lumen_store.storage import system

ROWS = 4000
SAMPLINGS = {"balanced": ls.Balanced("label"), "weighted": ls.Weighted("weight")}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    rng = np.random.default_rng(0)
    label = rng.choice(3, ROWS, p=[0.9, 0.09, 0.01])
    rows = {
        "x": rng.integers(0, 255, (ROWS, 400), np.uint8),
        "text": [f"row {row}" * (row % 3) for row in range(ROWS)],
        "label": label,
        "weight": 10.0**label,
    }
    ls.convert(rows, path := tmp_path_factory.mktemp("repeats") / "s.zarr")
    return path


def epoch(loader):
    return [plain(batch) for batch in loader]


def loader_of(data, sampling, memory="600kB"):
    return ls.DataLoader(data, 50, sampling=SAMPLINGS[sampling], memory=memory, seed=0, row_key="row")


@pytest.mark.parametrize("sampling", SAMPLINGS)
@pytest.mark.parametrize(
    "view", [lambda s: s, lambda s: ls.concat([s.select(range(3000, 10, -1)), s])], ids=["all", "joined"]
)
def test_the_batches_do_not_depend_on_whether_rare_rows_are_kept(path, sampling, view, monkeypatch):
    expected = epoch(loader_of(view(ls.open(path)), sampling))
    streamed = view(ls.open(path, access="direct"))
    assert epoch(loader := loader_of(streamed, sampling)) == expected
    assert len(pickle.dumps(loader)) < 100_000
    monkeypatch.setattr(tempfile, "tempdir", str(path / "absent"))
    assert epoch(loader_of(streamed, sampling)) == expected


def test_a_later_epoch_reads_only_the_common_class(path, monkeypatch):
    loader, read, asked = loader_of(ls.open(path, access="direct"), "balanced"), system.read_ranges, []
    epoch(loader)

    def counting(paths, files, offsets, lengths, *others):
        asked.extend(lengths.tolist() if "/x/" in paths[0] else [])
        return read(paths, files, offsets, lengths, *others)

    monkeypatch.setattr(system, "read_ranges", counting)
    epoch(loader)
    assert 0 < len(asked) < 0.4 * ROWS


def test_sparse_rows_are_kept_too(tmp_path):
    sparse = pytest.importorskip("scipy.sparse")
    x = sparse.random(ROWS, 500, 0.05, "csr", random_state=0)
    ls.convert({"x": x, "label": np.arange(ROWS) % 20 // 19}, tmp_path / "s.h5")
    batches = list(loader_of(ls.open(tmp_path / "s.h5", access="direct"), "balanced"))
    assert [(batch["x"] != x[batch["row"]]).nnz for batch in batches] == [0] * (ROWS // 50)
