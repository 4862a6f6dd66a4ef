"""`split`, `kfold` and `unlink`."""

from typing import Annotated, Any, Literal, TypeVar, cast

import typer

import lumen_store as ls
from lumen_store.cli.options import Columns, Sidecar, StorageOptions, Store, names, reading, settings
from lumen_store.cli.output import plain, say

T = TypeVar("T")

Stratify = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Balance this column's values. Repeatable.")
]
OrderBy = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="Make each part a stretch of these times.")
]
Gap = Annotated[
    str | None, typer.Option(metavar="24h", help="With --order-by: leave out this much before each boundary.")
]
Group = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Keep rows with one value together. Repeatable.")
]
NoGroup = Annotated[bool, typer.Option("--no-group", help="Ignore the groups of earlier marks.")]
NoOrder = Annotated[bool, typer.Option("--no-order", help="Ignore the order of earlier marks.")]
Within = Annotated[
    list[str] | None, typer.Option(metavar="PART", help="Divide only these parts of the split.")
]
Seed = Annotated[int, typer.Option(help="The same seed gives the same marks.")]
Name = Annotated[str, typer.Option(help="The column that holds the marks.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the marks of that name.")]
Extend = Annotated[bool, typer.Option("--extend", help="Mark appended rows, and move no old one.")]


def _link(column: T, is_off: bool, flags: str) -> T | Literal[False]:
    if column and is_off:
        raise typer.BadParameter(f"{flags} exclude each other.")
    return False if is_off else column


def _parts(within: list[str] | None) -> Any:
    """`mark_split` refuses several."""
    parts = names(within)
    return parts[0] if parts and len(parts) == 1 else parts


def split(
    store: Store,
    fractions: Annotated[
        list[str] | None,
        typer.Argument(metavar="PART=FRACTION", help="Such as: train=0.8 valid=0.1 test=0.1"),
    ] = None,
    stratify: Stratify = None,
    group: Group = None,
    order_by: OrderBy = None,
    gap: Gap = None,
    no_group: NoGroup = False,
    no_order: NoOrder = False,
    within: Within = None,
    seed: Seed = 0,
    name: Name = "split",
    overwrite: Overwrite = False,
    extend: Extend = False,
    drop_folds: Annotated[
        bool, typer.Option("--drop-folds", help="Remove folds that it would spoil.")
    ] = False,
    columns: Columns = None,
    sidecar: Sidecar = None,
    storage_options: StorageOptions = None,
) -> None:
    """Mark rows as train, valid, test or any other parts, in place."""
    given = settings(fractions, "PART=FRACTION") or {}
    try:
        shares = {part: float(value) for part, value in given.items()}
    except ValueError as error:
        raise typer.BadParameter(f"each fraction must be a number such as 0.8 ({error}).") from error
    report = ls.mark_split(
        store,
        shares or None,
        stratify=stratify,
        group=_link(group, no_group, "--group and --no-group"),
        order_by=_link(order_by, no_order, "--order-by and --no-order"),
        gap=gap,
        within=_parts(within),
        seed=seed,
        name=name,
        overwrite=overwrite,
        extend=extend,
        drop_folds=drop_folds,
        progress=True,
        **reading(columns, sidecar, storage_options),
    )
    say(report)


def kfold(
    store: Store,
    k: Annotated[int | None, typer.Option("-k", "--k", help="The number of folds, by default 5.")] = None,
    stratify: Stratify = None,
    group: Group = None,
    order_by: OrderBy = None,
    gap: Gap = None,
    no_group: NoGroup = False,
    no_order: NoOrder = False,
    within: Within = None,
    method: Annotated[
        str | None, typer.Option(help="random rows (the default), whole runs of rows, or ordered stretches.")
    ] = None,
    seed: Seed = 0,
    name: Name = "fold",
    overwrite: Overwrite = False,
    extend: Extend = False,
    split: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The split, or outer folds, to stay within.")
    ] = None,
    columns: Columns = None,
    sidecar: Sidecar = None,
    storage_options: StorageOptions = None,
) -> None:
    """Mark k folds for cross-validation, in place. Test rows are left out."""
    report = ls.mark_folds(
        store,
        k,
        stratify=stratify,
        group=_link(group, no_group, "--group and --no-group"),
        order_by=_link(order_by, no_order, "--order-by and --no-order"),
        gap=gap,
        within=_parts(within),
        method=cast(Any, method),  # `mark_folds` checks it.
        seed=seed,
        name=name,
        overwrite=overwrite,
        extend=extend,
        split=split,
        progress=True,
        **reading(columns, sidecar, storage_options),
    )
    say(report)


def unlink(
    store: Store,
    column: Annotated[str, typer.Argument(metavar="COLUMN")],
    columns: Columns = None,
    sidecar: Sidecar = None,
    storage_options: StorageOptions = None,
) -> None:
    """Forget that a column links rows, as a group or an order. The marks stay."""
    ls.unlink(store, column, **reading(columns, sidecar, storage_options))
    say(plain(f"{column!r} links no rows now."))
