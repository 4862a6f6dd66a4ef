"""The driver for folders of images."""

import io
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from lumen_store.converters.files import BATCH_BYTES, printable
from lumen_store.converters.images import pixels
from lumen_store.converters.images.folders import LAYOUTS, list_images
from lumen_store.converters.source import Output, Piece, Skipped, SourceInfo, WrongGuess
from lumen_store.converters.splits import split_column
from lumen_store.errors import InputError
from lumen_store.ragged import Ragged
from lumen_store.schema import MISSING_CLASS, Batch, Column, cell_bytes, listing, whole_number

_SAMPLES = 32
_PIECE_FILES = 256
_USUAL_INFLATION = 8

Row = tuple[str, int, int]  # Path from the root, label, split.


@dataclass(frozen=True)
class _Cell:
    """The mode and (height, width) that hold the images seen so far; the size is None once they differ."""

    mode: str
    size: tuple[int, int] | None
    example: str

    def column(self) -> Column:
        dtype, channels = pixels.MODES[self.mode]
        return Column(dtype, (*(self.size or (None, None)), *channels), channel_axis=2 if channels else None)

    def holds(self, image: Image.Image) -> bool:
        fits = self.size in (None, (image.height, image.width))
        return fits and pixels.common_mode(self.mode, image.mode) == self.mode


@dataclass(frozen=True)
class _Decoder:
    """What a worker needs to turn files into rows."""

    root: str
    mode: str | None
    size: tuple[int, int] | None
    encoded: bool
    skip: bool

    def read(self, path: str) -> Image.Image | bytes | Skipped:
        try:
            with open(os.path.join(self.root, path), "rb", buffering=0) as stream:
                data = stream.readall()  # One call, where Pillow's many small ones would each swap the GIL.
            if not self.encoded:
                return pixels.decode(io.BytesIO(data), self.mode, self.size)
            pixels.check(io.BytesIO(data))
            return data
        except MemoryError:
            raise
        except Exception as error:  # Pillow's decoders raise many types.
            unknown = isinstance(error, UnidentifiedImageError)
            reason = "its content is not an image that Pillow reads" if unknown else str(error)
            if self.skip:
                return Skipped(printable(path), reason)
            raise InputError(
                f"{os.path.join(self.root, path)} can't be converted: {reason}. "
                "To list such files and leave them out, pass on_error='skip' (--on-error skip)."
            ) from error

    def rows(self, rows: list[Row], cell: _Cell | None, names: list[str]) -> list[Output]:
        outputs: list[Output] = []
        kept, cells, sizes = [], [], []
        for row in rows:
            image = self.read(row[0])
            if isinstance(image, Skipped):
                outputs.append(image)
                continue
            if not isinstance(image, bytes):
                assert cell is not None
                if not cell.holds(image):
                    raise WrongGuess(_Cell(image.mode, (image.height, image.width), row[0]))
                sizes.append((image.height, image.width, *pixels.MODES[cell.mode][1]))
                image = pixels.to_mode(image, cell.mode).tobytes()
            kept.append(row)
            cells.append(image)
        if not kept:
            return outputs
        paths, labels, splits = zip(*kept, strict=True)
        batch: Batch = {
            "image": cells if cell is None else _joined(cells, sizes, cell),
            "label": np.array(labels, np.int64),
            "split": np.array(splits, np.int8),
            "path": list(map(printable, paths)),
        }
        return [*outputs, {name: batch[name] for name in names}]


def _joined(cells: list[bytes], sizes: list[tuple[int, ...]], cell: _Cell) -> object:
    values = np.frombuffer(b"".join(cells), pixels.MODES[cell.mode][0])
    if cell.size:
        return values.reshape(len(cells), *sizes[0])
    return Ragged(values, np.cumsum([0, *map(math.prod, sizes)]), sizes)


