"""The form of a driver's options. The command's flags, and the flags in messages, come from here."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Annotated, Any, Self, get_args, get_type_hints

from lumen_store.format.split_names import Splits


class Typed(Enum):
    """How an option's value is typed on the command line."""

    TEXT = auto()
    NUMBER = auto()
    SWITCH = auto()  # --header or --no-header
    NAMES = auto()  # A,B
    WORDS = auto()  # A=int8,B=str
    PAIRS = auto()  # A=any text, with the flag repeated
    LISTS = auto()  # A=B,C, with the flag repeated
    LISTS_OR_NONE = auto()  # Or False, as --no-splits
    SIZE = auto()  # 224 or 480x640


@dataclass(frozen=True)
class Flag:
    """An option on the command line. `metavar` stands for its value in the help."""

    typed: Typed
    help: str
    metavar: str | None = None


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of a kind of input, as the user gave them. Its driver checks them.

    Each field of a subclass is `Annotated` with a `Flag`, and is `None` unless it is given. The command imports
    every such record, so its module must not import pyarrow, Pillow or an extra.
    """

    on_error: Annotated[
        str | None, Flag(Typed.TEXT, "Stop at a broken file or row, or leave it out.", "raise|skip")
    ] = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Return the record with these options, by name."""
        return cls(**given)

    def given(self) -> dict[str, object]:
        """Return the options that have a value."""
        return {name: value for name, value in vars(self).items() if value is not None}


def flags_of(record: type[Options]) -> Mapping[str, Flag]:
    """Return the options of a record, by name."""
    return {name: get_args(hint)[1] for name, hint in get_type_hints(record, include_extras=True).items()}


ColumnsOption = Annotated[
    Sequence[str] | None, Flag(Typed.NAMES, "Tables, .npz, stores: keep only these.", "A,B")
]
DecodeCfOption = Annotated[
    bool | None, Flag(Typed.SWITCH, "Apply all CF conventions, or none. Default: unpack packed values.")
]


@dataclass(frozen=True, kw_only=True)
class SplitOptions(Options):
    """Those of a source whose files may be named for splits."""

    splits: Annotated[
        Splits, Flag(Typed.LISTS_OR_NONE, "The files of a split; * for the rest. Repeatable.", "PART=A,B*")
    ] = None


def flag(name: str) -> str:
    """Return the flag of an option."""
    return "--" + name.replace("_", "-")


def spelled(name: str, value: object = None) -> str:
    """Return an option for a message, as Python and the command line take it: `header=False (--no-header)`."""
    if value is None:
        return f"{name}= ({flag(name)})"
    if isinstance(value, bool):
        return f"{name}={value} ({flag(name if value else f'no_{name}')})"
    items = (
        [f"{key}={_as_typed(item)}" for key, item in value.items()]
        if isinstance(value, dict)
        else [_as_typed(value)]
    )
    flags = " ".join(f"{flag(name)} {shlex.quote(item)}" for item in items)
    return f"{name}={json.dumps(value, ensure_ascii=False)} ({flags})"


def _as_typed(value: object) -> str:
    return ",".join(value) if isinstance(value, list) else str(value)


CHOOSE_COLUMNS = f"columns=[...] ({flag('columns')})"
