"""The commands, and what becomes of their errors and warnings."""

import io
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import lumen_store as ls
from lumen_store.cli import changes, checks, convert, demo, export, marks, preview, show
from lumen_store.cli.output import complain


class _Command(TyperCommand):
    """Refuses an option that takes one value and is given twice, since all but the last would be lost."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = Counter(self.make_parser(ctx).parse_args(list(args))[2])
        for option, count in given.items():
            if count > 1 and not getattr(option, "multiple", False):
                raise typer.BadParameter(f"{option.opts[-1]} is given {count} times, but takes one value.")
        return super().parse_args(ctx, args)


app = typer.Typer(
    no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
)
for command in (
    convert.convert,
    show.info,
    show.head,
    export.export,
    preview.preview,
    marks.split,
    marks.kfold,
    marks.unlink,
    changes.update,
    changes.delete_rows,
    changes.rename_column,
    changes.drop_column,
    changes.tag,
    changes.drop_tag,
    changes.compact,
    checks.verify,
    checks.copies,
    checks.audit,
    demo.demo,
):
    app.command(cls=_Command)(command)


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
            complain("Error", "\n".join([str(error), *getattr(error, "__notes__", ())]))
            sys.exit(1)