class ImageSource:
    """Images as `image`, with `label` and `split` from their folders, and `path`.

    The column is guessed from a few images and widened when one does not fit, because opening a small
    image only for its header costs half as much as decoding it.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        *,
        layout: str | None = None,
        image_mode: str | None = None,
        size: int | tuple[int, int] | None = None,
        encoded: bool = False,
        on_error: str = "raise",
    ) -> None:
        for name, value, choices in (
            ("layout", layout, LAYOUTS),
            ("image_mode", image_mode, tuple(pixels.MODES)),
            ("on_error", on_error, ("raise", "skip")),
        ):
            if value is not None and value not in choices:
                raise InputError(f"{name}={value!r} must be one of {listing(choices)}.")
        if encoded and (image_mode or size):
            raise InputError("encoded=True keeps each file as it is, so image_mode and size can't apply.")
        if size is not None:
            sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
            if len(sides) != 2:
                raise InputError(f"size={size!r} must be one number or (height, width).")
            size = whole_number("size", sides[0], 1), whole_number("size", sides[1], 1)
            Column("uint8", size)  # Refuses a size past the limits before an image is made that large.
        self._found = list_images(paths, layout)
        self._decoder = _Decoder(self._found.root, image_mode, size, encoded, on_error == "skip")
        self._cell: _Cell | None = None
        self._modes: set[str] = set()
        self._decoded_bytes = 0

    def describe(self) -> SourceInfo:
        found = self._found
        files = [file for group in found.groups for file in group.files]
        if self._cell is None and not self._decoder.encoded:
            self._sample([path for path, _ in files])
        self._columns = {"image": self._cell.column() if self._cell else Column(bytes)}
        if found.classes:
            self._columns["label"] = Column("int64", classes=found.classes)
        self._splits: dict[str, int] = {}
        if parts := [group.split for group in found.groups if group.split]:
            self._columns["split"], self._splits = split_column(parts)
        self._columns["path"] = Column(str)
        notes = list(found.notes)
        if self._cell and len(self._modes) > 1:
            notes.append(
                f"The images differ in mode, so all were widened to {self._cell.mode}. "
                "image_mode= (--image-mode) picks another."
            )
        if self._cell and not self._cell.size:
            notes.append(
                "The images differ in size, so batches will be Ragged, which most models can't take. "
                "size= (--size) resizes them; or pad each batch with Field(pad_value=0)."
            )
        unlabelled = sum(len(group.files) for group in found.groups if group.label is None)
        return SourceInfo(
            self._columns,
            len(files) + len(found.skipped),
            provenance={"file_count": len(files), "bytes": sum(size for _, size in files)},
            missing={"label": unlabelled} if unlabelled and found.classes else {},
            notes=notes,
        )

    def batches(self) -> Iterator[Skipped | Piece]:
        yield from self._found.skipped
        labels = {name: value for value, name in enumerate(self._found.classes)}
        groups = [
            (
                self._splits.get(group.split or "", 0),
                labels.get(group.label or "", MISSING_CLASS),
                group.files,
            )
            for group in self._found.groups
        ]
        piece = partial(self._decoder.rows, cell=self._cell, names=list(self._columns))
        rows: list[Row] = []
        held = 0
        for split, label, files in sorted(groups, key=lambda group: group[:2]):
            for path, size in files:
                rows.append((path, label, split))
                held += max(self._decoded_bytes, size * _USUAL_INFLATION)
                if held >= BATCH_BYTES or len(rows) == _PIECE_FILES:
                    yield partial(piece, rows)
                    rows, held = [], 0
        if rows:
            yield partial(piece, rows)

    def widen(self, other: _Cell) -> None:
        """Make the column hold `other` too."""
        cell = self._cell or other
        if (mode := pixels.common_mode(cell.mode, other.mode)) is None:
            raise InputError(
                f"{self._found.root}: {cell.example} has mode {cell.mode!r} and {other.example} has "
                f"{other.mode!r}, which are on different scales. Pick one with image_mode= (--image-mode)."
            )
        self._cell = replace(cell, mode=mode, size=cell.size if cell.size == other.size else None)
        self._modes.add(other.mode)
        self._decoded_bytes = max(self._decoded_bytes, cell_bytes(replace(other, mode=mode).column()))

    def _sample(self, paths: list[str]) -> None:
        step = max(2 * _SAMPLES, len(paths) // _SAMPLES)
        for number, path in enumerate(paths):
            if number % step == 0 or self._cell is None:
                image = self._decoder.read(path)
                if isinstance(image, Image.Image):
                    self.widen(_Cell(image.mode, (image.height, image.width), path))
                elif isinstance(image, Skipped):
                    reason = f"{image.input}: {image.reason}"
        if self._cell is None:
            raise InputError(f"{self._found.root}: none of its {len(paths):,} images can be read: {reason}.")
