"""Whether two tables from AnnData mean the same by each place in a row. Their widths alone don't tell."""

from collections.abc import Mapping
from typing import Any

from lumen_store.schema import Column


def variables_problem(
    attrs: Mapping[str, Any], other: Mapping[str, Any], columns: Mapping[str, Column]
) -> str | None:
    """Return the end of a sentence about two tables, if the variables of some of `columns` differ between them."""
    matrices = [name for name, column in columns.items() if column.shape and not name.startswith("obsm/")]
    for names in sorted({"raw_var_names" if name == "raw/X" else "var_names" for name in matrices}):
        if any(
            key in attrs and key in other and attrs[key] != other[key] for key in (names, f"{names}_digest")
        ):
            return (
                f"have different {names}, so one place in their rows means different things. Give the files the "
                "same variables in the same order."
            )
    return None
