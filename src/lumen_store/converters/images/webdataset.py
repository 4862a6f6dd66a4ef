"""WebDataset shards: tar archives in which a sample's files lie side by side, and differ only in their ending."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from lumen_store.converters.images import layouts
from lumen_store.converters.images.cells import CellMaker
from lumen_store.converters.images.classes import require_real_classes
from lumen_store.converters.images.options import ShardOptions
from lumen_store.converters.images.rows import File, FileBlock, FileRows
from lumen_store.converters.images.templates import roles_of
from lumen_store.converters.inputs.archives import Absent, ListedFile, Rewinder, is_archive, members
from lumen_store.converters.inputs.files import files_in, printable, unread
from lumen_store.converters.options import flag
from lumen_store.converters.source import Skipped, SourceInfo
from lumen_store.core.errors import InputError
from lumen_store.core.limits import MAX_COLUMNS
from lumen_store.core.schema import MISSING_CLASS, Column, listing
from lumen_store.core.sizes import SIZES
from lumen_store.format.split_names import split_column, split_in, splits_of
from lumen_store.images.pixels import has_image_suffix

_TEXTS = {"txt": "text", "text": "text", "json": "json"}
_LABELS = ("cls", "class")
_BLOCK_ROWS = 256


def _key_and_ending(member: ListedFile) -> tuple[str, str]:
    folder, slash, name = member.path.rpartition("/")
    stem, _, ending = name.partition(".")
    return folder + slash + stem, ending.lower()


def _samples(found: Iterator[ListedFile]) -> Iterator[tuple[str, list[ListedFile]]]:
    visible = (member for member in found if not member.is_hidden)
    return ((key, list(group)) for key, group in groupby(visible, lambda member: _key_and_ending(member)[0]))


def is_shard(path: Path) -> bool:
    """Say whether an archive starts with samples of several files, and not with images in class folders."""
    with closing(members(path)) as found:
        first = [[_key_and_ending(one)[1] for one in sample] for _, sample in _samples(islice(found, 64))]
    # Any sample may lack a file, so three whole ones are enough, or most of a few.
    return path.suffix.lower() != ".zip" and 2 * sum(map(_is_sample, first)) > min(len(first), 5)


def _is_sample(endings: Sequence[str]) -> bool:
    if len(endings) < 2 or any(re.match(r"\d+\.", one) for one in endings):
        return False
    telling = (*_LABELS, *_TEXTS, "npy", "npz", "pth", "pyd")
    return any(one in telling for one in endings) or all(has_image_suffix(f".{one}") for one in endings)


class WebDatasetSource(FileRows):
    """A column for each ending, and `key`. The options: docs/images.md."""

    def __init__(self, paths: Sequence[Path], options: ShardOptions) -> None:
        layouts.check_layout(options.layout)
        cell_maker = CellMaker(options)
        found = files_in(paths)
        self._shards = [path for path in found if is_archive(path)]
        self._notes = unread((path for path in found if path not in set(self._shards)), "shards")
        self._survey(paths[0])
        self._name_columns(roles_of(options))
        super().__init__("", self._roles, cell_maker, self._guessed)
        self._places = self._places_of_folders(options.layout, paths[0])
        self._parts = dict(zip(self._shards, splits_of(self._shards, options.splits), strict=True))
        if options.splits is None and not any(self._parts.values()):
            self._parts = _one_part(self._shards)

    def _places_of_folders(self, layout: str | None, source: Path) -> dict[str, layouts.FolderPlace]:
        """Return what the folders in the shards say of their samples, as those of a folder of images do."""
        folders = {name: tuple(name.split("/")) if name else () for name in sorted(self._folders)}
        has_labels = "label" in self._names.values()
        if has_labels and "class" in (layout or ""):
            raise InputError(
                f"{source}: the samples have labels of their own, so layout={layout!r} can't apply."
            )
        if layout is None:
            has_splits = any(layouts.split_of(name) for folder in folders.values() for name in folder)
            are_shards = len(folders) == len(self._shards) and layouts.are_numbered(list(folders))
            if len(folders) < 2 or are_shards or (has_labels and not has_splits):
                return {}
        places, _ = layouts.places_of(list(folders.values()), layout, source, in_archive=True)
        classes = layouts.classes_of(places.values(), source)
        if has_labels or (layout is None and all(map(layouts.is_container, classes))):
            places = {folder: place._replace(label=None) for folder, place in places.items()}
        elif layout is None:
            require_real_classes(classes, (), source)
        if any(place.split for place in places.values()) and len(places) < len(folders):
            raise InputError(
                f"{source}: some samples lie beside the folders of the splits. Pass layout='flat' ({flag('layout')})."
            )
        return {name: places[folder] for name, folder in folders.items() if folder in places}

    def _survey(self, source: Path) -> None:
        self._count = 0
        self._endings = dict[str, int]()
        self._classes = set[str]()
        self._two_images = False
        self._folders = set[str]()
        for shard in self._shards:
            with Rewinder() as archive, closing(members(shard)) as found:
                keys = set[str]()
                for key, sample in _samples(found):
                    if key in keys:
                        raise InputError(
                            f"{shard}: the files of {key!r} do not lie side by side, as those of a WebDataset sample "
                            "must. Pack the shard again with `tar --sort=name`, or pass kind='images' for a folder "
                            "of images."
                        )
                    keys.add(key)
                    self._folders.add(key.rpartition("/")[0])
                    self._count += 1
                    by_ending = {_key_and_ending(one)[1]: one for one in sample}
                    if len(by_ending) < len(sample) or len(self._endings) > MAX_COLUMNS:
                        raise InputError(
                            f"{shard}: the files of {key!r} are not one sample. "
                            "Pass kind='images' for a folder of images."
                        )
                    self._two_images |= (
                        sum("." not in one and has_image_suffix(f".{one}") for one in by_ending) > 1
                    )
                    for ending, member in by_ending.items():
                        self._endings[ending] = self._endings.get(ending, 0) + 1
                        if ending in _LABELS:
                            self._classes.add(_text(shard, member, archive).strip())
        if not self._count:
            raise InputError(f"{source} holds no WebDataset samples.")

    def _name_columns(self, asked: Mapping[str, tuple[str, str]]) -> None:
        self._guessed: dict[str, str] = {}
        self._roles = {name: role for name, (role, _) in asked.items()}
        self._names = {ending.lstrip(".").lower(): name for name, (_, ending) in asked.items()}
        if unknown := [ending for ending in self._names if ending not in self._endings]:
            raise InputError(
                f"No file in the shards has the ending {unknown[0]!r}. Their endings are {listing(self._endings)}."
            )
        for ending in (ending for ending in self._endings if ending not in self._names):
            prefix, _, last = ending.rpartition(".")
            name = "label" if ending in _LABELS else prefix or _TEXTS.get(ending, ending)
            if has_image_suffix(f".{last}"):
                if not prefix:
                    is_second = self._two_images and ("image" in self._roles or last == "png")
                    name = "mask" if is_second else "image"
                if name not in asked:
                    self._roles[name] = "masks" if layouts.is_for_masks(f"{name}.{last}") else "images"
                    self._guessed[name] = ending
            elif ending not in _LABELS and last not in _TEXTS:
                name = ending or "file"
                self._roles[name] = "files"
                self._notes.append(f"Column {name!r} holds its files as plain bytes.")
            self._names[ending] = name
        if taken := {"key", "split"} & set(self._names.values()):
            raise InputError(f"The shards' column {taken.pop()!r} needs another name. Give one with files=.")

    def _other_columns(self) -> SourceInfo:
        names = {name: None for name in self._names.values() if name not in self._roles}
        columns = {
            name: Column("int64", classes=self._class_names()) if name == "label" else Column(str)
            for name in names
        }
        if classes := layouts.classes_of(self._places.values(), self._shards[0]):
            columns["label"] = Column("int64", classes=classes)
        self._codes = {name: code for code, name in enumerate(classes or self._class_names())}
        self._has_class_folders = bool(classes)
        parts = {place.split for place in self._places.values() if place.split} or self._parts.values()
        column, self._splits = split_column(filter(None, parts))
        if self._splits:
            columns["split"] = column
        counts = {
            name: sum(n for one, n in self._endings.items() if self._names[one] == name) for name in names
        }
        missing = {name: self._count - count for name, count in counts.items()}
        return SourceInfo(columns | {"key": Column(str)}, self._count, missing=missing, notes=self._notes)

    def _class_names(self) -> list[str]:
        """Numbers keep their values, also where some don't occur."""
        names = self._classes - {"", str(MISSING_CLASS)}
        if all(re.fullmatch(r"0|[1-9][0-9]{0,6}", name) and int(name) < SIZES.most_classes for name in names):
            return [str(number) for number in range(max(map(int, names), default=0) + 1)]
        return sorted(names)

    def _blocks(self) -> Generator[FileBlock | Skipped]:
        for shard in self._shards:
            with Rewinder() as archive, closing(members(shard)) as found:
                rows, held = [], 0
                for key, sample in _samples(found):
                    rows.append(self._row(shard, key, sample, archive))
                    held += sum(member.size for member in sample)
                    if held >= SIZES.batch_bytes or len(rows) == _BLOCK_ROWS:
                        yield self._block(rows)
                        rows, held = [], 0
                if rows:
                    yield self._block(rows)

    def _row(self, shard: Path, key: str, sample: list[ListedFile], archive: Rewinder) -> dict[str, Any]:
        lacking = File(f"{shard}: {printable(key)}", Absent("it lacks a file that other samples have"))
        row: dict[str, Any] = {
            name: lacking if name in self._roles else MISSING_CLASS if name == "label" else ""
            for name in self._names.values()
        }
        seen = set()
        for member in sample:
            if (name := self._names[_key_and_ending(member)[1]]) in seen:
                raise InputError(
                    f"{shard}: {key!r} has two files for column {name!r}. Name each ending in images= or files=."
                )
            seen.add(name)
            if name in self._roles:
                row[name] = File(
                    f"{shard}: {printable(member.path)}", archive.fetched(member.blob), member.size
                )
            else:
                text = _text(shard, member, archive)
                row[name] = self._codes.get(text.strip(), MISSING_CLASS) if name == "label" else text
        place = self._places.get(key.rpartition("/")[0], layouts.FolderPlace())
        if self._has_class_folders:
            row["label"] = self._codes.get(place.label or "", MISSING_CLASS)
        if part := place.split or self._parts[shard]:
            row["split"] = self._splits[part]
        return row | {"key": printable(key)}

    def _block(self, rows: list[dict[str, Any]]) -> FileBlock:
        files = [{name: row.pop(name) for name in self._roles} for row in rows]
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        return FileBlock(
            files,
            {
                name: np.array(cells) if name in ("label", "split") else cells
                for name, cells in columns.items()
            },
        )


def _one_part(shards: Sequence[Path]) -> dict[Path, str | None]:
    """Return the split of shards that are all named for the same one, as `train-0001.tar` is."""
    parts = {split_in(shard.name) for shard in shards}
    return dict.fromkeys(shards, parts.pop() if len(parts) == 1 else None)


def _text(shard: Path, member: ListedFile, archive: Rewinder) -> str:
    try:
        return archive.fetched(member.blob).read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{shard}: {member.path} is not UTF-8 text. Keep such files as bytes with files=."
        ) from error
