"""`export`."""

from typing import Annotated

import typer

import lumen_store as ls
from lumen_store.cli.options import Columns, DecodeCf, Sidecar, StorageOptions, Store, Tag, names, reading
from lumen_store.cli.output import plain, say


def export(
    store: Store,
    file: Annotated[str, typer.Argument(metavar="FILE", help="A .parquet, .csv or .npz file to write.")],
    columns: Columns = None,
    split: Annotated[
        list[str] | None, typer.Option(metavar="PART", help="Write only these parts of the split.")
    ] = None,
    split_name: Annotated[
        str, typer.Option(metavar="COLUMN", help="The split that --split is of.")
    ] = "split",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace FILE if it exists.")] = False,
    escape_formulas: Annotated[
        bool | None,
        typer.Option(
            "--escape-formulas/--no-escape-formulas",
            help="CSV: put ' before text that a spreadsheet would run.",
        ),
    ] = None,
    sidecar: Sidecar = None,
    storage_options: StorageOptions = None,
    tag: Tag = None,
    decode_cf: DecodeCf = None,
) -> None:
    """Write the rows as Parquet, CSV or .npz, with class names."""
    with ls.open(store, tag=tag, decode_cf=decode_cf, **reading(columns, sidecar, storage_options)) as reader:
        parts = names(split)
        rows = reader.split(parts, name=split_name) if parts else reader
        ls.export(rows, file, overwrite=overwrite, escape_formulas=escape_formulas, progress=True)
        say(f"{plain(file)}: {len(rows):,} rows")
