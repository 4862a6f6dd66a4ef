"""IDX files: MNIST and its family, or any array in that format."""

import hashlib
import re
import string
import struct
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from lumen_store.converters.arrays.packed import ArrayGroup, ArrayGroups, PackedArray
from lumen_store.converters.driver import Driver
from lumen_store.converters.inputs import files
from lumen_store.converters.options import Options
from lumen_store.converters.source import SourceInfo
from lumen_store.core.errors import FormatError, InputError
from lumen_store.core.schema import Batch, Column, listing
from lumen_store.format.split_names import split_name

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_ROLE = re.compile(r"(.*?)[-_. ]?(image|label)s(?![a-z])")
_NAMED = re.compile(r"[-_.]idx\d[-_.]|\.idx\d?(\.gz)?$")
_MOST_CLASSES = 1 << 16
_MERGED = string.digits + string.ascii_uppercase + "abdefghnqrt"
_EMNIST_CLASSES = {
    "emnist-balanced": _MERGED,
    "emnist-bymerge": _MERGED,
    "emnist-byclass": string.digits + string.ascii_uppercase + string.ascii_lowercase,
    "emnist-letters": string.ascii_lowercase,
}


def has_idx_magic(head: bytes) -> bool:
    """Say whether a file that starts with `head` is an IDX array."""
    return len(head) >= 4 and head[:2] == b"\0\0" and head[2] in _TYPES and head[3] > 0


def has_idx_name(name: str) -> bool:
    """Say whether the name alone makes this an IDX file, so that a damaged one is not passed over."""
    return bool(_NAMED.search(name.lower()))


def read_idx(path: Path) -> PackedArray:
    """Parse and check a file's header."""
    with files.decompressed(path) as stream:
        head = stream.read(4)
        if not has_idx_magic(head):
            raise FormatError(
                f"{path} is not an IDX file: its magic number is {head!r}, not two zero bytes, a type "
                "and a rank. If it was downloaded, it may be an error page."
            )
        shape = struct.unpack(f">{head[3]}I", files.read_exactly(stream, 4 * head[3], path, "its header"))
    array = PackedArray(
        str(path), partial(files.decompressed, path), 4 + 4 * head[3], np.dtype(_TYPES[head[2]]), shape
    )
    array.check(path.stat().st_size * (files.MAX_INFLATION if files.is_compressed(path) else 1))
    return array


class IdxSource(Driver):
    """Pairs of `...-images` and `...-labels` files as `image`, `label` and `split`; others as columns."""

    def __init__(self, paths: Sequence[Path], options: Options | None = None) -> None:
        self._paths = paths
        self._family = ""

    def describe(self) -> SourceInfo:
        found = files.files_in(self._paths)
        chosen = [file for file in found if file in self._paths or _is_idx(file)]
        if not chosen:
            raise InputError(f"{self._paths[0]} holds no IDX files, such as train-images-idx3-ubyte.gz.")
        notes = files.unread((file for file in found if file not in chosen), "IDX files")
        parts = self._group(chosen, notes)
        self._parts = ArrayGroups(parts)
        self._columns = dict(self._parts.columns)
        self._transposed = self._family.startswith("emnist") and len(self._shape("image")) == 2
        if self._transposed:
            self._columns["image"] = Column(self._columns["image"].dtype, self._shape("image")[::-1])
            notes.append("EMNIST stores its images transposed; they were turned upright.")
        self._detailed = len(self._shape("label")) == 1 and self._columns["label"].dtype == np.int32
        if self._detailed:
            self._columns["label_details"] = self._columns["label"]
            self._columns["label"] = Column("int32")
            notes.append("Each label is a record, as in QMNIST: its first number is the class.")
        self._first = 0
        if (
            "label" in self._columns
            and self._columns["label"].dtype.kind in "iu"
            and not self._shape("label")
        ):
            self._name_classes([part.arrays["label"] for part in parts], notes)
        return SourceInfo(
            self._columns, self._parts.rows, provenance=files.file_provenance(chosen), notes=notes
        )

    def batches(self) -> Iterator[Batch]:
        for batch in self._parts.batches():
            if self._transposed:
                batch["image"] = batch["image"].swapaxes(1, 2)
            if self._detailed:
                batch["label_details"], batch["label"] = batch["label"], batch["label"][:, 0]
            if "label" in batch and self._columns["label"].classes is not None:
                batch["label"] = batch["label"].astype(np.int64) - self._first
            yield batch

    def _shape(self, name: str) -> tuple[int | None, ...]:
        return self._columns[name].shape if name in self._columns else ()

    def _group(self, chosen: list[Path], notes: list[str]) -> list[ArrayGroup]:
        """Sort the files into parts by their names."""
        parts: dict[tuple[str, str | None], dict[str, PackedArray]] = {}
        for file in chosen:
            if match := _ROLE.match(file.name.lower()):
                words = re.split(r"[-_. ]", match[1])
                split = next(filter(None, map(split_name, words)), None)
                family, column = "-".join(word for word in words if not split_name(word)), match[2]
            else:
                family, split, column = "", None, "data" if len(chosen) == 1 else file.name.split(".")[0]
            array = read_idx(file)
            first = parts.setdefault((family, split), {}).setdefault(column, array)
            if first is not array:
                # Download tools leave an unpacked copy beside each archive.
                if _digest(first) != _digest(array):
                    raise InputError(f"{first.name} and {file} differ. Give only the files of one dataset.")
                notes.append(f"{file.name} was not read again: it equals {Path(first.name).name}.")
        families = sorted({family for family, _ in parts})
        if len(families) > 1 or len({split is None for _, split in parts}) > 1:
            raise InputError(
                f"These IDX files are not one dataset: {listing(file.name for file in chosen)}. Give the "
                f"files of one, or a pattern such as '{chosen[0].parent / (families[-1] or 'name')}-*'."
            )
        self._family = families[0]
        for arrays in parts.values():
            lone = len(arrays) == 1 and set(arrays) < {"image", "label"}
            if lone and chosen != list(self._paths[:1]):
                ((have, array),) = arrays.items()
                lacks = "labels" if have == "image" else "images"
                raise InputError(
                    f"{array.name} has no file of {lacks} to go with it. Add that, or give it alone."
                )
        return [ArrayGroup(dict(sorted(arrays.items())), split) for (_, split), arrays in parts.items()]

    def _name_classes(self, labels: list[PackedArray], notes: list[str]) -> None:
        low, high = _MOST_CLASSES, -1
        for array in labels:
            for block in array.blocks():
                values = block[:, 0] if self._detailed else block
                low, high = min(low, int(values.min())), max(high, int(values.max()))
        first = int(self._family == "emnist-letters")
        names: Sequence[object] = _EMNIST_CLASSES.get(self._family, "")
        if names and first <= low and high < first + len(names):
            self._first = first
            if first:
                notes.append("EMNIST counts its letters from 1; here 'a' is 0.")
        elif 0 <= low <= high < _MOST_CLASSES:
            names = range(high + 1)
        else:
            return
        self._columns["label"] = Column("int64", classes=list(names))


def _is_idx(file: Path) -> bool:
    if has_idx_name(file.name):
        return True
    with files.decompressed(file) as stream:
        return has_idx_magic(stream.read(4))


def _digest(array: PackedArray) -> tuple[object, ...]:
    digest = hashlib.sha256()
    for block in array.blocks():
        digest.update(block.tobytes())
    return array.dtype, array.shape, digest.digest()
