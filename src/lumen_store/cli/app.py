"""The commands, and what becomes of their errors and warnings."""

import io
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

import lumen_store as ls
from lumen_store.cli import checks, convert, demo, marks, preview, show
from lumen_store.cli.output import complain

app = typer.Typer(
    no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
)
for command in (
    convert.convert,
    show.info,
    show.head,
    preview.preview,
    marks.split,
    marks.kfold,
    checks.verify,
    checks.audit,
    demo.demo,
):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"lumen-store {ls.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Convert datasets to Zarr or HDF5, mark splits and folds in place, and look inside."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command, and exit with its status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("default", ls.LumenStoreWarning)
        warnings.showwarning = lambda message, *_, **__: complain("Warning", " ".join(str(message).split()))
        try:
            app(arguments, prog_name="lumen-store")
        except (ls.LumenStoreError, OSError) as error:
            complain("Error", str(error))
            sys.exit(1)
