"""The split and the class that an image's folders give it."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import NamedTuple

from lumen_store.converters.inputs.files import printable
from lumen_store.converters.options import flag, spelled
from lumen_store.core.errors import InputError
from lumen_store.core.schema import listing
from lumen_store.format.split_names import split_in, split_name, words_of

LAYOUTS = ("class", "split/class", "class/split", "split", "flat")

Folder = tuple[str, ...]

_FOR_ANY_IMAGES = re.compile(r"images?|imgs?|photos|pictures|jpe?g|png|data|set|part|shard|batch|fold")
_FOR_MASKS = re.compile(r"masks?|labels?|annotations?|seg|segmentations?")


class FolderPlace(NamedTuple):
    """A folder's split and class, and those two as they are spelled on the disk."""

    split: str | None = None
    label: str | None = None
    split_folder: str | None = None
    label_folder: str | None = None


def check_layout(layout: str | None) -> None:
    """Refuse a wrong value of the option."""
    if layout is not None and layout not in LAYOUTS:
        raise InputError(f"layout={layout!r} must be one of {listing(LAYOUTS)}.")


def is_container(name: str) -> bool:
    """Say whether a folder's name only says that there are images in it, as `train_images` and `part2` do."""
    words = _other_words(name)
    return bool(words) and all(map(_FOR_ANY_IMAGES.fullmatch, words))


def is_for_masks(name: str) -> bool:
    """Say whether a name has a word for masks, as `train_masks` and `labelMap` do."""
    return any(map(_FOR_MASKS.fullmatch, words_of(name)))


def split_of(name: str) -> str | None:
    """Return the part that a name stands for, as `train2017` and `test_set` do, and `test_tube` does not."""
    return split_in(name) if is_container(name) or not _other_words(name) else None


def are_numbered(archives: Sequence[str]) -> bool:
    """Say whether names are those of shards, as `00000` and `cc-0001` are, and ImageNet's `n01440764` is not."""
    return (
        len(archives) > 1
        and len({re.sub(r"\d+", "0", name) for name in archives}) == 1
        and all(re.search(r"(?:^|[\W_])\d+$|\D00\d+$", name) or is_container(name) for name in archives)
    )


def without_split(name: str) -> tuple[str, ...]:
    """Return the words that `cars_train` and `cars_test` have in common."""
    return tuple(word for word in words_of(name) if not split_name(word))


def places_of(
    folders: Sequence[Folder], layout: str | None, source: object, *, in_archive: bool
) -> tuple[dict[Folder, FolderPlace], bool]:
    """Return the place of each folder that has one, and whether any lies below the folder of its class."""
    depth = _enclosing_depth(folders, layout, in_archive=in_archive)
    below = {folder: folder[depth:] for folder in folders if len(folder) > depth}
    if not below or layout == "flat":
        return dict.fromkeys(folders, FolderPlace()), False
    roles = (layout or _guess_layout(below.values(), source)).split("/")
    if roles[0] == "split":
        doubled = _doubled(below.values())
        below = {
            one: names[1:] if names[1:] and names[0] in doubled else names for one, names in below.items()
        }
    spelled = {folder: dict(zip(roles, names, strict=False)) for folder, names in below.items()}
    has_usual_splits = _are_splits({own["split"] for own in spelled.values() if "split" in own})
    places = {}
    for folder, own in spelled.items():
        split, label = own.get("split"), own.get("class")
        if split is None and "split" in roles:
            raise InputError(
                f"{source}: the images in {'/'.join(folder)!r} are in no split's folder. Move them to one."
            )
        part = split and ((split_in(split) if has_usual_splits else split_name(split)) or _tidy(split))
        places[folder] = FolderPlace(part, label and _tidy(label), split, label)
    return places, "class" in roles and max(map(len, below.values())) > len(roles)


def classes_of(places: Collection[FolderPlace], source: object) -> list[str]:
    """Return the classes in order."""
    splits: dict[str, set[str | None]] = {}
    for place in places:
        if place.label is not None:
            splits.setdefault(place.label, set()).add(place.split)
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


def _other_words(name: str) -> list[str]:
    return [word for word in without_split(name) if not word.isdigit()]


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", printable(name)).strip()


def _are_splits(names: Collection[str]) -> bool:
    """Say whether sibling folders are splits: each names one, and nothing else sets them apart."""
    parts = set(map(split_in, names))
    if None in parts or len(parts) < min(len(names), 2):
        return False
    return all(map(split_of, names)) or len(set(map(without_split, names))) == 1


def _doubled(folders: Collection[Folder]) -> set[str]:
    """Return the splits that hold only a folder of their own name, which is no class of another split."""
    pairs = {folder[:2] for folder in folders if len(folder) > 1}
    return {top for top, _ in pairs} - {name for pair in pairs if pair[0] != pair[1] for name in pair}


def _enclosing_depth(folders: Sequence[Folder], layout: str | None, *, in_archive: bool) -> int:
    """An archive unpacks into a folder of its own name, which is neither a class nor a split."""
    depth = 0
    while True:
        tops = {one[depth] for one in folders if len(one) > depth}
        if len(tops) != 1 or split_name(*tops):
            break
        deeper = {name for folder in folders for name in folder[depth + 1 :]}
        is_last = not deeper
        # A name such as `train_data` only encloses, unless nothing else can be the split.
        needs_split = "split" in (layout or "") and not any(map(split_in, deeper))
        if split_of(*tops) and (is_last or needs_split):
            break
        if in_archive and not depth and all(folders):
            depth += 1
            continue
        if (layout and layout != "split") or is_last:
            break
        depth += 1
    return depth


def _guess_layout(folders: Collection[Folder], source: object) -> str:
    tops = sorted({folder[0] for folder in folders})
    if _are_splits(tops) and (len(tops) > 1 or split_of(tops[0])):
        return "split/class"
    inner = {folder[:2] for folder in folders if len(folder) > 1}
    is_shared = len({name for _, name in inner}) < len(inner)
    if is_shared or any(split_in(top) or split_of(name) for top, name in inner):
        raise InputError(
            f"{source}: the folders {listing(tops)} hold further folders, so they may be splits or classes. Say "
            f"which with layout='split/class', 'class/split' or 'class' ({flag('layout')}); layout='flat' makes "
            "them neither. "
            f"If one holds the masks of another, say where each image's mask is in {spelled('masks')}."
        )
    return "class"
