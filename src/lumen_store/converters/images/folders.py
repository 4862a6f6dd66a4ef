"""Which files of a folder or archive are images, and the class and split that their place gives them."""

import io
import os
import posixpath
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from lumen_store.converters.archives import InCompressedTar, Member, OnDisk, is_archive, members
from lumen_store.converters.files import printable, walk
from lumen_store.converters.images import layouts
from lumen_store.converters.images.templates import Template
from lumen_store.converters.images.unpacking import Unpacked, unpacked
from lumen_store.converters.source import Skipped
from lumen_store.converters.splits import split_name
from lumen_store.errors import InputError
from lumen_store.formats.address import natural
from lumen_store.pictures.pixels import has_image_suffix, is_image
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
        archives: Where the files of each lie, if there are several.
        templates: Those that were given, with their paths from `root` wherever they lead into it.
        bases: The folder from which each template's files are sought, if they are not in `attached`.
        enclosing: Folders that hold all of an archive, or of all archives. A template may leave them out.
        doubt: Why the classes may mean nothing.
    """

    root: str
    folder: str
    in_archive: bool = False
    images: list[Placed] = field(default_factory=list)
    attached: dict[str, Member] = field(default_factory=dict)
    archives: list[Unpacked] = field(default_factory=list)
    templates: dict[str, Template] = field(default_factory=dict)
    bases: dict[str, str] = field(default_factory=dict)
    enclosing: set[str] = field(default_factory=set)
    classes: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    doubt: str | None = None

    def starts(self, path: str) -> list[str]:
        """Return where a template may start for a file: at the root, or in a folder that encloses it."""
        ends = [slash.end() for slash in re.finditer("/", path)] if self.enclosing else []
        return ["", *(path[:end] for end in reversed(ends) if path[: end - 1] in self.enclosing)]


def list_images(
    paths: Sequence[Path], layout: str | None, templates: Mapping[str, Template], *, has_masks: bool
) -> Listing:
    """Find the images in `paths`, and read classes and splits from the folders below their common one."""
    found, files = _all_files([os.path.abspath(path) for path in paths])
    for name, template in templates.items():
        found.templates[name], found.bases[name] = _resolved(template, found)
    folders = _by_folder(files, found)
    folders = _without_other_masks(folders, found) if has_masks else folders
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
    doubled = _doubled(below) if has_splits else set()
    deepest = 0
    for folder, images in folders.items():
        names: list[str | None] = [*folder[depth:]]
        if below and not names and chosen != "flat":
            found.skipped += [Skipped(printable(image.path), "not in a class folder") for image in images]
            continue
        names = names[1:] if names[1:] and names[0] in doubled else names
        deepest = max(deepest, len(names))
        split, label, *_ = [None] * (not has_splits) + names[: has_splits + has_classes] + [None, None]
        part = split and ((layouts.split_of(split) if short else split_name(split)) or _tidy(split))
        found.images += [Placed(one, part, label and _tidy(label), split, label) for one in images]
    labels = {one.label for one in found.images if one.label}
    if templates and not layout and all(map(layouts.is_container, labels)):
        found.images = [one._replace(label=None) for one in found.images]
    found.classes = _classes(found.images, paths[0])
    if found.classes and deepest > 1 + has_splits:
        found.notes.append("Images in folders below a class folder were given that class.")
    if layout is None:
        others = [] if templates else [skip.input for skip in found.skipped if skip.reason == "not an image"]
        archives = {posixpath.basename(one.folder) for one in found.archives if _has_own_folder(one)}
        found.doubt = layouts.doubt(found.classes, [one.file.path for one in found.images], others, archives)
    return found


def _has_own_folder(one: Unpacked) -> bool:
    return one.folder != posixpath.dirname(one.archive)


def _doubled(folders: list[Folder]) -> set[str]:
    """Return the splits that hold only a folder of their own name, which is no class of another split."""
    pairs = {folder[:2] for folder in folders if len(folder) > 1}
    return {top for top, _ in pairs} - {name for pair in pairs if pair[0] != pair[1] for name in pair}


def _resolved(template: Template, found: Listing) -> tuple[Template, str]:
    """Return a template and its base. It starts in the source, or beside it if only there is its folder."""
    bases, first = (found.folder, os.path.dirname(found.folder)), template.folder.split("/")[0]
    base = next((one for one in bases if os.path.exists(os.path.join(one, first))), found.folder)
    written = os.path.join(base, os.path.expanduser(template.folder))
    for tidy in (os.path.normpath, os.path.realpath):
        if (folder := Path(tidy(written))).is_relative_to(root := tidy(found.root)):
            inside = "/".join(folder.relative_to(root).parts)
            for one in found.archives:
                if f"{inside}/".startswith(f"{one.archive}/"):
                    inside = one.path_of(f"{inside}/".removeprefix(f"{one.archive}/"))
            return template.in_folder(inside), found.root
    return template, base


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
    listed = {archive.path: list(members(Path(root, archive.path))) for archive in archives}
    found = Listing(root, root, bool(archives), archives=unpacked(listed))
    inside = (
        file._replace(path=one.path_of(file.path)) for one in found.archives for file in listed[one.archive]
    )
    return found, _sorted(inside) + [file for file in files if file.path not in listed]


def _on_disk(places: list[str], root_length: int) -> Iterator[Member]:
    for place in places:
        for entry in walk(place) if os.path.isdir(place) else [Path(place)]:
            path = os.fspath(entry)
            # A broken link stays in the list, to be reported as any unreadable image is.
            size = entry.stat().st_size if entry.is_file() else 0
            yield Member(path[root_length:].replace(os.sep, "/"), size, OnDisk(path))


def _sorted(files: Iterable[Member]) -> list[Member]:
    return sorted(files, key=lambda file: list(map(natural, file.path.split("/"))))


def _by_folder(files: list[Member], found: Listing) -> dict[Folder, list[Member]]:
    folders: dict[str, list[Member]] = {}
    patterns = [template.pattern() for template in found.templates.values()]
    if found.in_archive:
        common = posixpath.commonpath(
            [posixpath.dirname(one.path) for one in files if not one.is_hidden] or [""]
        )
        found.enclosing = {common, *(one.folder for one in found.archives if _has_own_folder(one))}
    for file in files:
        path, folder = file.path, file.path.rpartition("/")[0]
        if file.is_hidden:
            found.skipped.append(Skipped(printable(path), "hidden"))
        elif any(one.fullmatch(path, len(start)) for one in patterns for start in found.starts(path)):
            found.attached[path] = file
        elif not _is_image(file):
            found.skipped.append(Skipped(printable(path), "not an image"))
        else:
            folders.setdefault(folder, []).append(file)
    return {tuple(folder.split("/")) if folder else (): images for folder, images in folders.items()}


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
    while len(tops := {one[depth] for one in folders if len(one) > depth}) == 1 and not split_name(*tops):
        deeper = {name for folder in folders for name in folder[depth + 1 :]}
        is_last = not deeper
        # A name such as `train_data` only encloses, unless nothing else can be the split.
        needs_split = "split" in (layout or "") and not any(map(layouts.split_of, deeper))
        if layouts.split_of(*tops) and (is_last or needs_split):
            break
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
