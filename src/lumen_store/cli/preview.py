"""`preview`: choose the samples and counts for a sheet."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

import lumen_store as ls
from lumen_store.cli.options import (
    Columns,
    DecodeCf,
    Sidecar,
    StorageOptions,
    Store,
    Tag,
    class_column,
    reading,
)
from lumen_store.cli.output import plain, say
from lumen_store.core.roles import recorded
from lumen_store.core.schema import Batch
from lumen_store.output.display import boxes_in, is_sound

if TYPE_CHECKING:
    from PIL.Image import Image

    from lumen_store.cli.sheet import Bar

_MOST_CLASSES = 120
_MOST_BARS = 60


def preview(
    store: Store,
    out: Annotated[Path, typer.Argument(metavar="OUT.png", help="The picture to write.")],
    image: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column of images, scans or sound.")
    ] = None,
    mask: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column of masks to draw over them.")
    ] = None,
    label: Annotated[str | None, typer.Option(metavar="COLUMN", help="The column of classes.")] = None,
    samples: Annotated[int, typer.Option(min=1, max=32, metavar="N", help="Images of each class.")] = 8,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace OUT.png.")] = False,
    columns: Columns = None,
    sidecar: Sidecar = None,
    storage_options: StorageOptions = None,
    tag: Tag = None,
    decode_cf: DecodeCf = None,
) -> None:
    """Draw sample images and the class balance into a PNG."""
    from lumen_store.cli import sheet

    if out.suffix.lower() != ".png":
        raise ls.InputError(f"{out} must end in .png.")
    if out.exists() and not overwrite:
        raise ls.ExistsError(f"{out} exists. Pass --overwrite to replace it.")
    with ls.open(store, tag=tag, decode_cf=decode_cf, **reading(columns, sidecar, storage_options)) as reader:
        found = reader.describe()
        label = class_column(found, label)
        image, mask = _picture_columns(reader, found["provenance"], image, mask)
        if label is None and image is None:
            raise ls.InputError(f"{store} has neither images nor classes to draw. Try `lumen-store head`.")
        counts = found["class_counts"][label] if label else {"all": len(reader)}
        strips = []
        for name, count in list(counts.items())[:_MOST_CLASSES]:
            tiles = []
            if image and count:
                tiles = _tiles(reader.where(label, name) if label else reader, image, mask, samples)
            strips.append(sheet.Strip(plain(name), count, tiles))
    bars = _bars(found, label, counts)
    title = f"{plain(Path(store).name)}: {found['rows']:,} rows"
    if label:
        title += f", {len(counts):,} classes"
    if len(counts) > len(strips):
        title += f" (the first {len(strips)})"
    if len(bars) > _MOST_BARS:
        title += f", the first {_MOST_BARS - 1} of {len(bars) - 1:,} parts"
    sheet.draw(title, strips, bars[:_MOST_BARS]).save(out, "PNG")
    say(f"Wrote {out}.")


def _bars(description: dict[str, Any], label: str | None, counts: dict[str, int]) -> list["Bar"]:
    """Return the rows of each class: in all, and in each part of each mark."""
    from lumen_store.cli.sheet import Bar

    bars = [Bar("all rows", description["rows"], list(counts.values()))]
    for name, mark in description["marks"].items():
        for key, part in mark["parts"].items():
            shares = (
                [part["classes"].get(label, {}).get(one, 0) for one in counts] if label else [part["rows"]]
            )
            bars.append(Bar(plain(f"{name} {key}"), part["rows"], shares))
    return bars


def _tiles(rows: ls.Dataset[Batch], image: str, mask: str | None, count: int) -> list["Image"]:
    """Return thumbnails of evenly spaced rows."""
    from lumen_store.output.thumbnails import tile, wave

    boxes, column = boxes_in(rows.columns), rows.columns[image]
    view = rows.select(columns=[image, mask or image, boxes or image])
    chosen = (view[row] for row in np.linspace(0, len(view) - 1, min(count, len(view))).astype(int).tolist())
    if is_sound(column, rows.attrs):
        return [wave(row[image]) for row in chosen]
    return [
        tile(row[image], column.channel_axis, row.get(mask or ""), row.get(boxes or "")) for row in chosen
    ]


def _picture_columns(
    reader: ls.Reader, provenance: Mapping[str, object], image: str | None, mask: str | None
) -> tuple[str | None, str | None]:
    """Return the columns of images and of masks: those that were asked for, or else the likeliest."""
    from lumen_store.images.pixels import is_image

    def drawable(name: str, column: ls.Column) -> bool:
        if column.dtype is bytes:
            return name in (image or "image", mask) or (
                len(reader) > 0 and is_image(io.BytesIO(reader[name][0]))
            )
        if name in recorded(provenance, "boxes") or name.endswith("_affine"):
            return False
        shaped = len(column.shape) > 1 or is_sound(column, reader.attrs)
        return shaped and np.dtype(column.dtype).kind in "biuf"

    found = [name for name, column in reader.columns.items() if drawable(name, column)]
    for flag, name in (("--image", image), ("--mask", mask)):
        if name is not None and name not in found:
            raise ls.InputError(f"{flag} {name!r} is not a column of images. Those are: {found}.")
    masks = [name for name in (mask, *recorded(provenance, "masks"), "mask") if name in found]
    image = image or next(
        (name for name in ("image", *found) if name in found and name not in masks), next(iter(found), None)
    )
    return image, next((name for name in masks if name != image), None)
