"""Formats whose log says which of their Parquet files and rows are current. The others stay in the folder."""

from collections.abc import Iterable
from pathlib import Path

from lumen_store.core.errors import FormatError

# By name: a pattern that shows the log, and the call of the format's own library that follows it.
_LOGS = {
    "Delta": ("_delta_log/*", "deltalake.DeltaTable({folder!r}).scan()"),
    "Iceberg": (
        "metadata/*.metadata.json",
        "pyiceberg.table.StaticTable.from_metadata(its_current_metadata_file).scan().to_arrow_batch_reader()",
    ),
    "Hudi": (
        ".hoodie/hoodie.properties",
        "pyarrow.Table.from_batches(hudi.HudiTableBuilder.from_base_uri({folder!r}).build().read_snapshot())",
    ),
}


def require_no_log(paths: Iterable[Path]) -> None:
    """Refuse files that lie in the folder of such a table, at any depth."""
    for folder in sorted({folder for path in paths for folder in path.resolve().parents}):
        for name, (pattern, call) in _LOGS.items():
            if any(folder.glob(pattern)):
                raise FormatError(
                    f"{folder} is a table in the {name} format, whose files also hold deleted and replaced rows. "
                    f"Give `convert` its current rows, in Python: `{call.format(folder=str(folder))}`."
                )
