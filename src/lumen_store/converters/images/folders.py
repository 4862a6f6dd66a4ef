"""Which files of a folder are images, and the class and split that their place gives them."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from lumen_store.converters.files import is_hidden, printable, walk
from lumen_store.converters.images.pixels import is_image
from lumen_store.converters.source import Skipped
from lumen_store.converters.splits import split_name
from lumen_store.errors import InputError
from lumen_store.limits import MAX_CELL_BYTES
from lumen_store.schema import listing

LAYOUTS = ("class", "split/class")

Folder = tuple[str, ...]


class Group(NamedTuple):
    """The images of one folder, as (path from the root, bytes)."""

    split: str | None
    label: str | None
    files: list[tuple[str, int]]


@dataclass
class Listing:
    """Every input under `root`: in a group, or skipped."""

    root: str
    groups: list[Group] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def list_images(paths: Sequence[Path], layout: str | None) -> Listing:
    """Find the images in `paths`, and read classes and splits from the folders below their common one."""
    places = [os.path.abspath(path) for path in paths]
    found = Listing(os.path.commonpath([p if os.path.isdir(p) else os.path.dirname(p) for p in places]))
    folders = _by_folder(places, found)
    if not folders:
        raise InputError(f"{paths[0]} holds no images.")
    # An archive unpacks into a folder of its own name, which is neither a class nor a split.
    depth = 0
    while len(tops := {f[depth] for f in folders if len(f) > depth}) == 1 and not split_name(*tops):
        if layout or all(len(folder) <= depth + 1 for folder in folders):
            break
        depth += 1
    below = [folder[depth:] for folder in folders if len(folder) > depth]
    has_splits = (layout or _guess_layout(below, paths[0])) == "split/class"
    for folder, files in folders.items():
        names = [unicodedata.normalize("NFC", printable(name)).strip() for name in folder[depth:]]
        if below and not names:
            found.skipped += [Skipped(printable(path), "not in a class folder") for path, _ in files]
            continue
        split = names.pop(0) if has_splits and names else None
        found.groups.append(Group(split and (split_name(split) or split), names[0] if names else None, files))
    if any(len(folder) > 1 + has_splits for folder in below):
        found.notes.append("Images in folders below a class folder were given that class.")
    found.classes = _classes(found.groups, paths[0])
    return found


def _entries(places: list[str]) -> Iterator[tuple[str, str, os.DirEntry[str] | Path]]:
    for place in places:
        if os.path.isdir(place):
            yield from ((entry.path, entry.name, entry) for entry in walk(place))
        else:
            yield place, os.path.basename(place), Path(place)


def _by_folder(places: list[str], found: Listing) -> dict[Folder, list[tuple[str, int]]]:
    folders: dict[str, list[tuple[str, int]]] = {}
    start = len(os.path.join(found.root, ""))
    for path, name, entry in _entries(places):
        relative = path[start:].replace(os.sep, "/")
        if is_hidden(name):
            found.skipped.append(Skipped(printable(relative), "hidden"))
        elif is_image(path):
            # A broken link stays in the list, to be reported as any unreadable image is.
            size = entry.stat().st_size if entry.is_file() else 0
            if size > MAX_CELL_BYTES:
                raise InputError(f"{path} has {size:,} bytes; the limit for one image is {MAX_CELL_BYTES:,}.")
            folders.setdefault(relative.rpartition("/")[0], []).append((relative, size))
        else:
            found.skipped.append(Skipped(printable(relative), "not an image"))
    return {tuple(folder.split("/")) if folder else (): files for folder, files in folders.items()}


def _guess_layout(folders: list[Folder], source: Path) -> str:
    tops = sorted({folder[0] for folder in folders})
    if tops and all(map(split_name, tops)):
        return "split/class"
    inner = {folder[:2] for folder in folders if len(folder) > 1}
    shared = len({name for _, name in inner}) < len(inner)
    if shared or any(split_name(word) for top, _ in inner for word in re.split(r"[-_ ]", top)):
        raise InputError(
            f"{source}: the folders {listing(tops)} hold further folders, so they may be splits or classes. "
            "Say which with layout='split/class' or layout='class' (--layout)."
        )
    return "class"


def _classes(groups: list[Group], source: Path) -> list[str]:
    splits: dict[str, set[str | None]] = {}
    for group in groups:
        if group.label is not None:
            splits.setdefault(group.label, set()).add(group.split)
    spellings: dict[str, str] = {}
    for name in splits:
        other = spellings.setdefault(" ".join(name.casefold().split()), name)
        # Side by side, 'A' and 'a' are two classes. In different splits they may be one, spelled two ways.
        if not splits[name] & splits[other]:
            raise InputError(
                f"{source}: the class folders {other!r} and {name!r}, in different splits, differ only in "
                "case or spacing. Give them the same name, or clearly different ones."
            )
    numeric = all(re.fullmatch(r"-?[0-9]+", name) for name in splits)
    return sorted(sorted(splits), key=int) if numeric else sorted(splits)
