"""The error for a column that a format can't hold."""

from lumen_store.core.errors import InputError


def refusal(suffix: str, name: str, what: str, other_suffix: str) -> InputError:
    """Return the error, given a format that does hold the column."""
    return InputError(
        f"Column {name!r} has {what}, which a {suffix} file can't hold. Export to {other_suffix}, or leave the "
        "column out with select(columns=...) (--columns)."
    )
