"""The flags of `convert` that belong to a kind of source, made from the records of their options."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any

import typer

from lumen_store.cli.options import lists, names, pairs, settings
from lumen_store.converters.options import Typed, flag
from lumen_store.converters.run.kinds import ALL_KINDS

_FLAGS = {name: one for kind in ALL_KINDS.values() for name, one in kind.flags.items()}
_SINGLE_TYPES = {Typed.TEXT: str, Typed.SIZE: str, Typed.NUMBER: int, Typed.SWITCH: bool}


def _size(text: str, what: str) -> tuple[int, int]:
    sides = re.fullmatch(r"([0-9]{1,9})(?:[x,]([0-9]{1,9}))?", text.lower())
    if not sides:
        raise typer.BadParameter(f"{text!r} must be like 224 or 480x640.", param_hint=what)
    return int(sides[1]), int(sides[2] or sides[1])


_PARSERS: Mapping[Typed, Callable[..., object]] = {
    Typed.SIZE: _size,
    Typed.NAMES: lambda values, _: names(values),
    Typed.WORDS: settings,
    Typed.PAIRS: pairs,
    Typed.LISTS: lists,
    Typed.LISTS_OR_NONE: lists,
}


def with_source_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer a parameter for each option of any kind, in the place of a command's `**` parameter."""
    *own, _ = inspect.signature(command).parameters.values()
    parameters = [*own, *_parameters()]
    vars(command)["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {one.name: one.annotation for one in parameters}
    return command


def _parameters() -> Iterator[inspect.Parameter]:
    for name, one in _FLAGS.items():
        spelling = f"{flag(name)}/{flag(f'no_{name}')}" if one.typed is Typed.SWITCH else flag(name)
        option = typer.Option(spelling, metavar=one.metavar, help=one.help)
        yield _parameter(name, _SINGLE_TYPES.get(one.typed, list[str]), option)
        if one.typed is Typed.LISTS_OR_NONE:
            option = typer.Option(flag(f"no_{name}"), help=f"The files' names say nothing of {name}.")
            yield _parameter(f"no_{name}", bool, option)


def _parameter(name: str, kind: type, option: object) -> inspect.Parameter:
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def source_options(typed: Mapping[str, object]) -> dict[str, Any]:
    """Return the options whose flags were given, as `convert` takes them."""
    given: dict[str, object] = {}
    for name, one in _FLAGS.items():
        value = typed[name]
        if value is not None and one.typed in _PARSERS:
            value = _PARSERS[one.typed](value, flag(name))
        if typed.get(f"no_{name}"):
            if value is not None:
                raise typer.BadParameter(f"give {flag(name)} or {flag(f'no_{name}')}, not both.")
            value = False
        if value is not None:
            given[name] = value
    return given
