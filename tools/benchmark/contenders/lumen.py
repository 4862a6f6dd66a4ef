"""lumen-store, through its public API and with its defaults."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import lumen_store as ls
from benchmark.contenders import Epoch
from benchmark.rows import BATCH, Batch, Rows

CLASSES = tuple("0123456789")


def columns(rows: Rows) -> dict[str, ls.Column]:
    return {"data": ls.Column(rows.dtype, rows.shape), "label": ls.Column("int64", classes=CLASSES)}


def write(
    path: Path, rows: Rows, compression: str | None = None, parts: tuple[int, str] | None = None
) -> None:
    """With `parts`, a count and a suffix, write that many stores into the folder `path`."""
    if parts:
        path.mkdir()
        for part, (_, cells, labels) in enumerate(rows.blocks(-(-rows.count // parts[0]))):
            with ls.Writer(path / f"part-{part:04}{parts[1]}", columns(rows)) as writer:
                writer.extend({"data": cells, "label": labels})
        return
    with ls.Writer(path, columns(rows), compression=compression) as writer:
        for _, cells, labels in rows.blocks():
            writer.extend({"data": ls.Ragged(*cells) if rows.kind == "tokens" else cells, "label": labels})


def append(path: Path, rows: Rows, items: Iterable[dict[str, Any]]) -> None:
    with ls.Writer(path, columns(rows)) as writer:
        for item in items:
            writer.append(item)


def loader(
    path: Path,
    rows: Rows,
    shuffle: bool | str = True,
    fold: tuple[str, str] | None = None,
    access: str = "auto",
    url: str | None = None,
    storage_options: dict[str, Any] | None = None,
) -> Epoch:
    """`fold` is a column of folds and a side, "train" or "valid", of its first. `url` is a copy of `path`."""
    if parts := sorted(path.glob("part-*")):
        dataset = ls.concat([ls.open(part, access=access) for part in parts])
    else:
        dataset = ls.open(url or path, access=access, storage_options=storage_options)
    if fold:
        name, side = fold
        dataset = dataset.fold(0, name=name)[side == "valid"]
    batches = ls.DataLoader(dataset.select(columns=["data", "label"]), BATCH, shuffle=shuffle)

    def epoch() -> Iterator[Batch]:
        for batch in batches:
            yield batch["data"], batch["label"]

    return epoch


def fold_mask(path: Path, name: str, side: str) -> np.ndarray:
    with ls.open(path) as dataset:
        return (np.asarray(dataset[name]) == 0) == (side == "valid")
