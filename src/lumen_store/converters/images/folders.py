"""Which files of a folder or archive are images, and the class and split that their place gives them."""

import io
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from lumen_store.converters.archives import InCompressedTar, Member, OnDisk, is_archive, members
from lumen_store.converters.files import natural, printable, walk
from lumen_store.converters.images import layouts
from lumen_store.converters.images.templates import Template
from lumen_store.converters.source import Skipped
from lumen_store.converters.splits import split_name
from lumen_store.errors import InputError
from lumen_store.images.pixels import has_image_suffix, is_image
from lumen_store.schema import listing

LAYOUTS = ("class", "split/class", "split", "flat")

Folder = tuple[str, ...]


class Placed(NamedTuple):
    """An image, its split and class, and those two as its folders spell them."""

    file: Member
    split: str | None
    label: str | None
    split_folder: str | None
    label_folder: str | None


@dataclass
class Listing:
    """Every input of a source.

    Attributes:
        root: The folder or archive at which paths start; `folder` is that folder, or the archive's.
        attached: The files that a template matches, by path. They are no images.
        enclosing: The folders that all files lie in.
        doubt: Why the classes may mean nothing.
    """

    root: str
    folder: str
    in_archive: bool = False
    images: list[Placed] = field(default_factory=list)
    attached: dict[str, Member] = field(default_factory=dict)
    enclosing: str = ""
    classes: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    doubt: str | None = None


def list_images(paths: Sequence[Path], layout: str | None, templates: Sequence[Template]) -> Listing:
    """Find the images in `paths`, and read classes and splits from the folders below their common one."""
    found, files = _all_files([os.path.abspath(path) for path in paths])
    folders = _by_folder(files, found, templates)
    if not folders:
        hint = " To read a table, unpack it." if found.in_archive else ""
        raise InputError(
            f"{paths[0]} holds no images{' besides those that the paths match' * bool(templates)}.{hint}"
        )
    depth = _enclosing_depth(list(folders), layout, in_archive=found.in_archive)
    below = [folder[depth:] for folder in folders if len(folder) > depth]
    chosen = layout or _guess_layout(below, paths[0])
    has_splits, has_classes = "split" in chosen, "class" in chosen
    tops = {folder[0] for folder in below}
    short = len({layouts.split_of(top) for top in tops} - {None}) == len(tops) and not layout
    for folder, images in folders.items():
        names: list[str | None] = [*folder[depth:]]
        if below and not names and chosen != "flat":
            found.skipped += [Skipped(printable(image.path), "not in a class folder") for image in images]
            continue
        split, label, *_ = [None] * (not has_splits) + names[: has_splits + has_classes] + [None, None]
        part = split and ((layouts.split_of(split) if short else split_name(split)) or _tidy(split))
        is_class = label and not (templates and not layout and layouts.is_container(label))
        found.images += [
            Placed(one, part, _tidy(label) if label and is_class else None, split, label) for one in images
        ]
    found.classes = _classes(found.images, paths[0])
    if found.classes and any(len(folder) > 1 + has_splits for folder in below):
        found.notes.append("Images in folders below a class folder were given that class.")
    if layout is None:
        others = [] if templates else [skip.input for skip in found.skipped if skip.reason == "not an image"]
        found.doubt = layouts.doubt(found.classes, [one.file.path for one in found.images], others)
    return found


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", printable(name)).strip()


def _all_files(places: list[str]) -> tuple[Listing, list[Member]]:
    root = os.path.commonpath([place if os.path.isdir(place) else os.path.dirname(place) for place in places])
    files = list(_on_disk(places, len(os.path.join(root, ""))))
    if any(has_image_suffix(file.path) and not file.is_hidden for file in files):
        return Listing(root, root), files
    archives = [file for file in files if not file.is_hidden and is_archive(Path(root, file.path))]
    if len(files) == len(archives) == 1:
        return Listing(os.path.join(root, files[0].path), root, True), _sorted(
            members(Path(root, files[0].path))
        )
    inside = [file for archive in archives for file in _unpacked(Path(root), archive.path)]
    return Listing(root, root, bool(archives)), _sorted(iter(inside)) + [
        file for file in files if file not in archives
    ]


def _on_disk(places: list[str], root_length: int) -> Iterator[Member]:
    for place in places:
        for entry in walk(place) if os.path.isdir(place) else [Path(place)]:
            path = os.fspath(entry)
            # A broken link stays in the list, to be reported as any unreadable image is.
            size = entry.stat().st_size if entry.is_file() else 0
            yield Member(path[root_length:].replace(os.sep, "/"), size, OnDisk(path))


