"""`export`: picks the format, and lets the file appear only when it is complete."""

import importlib
import os
from functools import partial
from pathlib import Path

from lumen_store.core.errors import ExistsError, InputError
from lumen_store.core.progress import progress_bar
from lumen_store.dataset.base import Dataset, node_of
from lumen_store.output.typed import typed
from lumen_store.storage import disk
from lumen_store.views.copying import Verified, without_withheld_names

_SUFFIXES = (".parquet", ".csv", ".npz")


def export(
    dataset: Dataset[object],
    path: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    escape_formulas: bool | None = None,
    progress: bool = False,
) -> None:
    """Write a dataset as one file, in bounded memory and with classes by name.

    A column that the format can't hold is an error, which names a format that can. Checksums are
    verified, and a class that only other rows of the store have is not named, except in the label and the marks.

    Args:
        dataset: Any dataset or view.
        path: A local file that ends in .parquet, .csv or .npz. It appears only when it is complete.
        overwrite: Replace a file that exists.
        escape_formulas: For a CSV file with text that a spreadsheet would run, such as `=1+1`. `True` puts an
            apostrophe before it, and `False` writes it as it is. By default such text is refused.
        progress: Show a progress bar on a terminal.

    Examples:
        >>> from pathlib import Path
        >>> ls.export(ls.open("iris.zarr").head(1), "first.csv")
        >>> print(Path("first.csv").read_text(), end="")
        "features_0","features_1","features_2","features_3","label"
        5.1,3.5,1.4,0.2,"setosa"
    """
    if not isinstance(dataset, Dataset):
        raise InputError(f"export needs a Dataset, not a {type(dataset).__name__}. Make one with open.")
    target = Path(path).expanduser()
    if target.suffix.lower() not in _SUFFIXES or "://" in os.fspath(path):
        raise InputError(f"{path}: export writes a local file whose name ends in .parquet, .csv or .npz.")
    _require_free(target, overwrite)
    # Each format's module is named for its suffix, and loaded late since pyarrow is slow to import.
    write = importlib.import_module(target.suffix.lower(), "lumen_store.output").write
    if target.suffix.lower() == ".csv":
        write = partial(write, escape_formulas=escape_formulas)
    node = Verified(typed(node_of(dataset)))
    node.columns = without_withheld_names(node_of(dataset), node.columns)
    aside = target.with_name(f".{os.urandom(6).hex()}{target.suffix}.partial")
    disk.make_folder(target.parent)
    try:
        with open(aside, "xb") as file, progress_bar(progress, "Exporting", len(node)) as advance:
            write(node, file, advance)
        disk.sync(aside)
        _require_free(target, overwrite)
        disk.rename(aside, target)
        disk.sync(target.parent)
    finally:
        aside.unlink(missing_ok=True)


def _require_free(target: Path, overwrite: bool) -> None:
    if target.is_dir():
        raise ExistsError(f"{target} is a folder, which export never replaces. Choose another name.")
    if os.path.lexists(target) and not overwrite:
        raise ExistsError(f"{target} exists. Pass overwrite=True (--overwrite) to replace it.")
