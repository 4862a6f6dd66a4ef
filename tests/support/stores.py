"""Small stores, and plain models of what they hold."""

import numpy as np

import lumen_store as ls

CODECS = [None, "lz4", "zstd", "gzip"]


def write(path, columns, schema=None, **options):
    with ls.Writer(path, schema, **options) as writer:
        writer.extend(columns)
    return path


def numbered(count, width=6, start=0):
    """Rows in which every column tells the row's number."""
    ids = np.arange(start, start + count)
    return {
        "id": ids,
        "x": (ids[:, None] * 7 + np.arange(width)).astype(np.int32),
        "tokens": ls.Ragged.from_list([np.full(i % 5, i, np.int32) for i in ids], dtype=np.int32),
        "text": np.array([f"row {i} é" for i in ids], np.dtypes.StringDType()),
    }


def assert_numbered(batch):
    """The columns of a batch of `numbered` rows belong together."""
    ids = batch["id"].tolist()
    assert batch["x"][:, 0].tolist() == [7 * i for i in ids]
    assert [cell.tolist() for cell in batch["tokens"]] == [[i] * (i % 5) for i in ids]
    assert batch["text"].tolist() == [f"row {i} é" for i in ids]


def plain(batch):
    """A batch in a form that == compares bit for bit."""

    def cell(value):
        if isinstance(value, str | bytes):
            return value
        value = np.asarray(value)
        return value.dtype.name, value.shape, value.tobytes()

    return {name: [cell(value) for value in cells] for name, cells in batch.items()}


def contents(path, **options):
    """All that a store holds, or None where there is none."""
    if not path.exists():
        return None
    with ls.open(path, **options) as store:
        return dict(store.columns), plain(store[:]), dict(store.attrs)


def stock_rows(path, names):
    """Some arrays as zarr or h5py reads them, and all names that it lists."""
    import h5py
    import zarr

    root = zarr.open_group(path, mode="r") if path.is_dir() else h5py.File(path, "r")
    found = {name: root[name][:].tolist() for name in names}, sorted(set(root.keys()) - {"_lumen"})
    if not path.is_dir():
        root.close()
    return found


def bytes_in(path):
    return sum(file.stat().st_size for file in files_of(path))


def served(loader, column="id"):
    return [batch[column].tolist() for batch in loader]


def flat(batches):
    return [row for batch in batches for row in batch]


def files_of(path):
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


def chunk_place(path, column, chunk, part="data"):
    """The file, offset and length of a chunk."""
    from lumen_store.dataset.opening import open_volume
    from lumen_store.format.snapshot import Snapshot

    snapshot = Snapshot.of(*open_volume(path, None))
    layout = snapshot.array(snapshot.manifest.columns[column], part, verify=False).layout
    return path / layout.names[layout.files[chunk]], int(layout.offsets[chunk]), int(layout.lengths[chunk])


def flip(file, offset, mask=0x10):
    with open(file, "r+b") as stream:
        stream.seek(offset)
        byte = stream.read(1)[0]
        stream.seek(offset)
        stream.write(bytes([byte ^ mask]))
