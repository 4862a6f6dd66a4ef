"""COCO files of instances: a row for each image, with its boxes."""

import json
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lumen_store.converters.images.cells import CellMaker
from lumen_store.converters.images.options import CocoOptions
from lumen_store.converters.images.rows import File, FileBlock, FileRows
from lumen_store.converters.images.templates import Locator, Template, roles_of
from lumen_store.converters.options import spelled
from lumen_store.converters.source import SourceInfo
from lumen_store.core.errors import InputError
from lumen_store.core.ragged import Ragged
from lumen_store.core.schema import Batch, Column, listing
from lumen_store.core.sizes import SIZES
from lumen_store.core.spans import Array
from lumen_store.format.split_names import split_column, splits_of


@dataclass
class _Picture:
    """An image's entry, and its annotations. Each box is left, top, width and height."""

    entry: Mapping[str, Any]
    size: tuple[int, int] | None
    boxes: list[tuple[float, ...]] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    crowd: list[bool] = field(default_factory=list)


class CocoSource(FileRows):
    """`image`, `boxes`, `box_classes`, `box_crowd`, `image_id` and `path`. The options: docs/scans-sound-coco.md."""

    def __init__(self, paths: Sequence[Path], options: CocoOptions) -> None:
        self._maker = CellMaker(options)
        asked = {} if options.images else {"image": ("images", "")}
        asked |= roles_of(options)
        super().__init__("", {name: role for name, (role, _) in asked.items()}, self._maker, {})
        self._templates = {name: text for name, (_, text) in asked.items()}
        self._image = next(name for name, (role, _) in asked.items() if role == "images")
        self._category_ids: dict[str, object] = {}
        self._pictures = {path: self._read(path) for path in paths}
        self._parts = dict(zip(paths, splits_of(paths, options.splits), strict=True))
        self._split_column, self._splits = split_column(filter(None, self._parts.values()))
        has_numbers = all(type(one.entry["id"]) is int for own in self._pictures.values() for one in own)
        self._columns = {
            "boxes": Column("float32", (None, 4)),
            "box_classes": Column("int64", (None,), classes=list(self._category_ids)),
            "box_crowd": Column(bool, (None,)),
            "image_id": Column("int64" if has_numbers else str),
            "path": Column(str),
        } | ({"split": self._split_column} if self._splits else {})

    def _read(self, path: Path) -> list[_Picture]:
        try:
            coco = json.loads(path.read_bytes())
            names = {one["id"]: one["name"] for one in sorted(coco["categories"], key=lambda one: one["id"])}
            pictures = {one["id"]: _Picture(one, _size_of(one)) for one in coco["images"]}
            if len(pictures) < len(coco["images"]) or len(names) < len(coco["categories"]):
                raise ValueError("two images, or two categories, have the same id")
            for one in coco.get("annotations", ()):
                _annotate(pictures, names, one)
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            why = f"an entry lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{path} can't be read as a COCO file of instances: {why}.") from error
        for number, name in names.items():
            self._category_ids.setdefault(name, number)
        return list(pictures.values())

    def _other_columns(self) -> SourceInfo:
        return SourceInfo(
            self._columns,
            sum(map(len, self._pictures.values())),
            attrs={"category_ids": self._category_ids},
            provenance={"boxes": ["boxes"], "box_columns": ["box_classes", "box_crowd"]},
        )

    def _blocks(self) -> Generator[FileBlock]:
        for path, pictures in self._pictures.items():
            if not pictures:
                continue
            templates = {
                name: Template(text or _usual_place(path, pictures)) for name, text in self._templates.items()
            }
            locators = {name: Locator(one, str(path.parent)) for name, one in templates.items()}
            for start in range(0, len(pictures), SIZES.piece_rows):
                block = pictures[start : start + SIZES.piece_rows]
                files = [
                    {name: self._file(path, one, name, templates[name], locators[name]) for name in templates}
                    for one in block
                ]
                yield FileBlock(files, self._cells(block, self._parts[path]))

    def _file(self, path: Path, picture: _Picture, name: str, template: Template, locator: Locator) -> File:
        fields = {"stem": Path(picture.entry["file_name"]).stem, **picture.entry}
        if unknown := [one for one in template.fields if one not in fields]:
            raise InputError(f"{path}: a path has {{{unknown[0]}}}, but an image has only {listing(fields)}.")
        place = template.filled(fields)
        size = picture.size if name == self._image else None
        return File(f"{path}: {place}", locator.blob(place, str(path)), annotated_size=size)

    def _cells(self, block: Sequence[_Picture], part: str | None) -> Batch:
        codes = {name: code for code, name in enumerate(self._category_ids)}
        classes = [[codes[name] for name in one.classes] for one in block]
        cells: Batch = {
            "boxes": Ragged.from_list(map(self._corners, block), dtype=np.float32),
            "box_classes": Ragged.from_list(classes, dtype=np.int64),
            "box_crowd": Ragged.from_list([one.crowd for one in block], dtype=bool),
            "image_id": np.array([one.entry["id"] for one in block], self._columns["image_id"].dtype),
            "path": [one.entry["file_name"] for one in block],
        }
        return cells | ({"split": np.full(len(block), self._splits[part], np.int8)} if part else {})

    def _corners(self, picture: _Picture) -> Array:
        """Return left, top, right and bottom, in the pixels of the image as it is stored."""
        boxes = np.array(picture.boxes).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        if not self._maker.resizes:
            return boxes
        if picture.size is None:
            raise InputError(
                f"The entry of {picture.entry['file_name']} has no width and height, so its boxes can't be resized. "
                "Convert without size= and shorter_side=."
            )
        down, across = np.divide(self._maker.new_size(picture.size) or picture.size, picture.size)
        boxes *= [across, down, across, down]
        return boxes


def _size_of(entry: Mapping[str, Any]) -> tuple[int, int] | None:
    if not isinstance(entry["file_name"], str):
        raise ValueError(f"the file_name of image {entry['id']} is no text")
    size = int(entry.get("height") or 0), int(entry.get("width") or 0)
    return size if all(size) else None


def _annotate(
    pictures: Mapping[object, _Picture], names: Mapping[object, str], one: Mapping[str, Any]
) -> None:
    box = tuple(map(float, one["bbox"]))
    if one["image_id"] not in pictures or one["category_id"] not in names:
        raise ValueError(f"annotation {one.get('id')} names an image or a category that is not listed")
    if len(box) != 4 or not (box[2] >= 0 and box[3] >= 0):
        raise ValueError(f"the bbox of annotation {one.get('id')} is not left, top, width and height")
    picture = pictures[one["image_id"]]
    picture.boxes.append(box)
    picture.classes.append(names[one["category_id"]])
    picture.crowd.append(bool(int(one.get("iscrowd") or 0)))


def _usual_place(path: Path, pictures: Sequence[_Picture]) -> str:
    """Return the images' template: beside the file, or as `train2017` is to `annotations/instances_train2017`."""
    part = path.stem.rpartition("_")[2]
    # The split's own folder comes first, as two splits may name their images alike.
    folders = [
        f"{up}{inner}" for inner in (part, f"images/{part}", "", "images", "data") for up in ("./", "../")
    ]
    names = [one.entry["file_name"].replace("\\", "/") for one in pictures[: SIZES.sampled_images]]
    for folder in folders:
        if any((path.parent / folder / name).is_file() for name in names):
            return Template("{file_name}").in_folder(folder).text
    raise InputError(
        f"{path}: its images, such as {names[0]!r}, are not beside it or in a usual folder. Say where they are from "
        f"its folder, as in {spelled('images', {'image': 'photos/{file_name}'})}."
    )
