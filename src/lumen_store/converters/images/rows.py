"""The driver under all whose rows come from files: folders, archives, shards and tables that name files."""

from __future__ import annotations

import io
from abc import abstractmethod
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import astuple, dataclass, replace
from functools import cached_property, partial
from itertools import islice, starmap
from typing import Any, NamedTuple

import numpy as np

from lumen_store.converters.driver import Driver, Guess, WrongGuess
from lumen_store.converters.images.arrays import ArrayCell, ArrayForm
from lumen_store.converters.images.cells import (
    ONE_CHANNEL_MODES,
    CellMaker,
    EncodedMask,
    Form,
    stored_mode,
)
from lumen_store.converters.images.templates import ROLES
from lumen_store.converters.inputs.archives import Blob, InCompressedTar, Loaded, Rewinder
from lumen_store.converters.options import spelled
from lumen_store.converters.source import Output, Piece, Skipped, SourceInfo
from lumen_store.core.errors import InputError, MissingExtraError
from lumen_store.core.schema import Batch, Column, cell_bytes, listing
from lumen_store.core.sizes import SIZES
from lumen_store.core.spans import Array
from lumen_store.engine.batch import take_rows
from lumen_store.images import pixels
from lumen_store.images.boxes import Size

_USUAL_INFLATION = 8


class File(NamedTuple):
    """One cell's file: what messages call it, its bytes, and how many there are if that is known.

    Attributes:
        annotated_size: That of the image on which the row's boxes were drawn.
    """

    name: str
    blob: Blob
    size: int = 0
    annotated_size: Size | None = None


class FileBlock(NamedTuple):
    """Rows: their files by column, and their other columns."""

    files: list[dict[str, File]]
    columns: Batch

    def part(self, rows: Sequence[int]) -> FileBlock:
        return FileBlock([self.files[i] for i in rows], take_rows(self.columns, np.array(rows, np.int64)))


@dataclass(frozen=True)
class _Decoder:
    """What a worker needs to turn files into cells. `roles` has images before their masks."""

    where: str
    roles: Mapping[str, str]
    options: CellMaker
    guessed: Mapping[str, str]

    @cached_property
    def arrays(self) -> list[str]:
        """The columns that are read as arrays. Masks are, unless there are images for them to cover."""
        roles = set(self.roles.values())
        wanted = ("arrays", "masks") if "arrays" in roles and "images" not in roles else ("arrays",)
        return [name for name, role in self.roles.items() if role in wanted]

    def _cell(
        self, name: str, file: File, earlier: Mapping[str, Any], image_size: Size | None
    ) -> tuple[Any, Size | None]:
        role = self.roles[name]
        if name in self.arrays:
            return self.options.array(file.blob, earlier[self.arrays[0]] if role == "masks" else None), None
        cell, size = self.options.cell(file.blob.read(), role, image_size if role == "masks" else None)
        if file.annotated_size not in (None, size):
            raise InputError(
                f"its height and width are {size}, after any EXIF rotation, but its boxes were drawn on "
                f"{file.annotated_size}"
            )
        return cell, size

    def cells(self, files: Mapping[str, File]) -> dict[str, Any] | Skipped:
        cells: dict[str, Any] = {}
        image_size = None
        for name, role in self.roles.items():
            try:
                cells[name], size = self._cell(name, files[name], cells, image_size)
            except (MemoryError, MissingExtraError):
                raise
            except Exception as error:  # Decoders raise many types.
                reason = pixels.reason(error)
                if isinstance(error, pixels.MaskSizeError) and name in self.guessed:
                    images = {one: text for one, text in self.guessed.items() if self.roles[one] == "images"}
                    reason += (
                        f". Column {name!r} was taken for masks. If it holds images, pass "
                        f"{spelled('images', images | {name: self.guessed[name]})}"
                    )
                if self.options.skip:
                    return Skipped(files[name].name, reason)
                raise InputError(
                    f"{self.where}{files[name].name} can't be converted: {reason}. "
                    f"To list such files and leave their rows out, pass {spelled('on_error', 'skip')}."
                ) from error
            image_size = image_size or (size if role == "images" else None)
        return cells

    def rows(self, block: FileBlock, forms: Mapping[str, Form | ArrayForm]) -> list[Output]:
        found = list(map(self.cells, block.files))
        outputs: list[Output] = [one for one in found if isinstance(one, Skipped)]
        kept = {i: one for i, one in enumerate(found) if not isinstance(one, Skipped)}
        if not kept:
            return outputs
        batch: Batch = {name: [cells[name] for cells in kept.values()] for name in self.roles}
        for name, form in forms.items():
            named = [(cells[name], block.files[i][name].name) for i, cells in kept.items()]
            if isinstance(form, ArrayForm):
                batch |= _joined_arrays(name, form, named)
            else:
                batch[name] = self._joined_images(name, form, named)
        return [*outputs, batch | block.part(list(kept)).columns]

    def _joined_images(self, name: str, form: Form, named: Sequence[tuple[Any, str]]) -> Any:
        if self.options.encoded:
            for mask, file in named:
                if mask.mode != form.mode:
                    raise WrongGuess(name, *astuple(Form.of(mask, file)))
            return [mask.data for mask, _ in named]
        numbers = self.options.holds_numbers(self.roles[name])
        first_of_each = {(cell.shape, cell.dtype): (cell, file) for cell, file in reversed(named)}
        for own in starmap(Form.of, first_of_each.values()):
            if form.widened(own, numbers=numbers) != form:
                raise WrongGuess(name, *astuple(own))
        return form.joined([cell for cell, _ in named], numbers=numbers)


