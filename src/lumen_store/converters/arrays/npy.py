"""NumPy's .npy and .npz files, read without pickle."""

import io
import re
import shutil
import tempfile
import tokenize
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from lumen_store.converters.arrays.packed import ArrayGroup, ArrayGroups, PackedArray
from lumen_store.converters.driver import Driver
from lumen_store.converters.inputs import files
from lumen_store.converters.options import CHOOSE_COLUMNS, ColumnsOption, SplitOptions
from lumen_store.converters.source import SourceInfo
from lumen_store.core.errors import FormatError, InputError
from lumen_store.core.limits import MAX_COLUMNS
from lumen_store.core.schema import Batch, listing, require_columns
from lumen_store.core.sizes import SIZES
from lumen_store.core.spans import Array
from lumen_store.format.split_names import split_name, splits_of

_HEADER_BYTES = 1 << 14  # NumPy itself parses no more than 10,000.


@dataclass(frozen=True, kw_only=True)
class NpyOptions(SplitOptions):
    columns: ColumnsOption = None


class NpySource(Driver):
    """Each .npy file, or each array of an .npz file, as a column. Several .npz files follow one another."""

    def __init__(self, paths: Sequence[Path], options: NpyOptions) -> None:
        self._paths, self._wanted, self._splits = list(paths), options.columns, options.splits

    def describe(self) -> SourceInfo:
        notes: list[str] = []
        archives = [path for path in self._paths if files.is_zip(path)]
        if not archives:
            if self._splits:
                raise InputError("Each .npy file is a column, so splits= can't apply. It is for .npz files.")
            names = ["data"] if len(self._paths) == 1 else [path.stem for path in self._paths]
            if len(set(names)) < len(names):
                raise InputError(
                    f"Each .npy file is a column of its name, but these repeat: {listing(names)}."
                )
            arrays = [_header(str(p), partial(files.plain, p), p.stat().st_size) for p in self._paths]
            parts = self._parts_of(dict(zip(names, arrays, strict=True)), None, notes)
        elif archives == self._paths:
            pairs = zip(archives, splits_of(archives, self._splits), strict=True)
            parts = [part for path, split in pairs for part in self._parts_of(_members(path), split, notes)]
        else:
            raise InputError(
                f"Give .npy files or .npz files, not both: {listing(p.name for p in self._paths)}."
            )
        if self._splits is False:
            parts = [replace(part, split=None) for part in parts]
        self._parts = ArrayGroups(parts)
        self.can_seek = not archives  # A zip member is read from its start.
        return SourceInfo(self._parts.columns, self._parts.rows, notes=notes)

    def batches(self) -> Iterator[Batch]:
        return self._parts.batches()

    def batches_from(self, start: int, stop: int | None) -> Iterator[Batch]:
        return self._parts.batches(start, stop)

    def rows_in(self, size: int) -> int:
        return max(1, size // self._parts.row_bytes) if self.can_seek else 0

    def _parts_of(
        self, arrays: dict[str, PackedArray], split: str | None, notes: list[str]
    ) -> list[ArrayGroup]:
        if self._wanted is not None:
            arrays = {
                name: arrays[name] for name in require_columns(self._wanted, arrays, str(self._paths[0]))
            }
        if scalars := [name for name, array in arrays.items() if not array.shape]:
            notes.append(f"Left out, because they have no rows: {listing(scalars)}.")
        arrays = {name: array for name, array in arrays.items() if array.shape}
        if not arrays:
            raise InputError(f"{self._paths[0]} holds no array with rows.")
        for array in arrays.values():
            if array.dtype.hasobject:
                raise FormatError(
                    f"{array.name} holds Python objects, and unpickling them could run any code. Save it "
                    f"with a number or string type, or pick the other arrays with {CHOOSE_COLUMNS}."
                )
        by_split: dict[str | None, dict[str, PackedArray]] = {}
        for name, array in arrays.items():
            words = re.split(r"[-_]", name)
            part = next(filter(None, map(split_name, words)), None)
            by_split.setdefault(part, {})["_".join(w for w in words if not split_name(w)) or "data"] = array
        if None in by_split or len(by_split) < 2 or sum(map(len, by_split.values())) < len(arrays):
            return [ArrayGroup(arrays, split)]
        return [ArrayGroup(columns, part) for part, columns in by_split.items()]


class _ByColumns(PackedArray):
    """An array in Fortran order, whose rows can only be gathered through a map."""

    def blocks(self, step: int | None = None, rows: range | None = None) -> Iterator[Array]:
        step = step or max(1, SIZES.batch_bytes // self.row_bytes)
        with ExitStack() as stack:
            stream = stack.enter_context(self.open())
            if isinstance(stream, zipfile.ZipExtFile):
                member, stream = stream, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(member, stream)
            if stream.seek(0, io.SEEK_END) != self.offset + self.shape[0] * self.row_bytes:
                raise InputError(f"{self.name} does not hold the shape {self.shape} that its header claims.")
            array: Array = np.memmap(stream, self.dtype, "r", self.offset, self.shape, "F")
        if rows is not None:
            array = array[rows.start : rows.stop]
        for start in range(0, len(array), step):
            yield np.array(array[start : start + step], self.dtype.newbyteorder("="), order="C")


def _header(name: str, opener: Callable[[], AbstractContextManager[IO[bytes]]], room: int) -> PackedArray:
    with opener() as stream:
        head = io.BytesIO(stream.read(_HEADER_BYTES))
    npy = np.lib.format
    try:
        read = npy.read_array_header_1_0 if npy.read_magic(head) == (1, 0) else npy.read_array_header_2_0
        shape, by_columns, dtype = read(head)
    except (ValueError, TypeError, SyntaxError, RecursionError, tokenize.TokenError) as error:
        raise FormatError(f"{name} is not a readable .npy array ({error}).") from error
    array = (_ByColumns if by_columns else PackedArray)(name, opener, head.tell(), dtype, shape)
    if shape and not dtype.hasobject:
        array.check(room)
    return array


@contextmanager
def _member(path: Path, name: str) -> Iterator[IO[bytes]]:
    with files.intact(path), zipfile.ZipFile(path) as archive, archive.open(name) as stream:
        yield stream


def _members(path: Path) -> dict[str, PackedArray]:
    with files.intact(path), zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if len(members) > MAX_COLUMNS:
            raise FormatError(f"{path} holds {len(members):,} arrays; the limit is {MAX_COLUMNS:,}.")
        arrays = {}
        for member in members:
            plain = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            if not member.filename.endswith(".npy") or member.flag_bits & 1 or not plain:
                raise FormatError(
                    f"{path} is a zip file that NumPy did not write. Unpack it, and convert that."
                )
            room = min(member.file_size, path.stat().st_size * files.MAX_INFLATION)
            array = _header(f"{path}:{member.filename}", partial(archive.open, member), room)
            arrays[member.filename[:-4]] = replace(array, open=partial(_member, path, member.filename))
    return arrays
