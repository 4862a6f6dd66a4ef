"""What folders' names say of their role, and the warning for a layout whose classes would mean nothing."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence

from lumen_store.converters.splits import split_name
from lumen_store.schema import listing

_IMAGE_WORDS = (
    r"images?|imgs?|jpe?g|jpgs|png|photos|pictures|data|inputs?|raw|originals?|rgb|jpegimages|leftimg8bit"
)
_MASK_WORDS = (
    r"masks?|labels?|lbls?|labelmaps?|ann|annot|annotations?|gtfine|gtcoarse|segs?|segments?|segmaps?|semseg"
    r"|segmentations?|semantics?|trimaps?|panoptic|stuffthingmaps|segmentationclass(?:aug|raw)?|segmentationobject"
    r"|(?:train|val|test)annot"
)
# These also name the second photo of a pair, as in `target_image` and `gt.jpg`.
_ANSWER_WORDS = r"gt|groundtruths?|truth|targets?|manual|instances?|labell?ed"
_PHOTO_WORDS = r"images?|imgs?|jpe?g|photos?|pictures?|data"
_FILLER_WORDS = r"\d+|set|dir|folder|split|all|align|celeba|part|shard|batch|chunk|fold|archive|ilsvrc|hq|v"
_MASK_ENDING = re.compile(r"[_.-](?:mask|seg|segmentation|gt|label)\.\w+$", re.IGNORECASE)
_TABLES = (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx", ".json", ".mat")


_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_KNOWN_WORD = re.compile(f"{_IMAGE_WORDS}|{_MASK_WORDS}|{_FILLER_WORDS}", re.IGNORECASE)


def _words(name: str) -> list[str]:
    return [
        word.casefold()
        for run in re.findall(r"(?i)leftimg8bit|[^\W\d_]+|\d+", name)
        for word in ([run] if _KNOWN_WORD.fullmatch(run) else _CAMEL_HUMP.split(run))
    ]


def _has(name: str, words: str) -> bool:
    return any(re.fullmatch(words, word) for word in _words(name))


def is_container(name: str) -> bool:
    """Say whether a folder's name only says that there are images in it, as `train_images` and `part2` do."""
    words = _words(name)
    return any(not word.isdigit() and not split_name(word) for word in words) and all(
        split_name(word) or re.fullmatch(f"{_IMAGE_WORDS}|{_FILLER_WORDS}", word) for word in words
    )


def is_for_masks(name: str) -> bool:
    """Say whether a name suggests masks, as `train_masks` and `SegmentationClass` do."""
    return _has(name, _MASK_WORDS) or (_has(name, _ANSWER_WORDS) and not _has(name, _PHOTO_WORDS))


def are_numbered(archives: Sequence[str]) -> bool:
    """Say whether names are those of shards, as `00000` and `cc-0001` are, and ImageNet's `n01440764` is not."""
    return (
        len(archives) > 1
        and len({re.sub(r"\d+", "0", name) for name in archives}) == 1
        and all(re.search(r"(?:^|[\W_])\d+$|\D00\d+$", name) or is_container(name) for name in archives)
    )


def split_of(name: str) -> str | None:
    """Return the part that a folder's name stands for, as `train2017` and `test_set` do."""
    words = _words(name)
    parts = [part for word in words if (part := split_name(word))]
    others = [word for word in words if not split_name(word)]
    fillers = all(re.fullmatch(f"{_IMAGE_WORDS}|{_FILLER_WORDS}|seg", word) for word in others)
    return parts[0] if len(parts) == 1 and fillers else None


def masks_among(folders: Iterable[str]) -> str | None:
    """Return the warning for sibling folders of which some seem to hold the others' masks."""
    names = list(folders)
    masks = [name for name in names if is_for_masks(name) and not split_of(name)]
    # "mask" beside "no mask" is a real pair of classes.
    others = [name for name in names if name not in masks]
    if masks and any(split_name(name) or _has(name, _IMAGE_WORDS) for name in others):
        return (
            f"The folder {masks[0]!r} seems to hold masks for {listing(others)}, and not a class. To pair them, pass "
            f'masks={{"mask": "{masks[0]}/{{stem}}.png"}} (--masks), with the path of an image\'s mask.'
        )
    return None


def _parts_of_one_set(classes: Sequence[str]) -> list[str]:
    """Return names that have different splits and a word in common, as `cars_train` and `cars_test` do."""
    first_with: dict[str, tuple[str, str]] = {}
    for name in classes:
        words = _words(name)
        if part := next(filter(None, map(split_name, words)), None):
            for word in (word for word in words if not split_name(word)):
                other, other_part = first_with.setdefault(word, (name, part))
                if other_part != part:
                    return [other, name]
    return []


def doubt(
    classes: Sequence[str], images: Sequence[str], other_files: Sequence[str], archives: Collection[str]
) -> str | None:
    """Return the warning, if one is due, for the classes that folders would give.

    `images` and `other_files` are paths, and `archives` are the names of the folders that stand for archives.
    """
    if message := masks_among(classes):
        return message
    stems = {path.rpartition(".")[0] for path in images}
    for found in filter(None, map(_MASK_ENDING.search, images)):
        if (path := found.string)[: found.start()] in stems:
            return (
                f"{path!r} seems to be a mask, and was read as one more image. To pair them, pass "
                f'masks={{"mask": "{{folder}}/{{stem}}{found[0]}"}} (--masks).'
            )
    # Among other classes, words such as "raw" and "original" may well name one.
    containers = [name for name in classes if is_container(name)]
    if len(containers) < len(classes):
        containers = [name for name in classes if re.search(r"im(age|g)s", name.casefold())]
    tables = [path for path in other_files if path.lower().endswith(_TABLES) and path.count("/") <= 2]
    if tables and (len(classes) < 2 or containers) and len(tables) < max(len(images), 3):
        folder = images[0].rpartition("/")[0]
        return (
            f"The images' labels may be in {listing(tables, most=3)}, which was not read. To use a table, convert "
            f'it with images={{"image": "{folder}{"/" * bool(folder)}{{COLUMN}}"}} (--images), where COLUMN names '
            "each row's file. For the images alone, pass layout='flat' or layout='split' (--layout)."
        )
    shards = [name for name in classes if name in archives]
    splits = [name for name in classes if split_of(name)][1:] or _parts_of_one_set(classes)
    if odd := containers or splits or (shards if are_numbered(shards) else []):
        what = "archive" if odd[0] in archives else "folder"
        return (
            f"The {what} {odd[0]!r} became a class, though its name suggests that it is none. For images without "
            "classes, pass layout='flat' or layout='split' (--layout). If a table has the labels, convert that with "
            "images= (--images). To keep these classes, pass layout='class' or layout='split/class'."
        )
    return None