def _joined_arrays(name: str, form: ArrayForm, named: Sequence[tuple[ArrayCell, str]]) -> Batch:
    for own in starmap(ArrayForm.of, named):
        if form.widened(own) != form:
            raise WrongGuess(name, *astuple(own))
    batch: Batch = {name: form.joined([cell.values for cell, _ in named])}
    if form.has_affine:
        batch[f"{name}_affine"] = np.array([cell.affine for cell, _ in named])
    return batch


class FileRows(Driver):
    """Rows of which some columns are read from files.

    Each column of pixels is guessed from a few rows and widened when one does not fit, because opening a small
    image only for its header costs half as much as decoding it.

    Args:
        where: What comes before a file's name in a message.
        roles: For each such column, which of `ROLES` it has.
        guessed: The columns of images or masks whose role was not given, each as `images=` would name it.
    """

    wants_threads = True  # Decoders release Python's lock.

    def __init__(
        self, where: str, roles: Mapping[str, str], options: CellMaker, guessed: Mapping[str, str]
    ) -> None:
        ordered = _images_first(roles)
        self._decoder = _Decoder(where, ordered, options, guessed)
        self._decoded = [name for name, role in ordered.items() if role != "files" and not options.encoded]
        if (
            self._decoder.arrays
            and "images" not in roles.values()
            and (options.encoded or options.changes_values)
        ):
            raise InputError(
                f"size=, image_mode= and encoded= are for images, and {listing(self._decoder.arrays)} holds arrays. "
                f"Change those with map, or keep their files with {spelled('files')}."
            )
        self._forms: dict[str, Form] = {}
        self._array_forms: dict[str, ArrayForm] = {}
        self._modes: dict[str, set[str]] = {name: set() for name in ordered}
        self._unscaled: set[str] = set()
        self._row_bytes: dict[str, int] = {}

    @abstractmethod
    def _other_columns(self) -> SourceInfo:
        """Describe the rows without their files."""

    @abstractmethod
    def _blocks(self) -> Generator[FileBlock | Skipped]:
        """Yield all inputs in order. This may be called more than once."""

    def describe(self) -> SourceInfo:
        info = self._other_columns()
        if not self._row_bytes:
            self._settle_roles()
            self._sample()
        roles = self._decoder.roles
        columns = dict.fromkeys(roles, Column(bytes))
        columns |= {name: form.column() for name, form in self._forms.items() if name in self._decoded}
        for name, array_form in self._array_forms.items():
            columns[name] = array_form.column()
            if array_form.has_affine:
                columns[f"{name}_affine"] = Column("float64", (4, 4))
        if taken := columns.keys() & info.columns.keys():
            raise InputError(
                f"The source already has a column {listing(taken)}. Give the new one another name."
            )
        notes = [*info.notes, *self._notes_on_columns()]
        for name, form in self._forms.items():
            what = "images" if name == "image" else f"images of {name!r}"
            if len(self._modes[name]) > 1 and roles[name] == "images":
                notes.append(
                    f"The {what} differ in mode, so all were widened to {form.mode}. "
                    f"{spelled('image_mode')} picks another."
                )
            if not form.size and roles[name] == "images":
                notes.append(
                    f"The {what} differ in size, so batches will be Ragged, which most models can't take. "
                    f"{spelled('size')} resizes them now, and ImageTransform when they are read."
                )
        masks = [name for name, role in roles.items() if role == "masks"]
        provenance = {**info.provenance, **({"masks": masks} if masks else {})}
        attrs = {**info.attrs, **self._sound_attrs()}
        return replace(
            info, columns=columns | dict(info.columns), notes=notes, provenance=provenance, attrs=attrs
        )

    def _sound_attrs(self) -> dict[str, int]:
        by_rate = {form.rate: form for form in self._array_forms.values() if form.rate}
        if len(by_rate) > 1:
            raise self._unlike(*islice(by_rate.values(), 2))
        if self._decoder.options.sample_rate and not by_rate:
            raise InputError(
                f"sample_rate= is for sound, and none is read. Name its files in {spelled('arrays')}."
            )
        return {"sample_rate": min(by_rate)} if by_rate else {}

    def _unlike(self, first: ArrayForm, second: ArrayForm) -> InputError:
        advice = "One column can't hold both, so save them alike"
        if first.rate and second.rate:
            advice = f"To resample all to one rate and one channel, pass {spelled('sample_rate', first.rate)}"
        return InputError(f"{self._decoder.where}{first}, and {second}. {advice}.")

    def _notes_on_columns(self) -> Iterator[str]:
        roles = {name: role for name, role in self._decoder.roles.items() if role != "files"}
        if self._decoder.guessed and list(roles.values()) != ["images"]:
            read = ", ".join(f"{name!r} as {role}" for name, role in roles.items())
            yield f"Read {read}. To choose, name each of them in {spelled('images')} or {spelled('masks')}."
        if self._unscaled:
            yield (
                f"{listing(sorted(self._unscaled))} has 32-bit pixels. ImageTransform reads floats from 0 to 1, and "
                "whole numbers on a 16-bit scale. For others, convert without encoded=True."
            )

    def batches(self) -> Iterator[Skipped | Piece]:
        usual_bytes = sum(self._row_bytes.values())
        with closing(self._fetched_blocks(usual_bytes)) as blocks:
            for block in blocks:
                yield (
                    block
                    if isinstance(block, Skipped)
                    else partial(self._decoder.rows, block, {**self._forms, **self._array_forms})
                )

    def _fetched_blocks(self, usual_bytes: int) -> Generator[FileBlock | Skipped]:
        """Cut the blocks to the size of one piece, whose files any worker can read."""
        with Rewinder() as archives, closing(self._blocks()) as blocks:
            for block in blocks:
                if isinstance(block, Skipped):
                    yield block
                    continue
                first = held = 0
                for stop, files in enumerate(block.files, 1):
                    held += max(usual_bytes, _USUAL_INFLATION * sum(file.size for file in files.values()))
                    if (
                        held >= SIZES.batch_bytes
                        or stop - first == SIZES.piece_rows
                        or stop == len(block.files)
                    ):
                        part = block.part(range(first, stop))
                        first, held = stop, 0
                        yield part._replace(files=[_fetched(row, archives) for row in part.files])

    def widen(self, guess: Guess) -> None:
        name, *facts = guess
        if name in self._array_forms:
            self._widen_arrays(name, ArrayForm(*facts))
        else:
            mode, size, example = facts
            self._widen(name, Form(mode, None if size is None else (size[0], size[1]), example))

    def _widen_arrays(self, name: str, other: ArrayForm) -> None:
        form = self._array_forms.get(name, other)
        if (wider := form.widened(other)) is None:
            raise self._unlike(form, other)
        self._array_forms[name] = wider
        self._expect(name, cell_bytes(replace(other, dtype=wider.dtype).column()))

    def _widen(self, name: str, other: Form) -> None:
        """Make a column hold `other` too."""
        form, role = self._forms.get(name, other), self._decoder.roles[name]
        if self._decoder.options.encoded and form.mode != other.mode:
            raise InputError(
                f"{self._decoder.where}{form.example} has mode {form.mode!r} and {other.example} has "
                f"{other.mode!r}, but encoded masks must be alike to share a batch. Save all masks in one way. "
                f"Without {spelled('encoded', True)}, 8-bit and 16-bit ones may be mixed."
            )
        if (wider := form.widened(other, numbers=self._decoder.options.holds_numbers(role))) is None:
            advice = (
                f"Pick one with {spelled('image_mode')}" if role == "images" else "Save all masks in one way"
            )
            raise InputError(
                f"{self._decoder.where}{form.example} has mode {form.mode!r} and {other.example} has "
                f"{other.mode!r}, which are on different scales. {advice}."
            )
        self._forms[name] = wider
        self._modes[name].add(other.mode)
        if name in self._decoded:
            self._expect(name, cell_bytes(replace(other, mode=wider.mode).column()))

    def _expect(self, name: str, size: int) -> None:
        self._row_bytes[name] = max(self._row_bytes.get(name, 0), size)

    def _samples(self) -> Generator[dict[str, File]]:
        """Yield rows to guess from: any number of them, of which the first that can be read are used."""
        with closing(self._fetched_blocks(0)) as blocks:
            yield from (files for block in blocks if isinstance(block, FileBlock) for files in block.files)

    def _settle_roles(self) -> None:
        """Take a further column of pictures for masks if they have palettes. Refuse where it may hold either."""
        decoder = self._decoder
        names = [name for name, role in decoder.roles.items() if role == "images"]
        if len(names) < 2 or decoder.options.mode == "P" or decoder.guessed.keys().isdisjoint(names):
            return
        with closing(self._samples()) as samples:
            rows = list(islice(samples, SIZES.sampled_images))
        modes = {name: {stored_mode(row[name].blob) for row in rows} - {None} for name in names}
        first = "image" if "image" in names else min(names, key=lambda name: "P" in modes[name])
        roles = dict(decoder.roles)
        for name in decoder.guessed.keys() & set(names) - {first}:
            is_grey = modes[name] <= ONE_CHANNEL_MODES and not modes[first] <= ONE_CHANNEL_MODES
            if modes[name] == {"P"}:
                roles[name] = "masks"
            elif "P" in modes[name] or (is_grey and decoder.options.changes_values):
                own = {name: decoder.guessed[name]}
                images = {one: text for one, text in decoder.guessed.items() if one in names}
                raise InputError(
                    f"{decoder.where}column {name!r} may hold masks, whose numbers would change if they were read as "
                    f"images. Say which with {spelled('masks', own)}, "
                    f"or {spelled('images', images)}."
                )
        self._decoder = replace(decoder, roles=_images_first(roles))

    def _sample(self) -> None:
        read, failure = 0, "it has no rows"
        with closing(self._samples()) as samples:
            for files in samples:
                cells = self._decoder.cells(files)
                if isinstance(cells, Skipped):
                    failure = f"{cells.input}: {cells.reason}"
                    continue
                for name, cell in cells.items():
                    self._learn(name, cell, files[name])
                read += 1
                if read == SIZES.sampled_images or (read > 1 and self._knows_its_arrays(read)):
                    break
        if not read:
            raise InputError(
                f"{self._decoder.where.rstrip('/:, ')}: none of its files can be read: {failure}."
            )

    def _knows_its_arrays(self, read: int) -> bool:
        """Say whether more samples, which one thread decodes, would cost much or tell little."""
        forms = self._array_forms
        is_costly = read * sum(self._row_bytes[name] for name in forms) > SIZES.sampled_bytes
        return is_costly or (not self._forms and {tuple(form.shape) for form in forms.values()} == {(None,)})

    def _learn(self, name: str, cell: Array | ArrayCell | EncodedMask | bytes, file: File) -> None:
        """Take in one cell of the sample."""
        decoder = self._decoder
        if isinstance(cell, ArrayCell):
            self._widen_arrays(name, ArrayForm.of(cell, file.name))
            return
        if not isinstance(cell, bytes):
            self._widen(name, Form.of(cell, file.name))
        if name not in self._decoded:
            self._expect(name, len(cell.data if isinstance(cell, EncodedMask) else cell))
        if decoder.roles[name] != "images":
            return
        if decoder.options.encoded and pixels.lacks_scale(pixels.opened(io.BytesIO(file.blob.read()))):
            self._unscaled.add(name)


def _images_first(roles: Mapping[str, str]) -> dict[str, str]:
    return dict(sorted(roles.items(), key=lambda item: ROLES.index(item[1])))


def _fetched(files: dict[str, File], archives: Rewinder) -> dict[str, File]:
    return {
        name: file._replace(blob=archives.fetched(file.blob))
        if isinstance(file.blob, InCompressedTar)
        else file
        for name, file in files.items()
    }


def loaded(name: str, data: bytes) -> File:
    """Return a file whose bytes are at hand."""
    return File(name, Loaded(data), len(data))
