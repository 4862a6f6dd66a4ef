"""The driver for folders and archives of images, or of other files that hold one sample each."""

import os
import posixpath
from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path

import numpy as np

from lumen_store.converters.images.cells import CellMaker
from lumen_store.converters.images.folders import Placed, list_images
from lumen_store.converters.images.layouts import check_layout
from lumen_store.converters.images.options import FolderOptions
from lumen_store.converters.images.rows import File, FileBlock, FileRows
from lumen_store.converters.images.templates import Locator, Template, require_seekable, roles_of, stem_of
from lumen_store.converters.inputs.archives import Absent, Blob, InCompressedTar, ListedFile
from lumen_store.converters.inputs.files import printable
from lumen_store.converters.options import spelled
from lumen_store.converters.source import Skipped, SourceInfo
from lumen_store.core.errors import InputError
from lumen_store.core.schema import MISSING_CLASS, Column, listing
from lumen_store.format.split_names import split_column

_FIELDS = ("stem", "name", "folder", "split", "label")
_BLOCK_ROWS = 4096
_SPREAD_SAMPLES = 32


class ImageSource(FileRows):
    """Images as `image`, with `label` and `split` from their folders, and `path`. The options: docs/images.md."""

    column = "image"

    def __init__(self, paths: Sequence[Path], options: FolderOptions) -> None:
        check_layout(options.layout)
        cell_maker = CellMaker(options)
        asked = roles_of(options)
        templates = {name: _checked(name, Template(text), self.column) for name, (_, text) in asked.items()}
        self._found = found = list_images(paths, options.layout, templates, self.column)
        self._templates = found.templates
        roles = {self.column: f"{self.column}s"} | {name: role for name, (role, _) in asked.items()}
        super().__init__(os.path.join(found.root, ""), roles, cell_maker, {})
        self._locators = {name: Locator(one, found.bases[name]) for name, one in self._templates.items()}
        self._labels = {name: value for value, name in enumerate(found.classes)}
        parts = {one.place.split for one in found.images if one.place.split}
        self._split_column, self._splits = split_column(parts)
        self._is_streamed = any(isinstance(one.file.blob, InCompressedTar) for one in found.images)
        found.images.sort(key=_place_in_archive if self._is_streamed else self._split_and_label)
        used = set[str]()
        for name, template in self._templates.items():
            uses = Counter(self._path_of(template, image) for image in found.images)
            used.update(uses)
            if roles[name] == "masks" and len(uses) < len(found.images):
                raise InputError(f"{paths[0]}: {self._sharing(template, uses.most_common(1)[0][0])}")
        found.skipped += [
            Skipped(printable(path), "no image goes with it") for path in found.attached if path not in used
        ]

    def _split_and_label(self, image: Placed) -> tuple[int, int]:
        return self._splits.get(image.place.split or "", 0), self._labels.get(
            image.place.label or "", MISSING_CLASS
        )

    def _sharing(self, template: Template, mask: str) -> str:
        images = [one.file.path for one in self._found.images if self._path_of(template, one) == mask]
        return (
            f"The images {listing(images, most=3)} all get the mask {mask!r}. If each has its own, tell them "
            f"apart in {spelled('masks')} with {{folder}}, {{label}}, {{split}} or {{name}}. If "
            "they share it, list each "
            f"image and its mask in a table, and convert that with {spelled('images')} and masks=."
        )

    def _other_columns(self) -> SourceInfo:
        found = self._found
        label = Column("int64", classes=found.classes) if found.classes else None
        columns = {"label": label, "split": self._split_column if self._splits else None, "path": Column(str)}
        unlabelled = sum(image.place.label is None for image in found.images)
        notes = list(found.notes)
        if not found.classes and found.images[0].file.path.endswith(".npy"):
            notes.append(f"Each .npy file is a row. To make each a column, pass {spelled('kind', 'npy')}.")
        if self._is_streamed:
            notes.append("The rows are in the order of the archive, which is compressed as a whole.")
        return SourceInfo(
            {name: column for name, column in columns.items() if column},
            len(found.images) + len(found.skipped),
            provenance={"file_count": len(found.images), "bytes": sum(one.file.size for one in found.images)},
            missing={"label": unlabelled} if unlabelled and found.classes else {},
            notes=notes,
        )

    def _blocks(self) -> Generator[FileBlock | Skipped]:
        yield from self._found.skipped
        for start in range(0, len(self._found.images), _BLOCK_ROWS):
            images = self._found.images[start : start + _BLOCK_ROWS]
            files, places = list(map(self._files, images)), np.array(list(map(self._split_and_label, images)))
            columns = {"label": places[:, 1]} if self._labels else {}
            columns |= {"split": places[:, 0].astype(np.int8)} if self._splits else {}
            yield FileBlock(files, columns | {"path": [row[self.column].name for row in files]})

    def _samples(self) -> Generator[dict[str, File]]:
        images = self._found.images
        spread = [] if self._is_streamed else images[:: max(1, len(images) // _SPREAD_SAMPLES)]
        with closing(super()._samples()) as rest:
            yield from chain(map(self._files, spread), rest)

    def _files(self, image: Placed) -> dict[str, File]:
        own = image.file
        files = {self.column: File(printable(own.path), own.blob, own.size)}
        for name, template in self._templates.items():
            path = self._path_of(template, image)
            files[name] = File(
                f"{printable(path)} (for {files[self.column].name})", self._attached(name, path, own)
            )
        return files

    def _attached(self, name: str, path: str, image: ListedFile) -> Blob:
        if listed := self._found.attached.get(path):
            return require_seekable(listed.blob)
        blob = self._locators[name].blob(path, image.path)
        return (
            Absent("the archive has no such file")
            if isinstance(blob, Absent) and self._found.in_archive
            else blob
        )

    def _path_of(self, template: Template, image: Placed) -> str:
        folder, name = posixpath.split(image.file.path)
        values = (
            stem_of(name),
            name,
            folder or ".",
            image.place.split_folder or ".",
            image.place.label_folder or ".",
        )
        path = posixpath.normpath(template.filled(dict(zip(_FIELDS, values, strict=True))))
        places = (start + path for start in self._found.starts(image.file.path))
        return next((place for place in places if place in self._found.attached), path)


class ArraySource(ImageSource):
    """The same for .npy, NIfTI, TIFF and sound files, as `array`."""

    column = "array"


def _place_in_archive(image: Placed) -> tuple[str, int]:
    blob = image.file.blob
    return (blob.path, blob.offset) if isinstance(blob, InCompressedTar) else ("", 0)


def _checked(name: str, template: Template, column: str) -> Template:
    if name in (column, "label", "split", "path"):
        raise InputError(f"A folder of {column}s has its own column {name!r}. Give the new one another name.")
    if unknown := [field for field in template.fields if field not in _FIELDS]:
        raise InputError(
            f"The path {template.text!r} has {{{unknown[0]}}}. For a folder, the names are {listing(_FIELDS)}."
        )
    return template
