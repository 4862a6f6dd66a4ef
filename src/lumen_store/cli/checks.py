"""`verify`, `copies` and `audit`."""

from pathlib import Path
from typing import Annotated

import typer

import lumen_store as ls
from lumen_store.cli.options import Sidecar, StorageOptions, Store, Tag, pairs, reading
from lumen_store.cli.output import say, write_page


def verify(store: Store, storage_options: StorageOptions = None) -> None:
    """Check every chunk against its checksum. Exits with 1 on damage."""
    report = ls.verify(store, storage_options=pairs(storage_options, "--storage-options"), progress=True)
    say(report)
    raise typer.Exit(0 if report.ok else 1)


def copies(
    store: Store,
    column: Annotated[str, typer.Argument(metavar="COLUMN", help="Images, texts, vectors or other arrays.")],
    name: Annotated[str, typer.Option(help="The column that numbers the sets of copies.")] = "copies",
    similarity: Annotated[
        float | None, typer.Option(metavar="0.9", help="How alike copies are at least.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the column of that name.")] = False,
    sidecar: Sidecar = None,
    storage_options: StorageOptions = None,
) -> None:
    """Find exact and near copies, so that later marks keep them together."""
    options = reading(None, sidecar, storage_options)
    say(
        ls.find_copies(
            store, column, name=name, similarity=similarity, overwrite=overwrite, progress=True, **options
        )
    )


def audit(
    store: Store,
    columns: Annotated[list[str] | None, typer.Option(metavar="A,B", help="The columns to compare.")] = None,
    label: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Equal rows should agree in it.")
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Its groups should not straddle.")
    ] = None,
    accept: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Its suspect findings are ruled out. Repeatable."),
    ] = None,
    sidecar: Sidecar = None,
    storage_options: StorageOptions = None,
    tag: Tag = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the report as one page.")
    ] = None,
) -> None:
    """Look for leaks across splits and folds. Exits with 1 unless the verdict is clean."""
    report = ls.audit(
        store,
        label=label,
        group=group,
        accept=accept or (),
        progress=True,
        tag=tag,
        **reading(columns, sidecar, storage_options),
    )
    say(report)
    if html:
        write_page(html, store, [report._repr_html_()])
    raise typer.Exit(0 if report.ok else 1)
