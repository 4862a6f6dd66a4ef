"""Refuses to take folders for classes where they may well be something else. `layout` says that they are."""

import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from itertools import permutations

from lumen_store.converters.images import layouts
from lumen_store.converters.images.cells import ONE_CHANNEL_MODES, stored_mode
from lumen_store.converters.images.templates import stem_of
from lumen_store.converters.inputs.archives import ListedFile
from lumen_store.converters.options import flag, spelled
from lumen_store.core.errors import InputError
from lumen_store.core.schema import listing
from lumen_store.format.split_names import split_in, words_of

_TABLES = (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx")
_METADATA = (".json", ".mat")  # Beside real classes, these mostly hold their names.
_ANSWERS = frozenset(("gt", "truth", "groundtruth", "target", "targets"))
_MOST_PAIRED_FOLDERS = 8  # Images come with a few kinds of mask. More folders are classes.
_SAMPLED_FILES = 4  # Some photos are grey, so one file is too few to go by.
_KEEP_CLASSES = (
    f"To keep the folders as classes, pass layout='class' or layout='split/class' ({flag('layout')})."
)


def require_no_masks(by_class: Mapping[str, Sequence[ListedFile]], source: object) -> None:
    """Refuse a folder whose files are each named after one in another, and are masks by their name or their pixels."""
    if len(by_class) > _MOST_PAIRED_FOLDERS:
        return
    for (name, images), (other, files) in permutations(by_class.items(), 2):
        ending = _common_ending(images, files)
        if ending is None:
            continue
        is_named = _is_for_answers(other) and not _is_for_answers(name)
        if is_named or not ending.startswith(".") or (_are_grey(files) and not _are_grey(images)):
            folders = {posixpath.dirname(file.path) for file in files}
            folder = folders.pop() if len(folders) == 1 else f"{{folder}}/../{other}"
            masks = {"mask": f"{folder}/{{stem}}{ending}"}
            raise InputError(
                f"{source}: the files in {other!r} are named after those in {name!r}, and may be their masks. To pair "
                f"them, pass {spelled('masks', masks)}. To leave them out, convert only "
                f"the folder {name!r}. {_KEEP_CLASSES}"
            )


def require_no_masks_beside(images: Sequence[str], source: object) -> None:
    """Refuse a file such as `1_mask.png` beside `1.png`."""
    stems = {path.removesuffix(".gz").rpartition(".")[0] for path in images}
    for path in images:
        found = re.search(r"[_.-]([a-zA-Z]+)\.\w+(\.gz)?$", path)
        if found and path[: found.start()] in stems and layouts.is_for_masks(found[1]):
            masks = {"mask": "{folder}/{stem}" + found[0]}
            raise InputError(
                f"{source}: {path!r} may be a mask. To pair each with its image, pass "
                f"{spelled('masks', masks)}. If it is one more image, say what the folders are with "
                f"{spelled('layout')}."
            )


def require_no_table(
    classes: Sequence[str], images: Sequence[str], others: Sequence[str], source: object, column: str
) -> None:
    """Refuse images beside a table, which is likelier to hold their labels than their folders are."""
    suffixes = _TABLES if len(classes) > 1 else _TABLES + _METADATA
    tables = [path for path in others if path.lower().endswith(suffixes) and path.count("/") <= 2]
    if 0 < len(tables) < max(len(images), 3):  # A file for each image is no table of them.
        template = posixpath.join(posixpath.dirname(images[0]), "{COLUMN}")
        raise InputError(
            f"{source}: the {column}s' labels may be in {listing(tables, most=3)}. To use a table, convert it with "
            f"{spelled(f'{column}s', {column: template})}, where COLUMN names the file of each row. "
            f"To go by the folders, pass layout='class', 'split/class', 'split' or 'flat' ({flag('layout')})."
        )


def require_real_classes(classes: Sequence[str], archives: Collection[str], source: object) -> None:
    """Refuse folders whose names say that they are splits, shards, or just where the images are."""
    shards = [name for name in classes if name in archives]
    odd = (
        _like_splits(classes)
        or _like_containers(classes)
        or _like_masks(classes)
        or (shards if layouts.are_numbered(shards) else [])
    )
    if odd:
        raise InputError(
            f"{source}: {listing(odd, most=3)} would be a class, though its name suggests that it is none. For images "
            f"without classes, pass layout='split' or layout='flat' ({flag('layout')}). If a "
            "folder holds masks, say where "
            f"each image's is in {spelled('masks')}, or convert only the folder of the images. {_KEEP_CLASSES}"
        )


def _like_splits(classes: Sequence[str]) -> list[str]:
    """Return the names of held-out parts, and of `carsTest` beside `carsTrain`. A train may be a class."""
    held_out = [name for name in classes if split_in(name) not in (None, "train")]
    trained = {layouts.without_split(name) for name in classes if split_in(name) == "train"}
    return [name for name in held_out if layouts.split_of(name) or layouts.without_split(name) in trained]


def _like_containers(classes: Sequence[str]) -> list[str]:
    """Return names such as `images`, unless all have the word and others tell them apart, as in `cat_images`."""
    named = [name for name in classes if {"image", "images", "img", "imgs"} & set(words_of(name))]
    letters = {re.sub(r"\d+", "", name) for name in named}
    are_all_alike = len(letters) == len(classes) > 1 and not any(map(layouts.is_container, classes))
    return [] if are_all_alike else named


def _like_masks(classes: Sequence[str]) -> list[str]:
    """Return `masks` beside a few other folders, unless it is one side of a pair such as `no_masks`."""
    named = [name for name in classes if layouts.is_for_masks(name)]
    is_alone = len(named) == 1 < len(classes) <= _MOST_PAIRED_FOLDERS
    return [name for name in named if is_alone and name.lower().endswith("s")]


def _common_ending(images: Sequence[ListedFile], files: Sequence[ListedFile]) -> str | None:
    """Return what follows an image's stem in the name of each of `files`, if one ending fits most of them."""
    stems = {stem_of(image.path) for image in images}
    names = [posixpath.basename(file.path) for file in files]
    for mark in reversed(list(re.finditer(r"[._-]", names[len(names) // 2]))):
        ending = mark.string[mark.start() :]
        fitting = sum(name.endswith(ending) and name.removesuffix(ending) in stems for name in names)
        if 2 * fitting > len(names):
            return ending
    return None


def _is_for_answers(name: str) -> bool:
    return layouts.is_for_masks(name) or not _ANSWERS.isdisjoint(words_of(name))


def _are_grey(files: Sequence[ListedFile]) -> bool:
    return all(stored_mode(file.blob) in ONE_CHANNEL_MODES for file in files[:_SAMPLED_FILES])
