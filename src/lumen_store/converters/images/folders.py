"""Which files of a folder or archive are images, and the class and split that their place gives them."""

import io
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from lumen_store.converters.images import classes, layouts
from lumen_store.converters.images.arrays import has_array_suffix
from lumen_store.converters.images.layouts import Folder, FolderPlace
from lumen_store.converters.images.templates import Template
from lumen_store.converters.images.unpacking import Unpacked, unpacked
from lumen_store.converters.inputs.archives import InCompressedTar, ListedFile, OnDisk, is_archive, members
from lumen_store.converters.inputs.files import printable, walk
from lumen_store.converters.options import flag
from lumen_store.converters.source import Skipped
from lumen_store.core.errors import InputError
from lumen_store.format.address import natural
from lumen_store.images.pixels import has_image_suffix, is_image

_LOOSE = "not in a class folder"


class Placed(NamedTuple):
    """An image, and what its folders say of it."""

    file: ListedFile
    place: FolderPlace


@dataclass
class ImageListing:
    """Every input of a source.

    Attributes:
        column: What each sample is, "image" or "array". Here both are called images.
        root: The folder or archive at which paths start; `folder` is that folder, or the archive's.
        attached: The files that a template matches, by path. They are no images.
        archives: Where the files of each lie, if there are several.
        templates: Those that were given, with their paths from `root` wherever they lead into it.
        bases: The folder from which each template's files are sought, if they are not in `attached`.
        enclosing: Folders that hold all of an archive, or of all archives. A template may leave them out.
    """

    column: str
    root: str
    folder: str
    in_archive: bool = False
    images: list[Placed] = field(default_factory=list)
    attached: dict[str, ListedFile] = field(default_factory=dict)
    archives: list[Unpacked] = field(default_factory=list)
    templates: dict[str, Template] = field(default_factory=dict)
    bases: dict[str, str] = field(default_factory=dict)
    enclosing: set[str] = field(default_factory=set)
    classes: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def starts(self, path: str) -> list[str]:
        """Return where a template may start for a file: at the root, or in a folder that encloses it."""
        ends = [slash.end() for slash in re.finditer("/", path)] if self.enclosing else []
        return ["", *(path[:end] for end in reversed(ends) if path[: end - 1] in self.enclosing)]


def list_images(
    paths: Sequence[Path], layout: str | None, templates: Mapping[str, Template], column: str
) -> ImageListing:
    """Find the images in `paths`, and read classes and splits from the folders below their common one."""
    found, files = _all_files([os.path.abspath(path) for path in paths], column)
    for name, template in templates.items():
        found.templates[name], found.bases[name] = _resolved(template, found)
    folders = _by_folder(files, found)
    if not folders:
        hint = " To read a table, unpack it." if found.in_archive else ""
        besides = " besides those that the paths match" if templates else ""
        raise InputError(f"{paths[0]} holds no {column}s{besides}.{hint}")
    places, is_deeper = layouts.places_of(list(folders), layout, paths[0], in_archive=found.in_archive)
    for folder, images in folders.items():
        if folder in places:
            found.images += [Placed(image, places[folder]) for image in images]
        else:
            found.skipped += [Skipped(printable(image.path), _LOOSE) for image in images]
    found.classes = layouts.classes_of(places.values(), paths[0])
    if layout is None:
        _settle_classes(found, paths[0])
    if found.classes and is_deeper:
        found.notes.append("Images in folders below a class folder were given that class.")
    return found


def _settle_classes(found: ImageListing, source: Path) -> None:
    """Drop the classes if the folders only hold the images, and refuse those that are in doubt."""
    by_class: dict[str, list[ListedFile]] = {}
    for file, place in found.images:
        if place.label:
            by_class.setdefault(place.label, []).append(file)
    images = [image.file.path for image in found.images]
    loose = [skip.input for skip in found.skipped if skip.reason == _LOOSE]
    if len(loose) >= len(images):
        raise InputError(
            f"{source}: {len(loose):,} images, such as {loose[0]!r}, lie beside the folders, which hold "
            f"{len(images):,}. To read all with no classes, pass layout='flat' ({flag('layout')}). "
            "To read only those in the "
            "folders, pass layout='class' or layout='split/class'."
        )
    classes.require_no_masks(by_class, source)
    classes.require_no_masks_beside(images, source)
    is_beside_its_files = len(found.classes) == 1 and bool(found.attached)  # As `scans` beside `masks` is.
    if is_beside_its_files or all(map(layouts.is_container, found.classes)):
        found.images = [Placed(file, place._replace(label=None)) for file, place in found.images]
        found.classes = []
    if found.classes or not found.templates:
        others = [skip.input for skip in found.skipped if skip.reason == f"not an {found.column}"]
        classes.require_no_table(found.classes, images, others, source, found.column)
    archives = {posixpath.basename(one.folder) for one in found.archives if _has_own_folder(one)}
    classes.require_real_classes(found.classes, archives, source)


def _has_own_folder(one: Unpacked) -> bool:
    return one.folder != posixpath.dirname(one.archive)


def _resolved(template: Template, found: ImageListing) -> tuple[Template, str]:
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


def _all_files(places: list[str], column: str) -> tuple[ImageListing, list[ListedFile]]:
    root = os.path.commonpath([place if os.path.isdir(place) else os.path.dirname(place) for place in places])
    files = list(_on_disk(places, len(os.path.join(root, ""))))
    if any(_is_named_as(column, file.path) and not file.is_hidden for file in files):
        return ImageListing(column, root, root), files
    archives = [file for file in files if not file.is_hidden and is_archive(Path(root, file.path))]
    if len(files) == len(archives) == 1:
        return ImageListing(column, os.path.join(root, files[0].path), root, True), _sorted(
            members(Path(root, files[0].path))
        )
    listed = {archive.path: list(members(Path(root, archive.path))) for archive in archives}
    found = ImageListing(column, root, root, bool(archives), archives=unpacked(listed))
    inside = (
        file._replace(path=one.path_of(file.path)) for one in found.archives for file in listed[one.archive]
    )
    return found, _sorted(inside) + [file for file in files if file.path not in listed]


def _on_disk(places: list[str], root_length: int) -> Iterator[ListedFile]:
    for place in places:
        for entry in walk(place) if os.path.isdir(place) else [Path(place)]:
            path = os.fspath(entry)
            # A broken link stays in the list, to be reported as any unreadable image is.
            size = entry.stat().st_size if entry.is_file() else 0
            yield ListedFile(path[root_length:].replace(os.sep, "/"), size, OnDisk(path))


def _sorted(files: Iterable[ListedFile]) -> list[ListedFile]:
    return sorted(files, key=lambda file: list(map(natural, file.path.split("/"))))


def _by_folder(files: list[ListedFile], found: ImageListing) -> dict[Folder, list[ListedFile]]:
    folders: dict[str, list[ListedFile]] = {}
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
        elif not _is_sample(found.column, file):
            found.skipped.append(Skipped(printable(path), f"not an {found.column}"))
        else:
            folders.setdefault(folder, []).append(file)
    return {tuple(folder.split("/")) if folder else (): images for folder, images in folders.items()}


def _is_named_as(column: str, path: str) -> bool:
    if column == "image":
        return has_image_suffix(path)
    return has_array_suffix(path) or path.lower().endswith((".tif", ".tiff"))


def _is_sample(column: str, file: ListedFile) -> bool:
    return _is_named_as(column, file.path) or (column == "image" and _holds_image(file))


def _holds_image(file: ListedFile) -> bool:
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