def _unpacked(root: Path, archive: str) -> list[Member]:
    """Return an archive's files as if it had been unpacked: in a folder of its name, unless it has one folder."""
    found = list(members(root / archive))
    tops = {file.path.partition("/")[0] if "/" in file.path else "" for file in found if not file.is_hidden}
    folder = re.sub(r"(?i)(\.tar)?\.\w+$", "", archive)
    if (
        len(tops) == 1
        and "" not in tops
        and (not layouts.split_of(os.path.basename(folder)) or layouts.split_of(*tops))
    ):
        folder = os.path.dirname(archive)
    return [file._replace(path=f"{folder}/{file.path}".lstrip("/")) for file in found]


def _sorted(files: Iterator[Member]) -> list[Member]:
    return sorted(files, key=lambda file: list(map(natural, file.path.split("/"))))


def _by_folder(
    files: list[Member], found: Listing, templates: Sequence[Template]
) -> dict[Folder, list[Member]]:
    folders: dict[str, list[Member]] = {}
    patterns = [template.pattern() for template in templates]
    if found.in_archive:
        found.enclosing = os.path.commonpath(
            [os.path.dirname(one.path) for one in files if not one.is_hidden] or [""]
        )
    for file in files:
        path, folder = file.path, file.path.rpartition("/")[0]
        if file.is_hidden:
            found.skipped.append(Skipped(printable(path), "hidden"))
        elif any(
            one.fullmatch(path) or one.fullmatch(path.removeprefix(f"{found.enclosing}/")) for one in patterns
        ):
            found.attached[path] = file
        elif not _is_image(file):
            found.skipped.append(Skipped(printable(path), "not an image"))
        else:
            folders.setdefault(folder, []).append(file)
    by_folder = {tuple(folder.split("/")) if folder else (): images for folder, images in folders.items()}
    return _without_other_masks(by_folder, found) if templates else by_folder


def _without_other_masks(folders: dict[Folder, list[Member]], found: Listing) -> dict[Folder, list[Member]]:
    """Leave out folders of masks that no template names, such as the second kind in Pascal VOC."""
    for folder in list(folders):
        for depth, name in enumerate(folder):
            siblings = {
                other[depth] for other in folders if other[:depth] == folder[:depth] and len(other) > depth
            }
            if layouts.is_for_masks(name) and not layouts.split_of(name) and layouts.masks_among(siblings):
                found.skipped += [
                    Skipped(printable(one.path), "a mask that masks= does not name")
                    for one in folders.pop(folder)
                ]
                break
    return folders


def _is_image(file: Member) -> bool:
    if has_image_suffix(file.path):
        return True
    if isinstance(file.blob, OnDisk) and file.blob.size is None:
        return is_image(file.blob.path)
    # In an archive, only a name with no suffix is worth a look, or in a compressed one a try.
    if (
        "." in file.path.rpartition("/")[2]
        or not file.size
        or file.path.upper().endswith(("README", "LICENSE"))
    ):
        return False
    return isinstance(file.blob, InCompressedTar) or is_image(io.BytesIO(file.blob.read()))


def _enclosing_depth(folders: list[Folder], layout: str | None, *, in_archive: bool) -> int:
    """An archive unpacks into a folder of its own name, which is neither a class nor a split."""
    depth = 0
    while len(tops := {one[depth] for one in folders if len(one) > depth}) == 1 and not layouts.split_of(
        *tops
    ):
        is_last = all(len(folder) <= depth + 1 for folder in folders)
        if in_archive and not depth and all(folders):
            depth += 1
            continue
        if (layout and layout != "split") or is_last:
            break
        depth += 1
    return depth


def _guess_layout(folders: list[Folder], source: Path) -> str:
    tops = sorted({folder[0] for folder in folders})
    if tops and (
        all(map(split_name, tops)) or len({layouts.split_of(top) for top in tops} - {None}) == len(tops)
    ):
        return "split/class"
    inner = {folder[:2] for folder in folders if len(folder) > 1}
    shared = len({name for _, name in inner}) < len(inner)
    if shared or any(split_name(word) for top, _ in inner for word in re.split(r"[-_ ]", top)):
        raise InputError(
            f"{source}: the folders {listing(tops)} hold further folders, so they may be splits or classes. "
            "Say which with layout='split/class' or layout='class' (--layout); layout='flat' makes them neither. "
            f"{layouts.masks_among(tops) or ''}".strip()
        )
    return "class"


def _classes(images: list[Placed], source: Path) -> list[str]:
    splits: dict[str, set[str | None]] = {}
    for image in images:
        if image.label is not None:
            splits.setdefault(image.label, set()).add(image.split)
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
