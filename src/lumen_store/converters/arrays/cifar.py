"""CIFAR-10's binary files."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from lumen_store.converters.arrays.packed import PackedArray
from lumen_store.converters.driver import Driver
from lumen_store.converters.inputs import files
from lumen_store.converters.options import Options
from lumen_store.converters.source import SourceInfo
from lumen_store.core.errors import InputError
from lumen_store.core.schema import Batch, Column, listing
from lumen_store.format.split_names import split_column

_RECORD = 3073
_NAME = re.compile(r"(data_batch_\d+|test_batch)\.bin", re.IGNORECASE)
_META = "batches.meta.txt"
_TRAINING = [f"data_batch_{number}.bin" for number in range(1, 6)]
_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")


def has_cifar_name(name: str) -> bool:
    """Say whether this names a file of records, which has no magic number to tell it by."""
    return bool(_NAME.fullmatch(name))


class CifarSource(Driver):
    """Records of a label and three 32 x 32 planes."""

    def __init__(self, paths: Sequence[Path], options: Options) -> None:
        self._paths = paths

    def describe(self) -> SourceInfo:
        found = [file for file in files.files_in(self._paths) if file.name != _META]
        chosen = [file for file in found if file in self._paths or has_cifar_name(file.name)]
        if not chosen:
            raise InputError(f"{self._paths[0]} holds no data_batch_1.bin or test_batch.bin of CIFAR-10.")
        names = [file.name.lower() for file in chosen]
        if len(set(names)) < len(names):
            raise InputError(f"There is more than one copy of CIFAR-10 in {listing(map(str, chosen))}.")
        notes = files.unread((file for file in found if file not in chosen), "CIFAR-10 records")
        lacking = [name for name in (*_TRAINING, "test_batch.bin") if name not in names]
        if self._paths[0].is_dir() and lacking:
            notes.append(f"The full CIFAR-10 also has {listing(lacking)}.")
        meta = chosen[0].with_name(_META)
        self._classes = meta.read_text("utf-8-sig", "replace").split() if meta.exists() else _CLASSES
        columns = {
            "image": Column("uint8", (3, 32, 32), channel_axis=0),
            "label": Column("int64", classes=self._classes),
        }
        self._splits: list[int] = []
        if all(map(has_cifar_name, names)):
            parts = ["test" if name.startswith("test") else "train" for name in names]
            columns["split"], values = split_column(parts)
            self._splits = [values[part] for part in parts]
        self._arrays = list(map(_records, chosen))
        rows = sum(array.shape[0] for array in self._arrays)
        return SourceInfo(columns, rows, provenance=files.file_provenance(chosen), notes=notes)

    def batches(self) -> Iterator[Batch]:
        for number, array in enumerate(self._arrays):
            start = 0
            for block in array.blocks():
                labels = block[:, 0].astype(np.int64)
                wrong = np.flatnonzero(labels >= len(self._classes))
                if len(wrong):
                    raise InputError(
                        f"{array.name}, record {start + wrong[0]:,}: the label is {labels[wrong[0]]}, but "
                        f"there are {len(self._classes)} classes. The file is damaged, or is not CIFAR-10."
                    )
                batch = {"image": block[:, 1:].reshape(-1, 3, 32, 32), "label": labels}
                if self._splits:
                    batch["split"] = np.full(len(block), self._splits[number], np.int8)
                yield batch
                start += len(block)


def _records(file: Path) -> PackedArray:
    size = file.stat().st_size
    if not size or size % _RECORD:
        raise InputError(
            f"{file} has {size:,} bytes, but CIFAR-10's binary files hold whole records of {_RECORD:,}. "
            "It is cut short, or is another version of CIFAR."
        )
    return PackedArray(
        str(file), partial(files.plain, file), 0, np.dtype(np.uint8), (size // _RECORD, _RECORD)
    )
