"""The options of sources whose rows come from files."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from lumen_store.converters.options import Flag, Options, SplitOptions, Typed

_Paths = Mapping[str, str] | None


@dataclass(frozen=True, kw_only=True)
class FileOptions(Options):
    """Which further files each row has, and what is done to each image."""

    masks: Annotated[
        _Paths, Flag(Typed.PAIRS, "Read masks, as mask=masks/{stem}.png. Repeatable.", "NAME=PATH")
    ] = None
    files: Annotated[_Paths, Flag(Typed.PAIRS, "The same for any files, as bytes.", "NAME=PATH")] = None
    image_mode: Annotated[
        str | None,
        Flag(Typed.TEXT, "Images: L, LA, RGB, RGBA, I;16, I, F, or P for palette numbers.", "MODE"),
    ] = None
    size: Annotated[
        int | tuple[int, int] | None,
        Flag(Typed.SIZE, "Images: resize; one number for a square.", "HEIGHTxWIDTH"),
    ] = None
    encoded: Annotated[bool | None, Flag(Typed.SWITCH, "Images: keep each file's bytes.")] = None
    shorter_side: Annotated[int | None, Flag(Typed.NUMBER, "With --encoded: shrink larger images.", "N")] = (
        None
    )
    quality: Annotated[
        int | None, Flag(Typed.NUMBER, "With --shorter-side: JPEG quality. Default: 90.", "N")
    ] = None
    arrays: Annotated[
        _Paths, Flag(Typed.PAIRS, "Read .npy, NIfTI, TIFF or sound, as scan={id}.nii.gz.", "NAME=PATH")
    ] = None
    sample_rate: Annotated[int | None, Flag(Typed.NUMBER, "Sound: resample, to one channel.", "HZ")] = None


@dataclass(frozen=True, kw_only=True)
class FolderOptions(FileOptions):
    """Those of a folder or an archive of images."""

    layout: Annotated[
        str | None, Flag(Typed.TEXT, "Images: what the folders are: class, split/class, split or flat.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class NamedFileOptions(FileOptions):
    """Those of rows that name their images. Every table takes them, beside its own."""

    images: Annotated[
        _Paths, Flag(Typed.PAIRS, "Tables: read images, as image=train/{id}.jpg. Repeatable.", "NAME=PATH")
    ] = None


@dataclass(frozen=True, kw_only=True)
class CocoOptions(NamedFileOptions, SplitOptions):
    """Those of COCO files."""


@dataclass(frozen=True, kw_only=True)
class ShardOptions(NamedFileOptions, FolderOptions, SplitOptions):
    """Those of WebDataset shards."""
