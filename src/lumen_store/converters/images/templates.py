"""Templates such as "train/{id}.jpg", which say where each row's file is."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from string import Formatter

from lumen_store.converters.images.options import FileOptions
from lumen_store.converters.inputs.archives import Absent, Blob, InCompressedTar, OnDisk, is_archive, members
from lumen_store.core.errors import InputError

ROLES = ("images", "arrays", "masks", "files")  # A mask is read after what it covers.


def roles_of(options: FileOptions) -> dict[str, tuple[str, str]]:
    """Return each column that one of the options in `ROLES` asks for, with that option's name and its value."""
    found: dict[str, tuple[str, str]] = {}
    for role in ROLES:
        given = options.given().get(role)
        if given is None:
            continue
        if not isinstance(given, Mapping) or not all(
            isinstance(path, str | os.PathLike) for path in given.values()
        ):
            example = f'{{"{role[:-1]}": "folder/{{id}}.png"}}'
            raise InputError(
                f"{role}={given!r:.80} must be a dict of new columns and their paths, such as {example}."
            )
        for name, path in given.items():
            if found.setdefault(name, (role, os.fspath(path)))[0] != role:
                raise InputError(f"Column {name!r} is named by both {found[name][0]}= and {role}=.")
    return found


class Template:
    """A path with fields in braces. A field is a name, which may have dots or spaces, and perhaps a format."""

    def __init__(self, text: str) -> None:
        try:
            self._parts = list(Formatter().parse(text))
        except ValueError as error:
            raise InputError(
                f"The path {text!r} can't be used: {error}. Write a plain brace twice."
            ) from error
        self.text = text
        self.fields = list(dict.fromkeys(field for _, field, _, _ in self._parts if field is not None))
        if not self.fields or "" in self.fields:
            raise InputError(
                f"The path {text!r} must have a name in braces, or each row would get the same file."
            )
        first_field = next(i for i, part in enumerate(self._parts) if part[1] is not None)
        self.folder = os.path.dirname("".join(part[0] for part in self._parts[: first_field + 1]))
        """The folder that the user has written out."""
        self.plain_fields = {field for _, field, spec, _ in self._parts if field and not spec}
        """The fields that have no format."""

    def in_folder(self, folder: str) -> Template:
        """Return this with another folder in place of the one that is written out."""
        rest = self.text[len(_escaped(self.folder)) :].lstrip("/")
        return Template(posixpath.join(_escaped(folder), rest))

    def filled(self, values: Mapping[str, object]) -> str:
        """Return one row's path."""
        try:
            parts = (
                text + ("" if field is None else _formatted(values[field], spec or ""))
                for text, field, spec, _ in self._parts
            )
            return "".join(parts).replace("\\", "/")
        except (ValueError, TypeError) as error:
            raise InputError(
                f"The path {self.text!r} can't be filled with {dict(values)!r:.80}: {error}."
            ) from error

    def pattern(self) -> re.Pattern[str]:
        """Return what matches each path that this could give."""
        folders, name = "\0", "\1"  # Stand for the fields while the path is tidied.
        marks = {"folder": folders, None: ""}
        text = "".join(text + marks.get(field, name) for text, field, _, _ in self._parts).replace("\\", "/")
        text = re.escape(posixpath.normpath(re.sub(rf"{folders}(/\.\.)+/", f"{folders}/", text)))
        return re.compile(
            text.replace(f"{folders}/", "(?:.*/)?").replace(folders, ".*").replace(name, "[^/]*")
        )


def stem_of(path: str) -> str:
    """Return a file's name without its suffix, which may be `.nii.gz`."""
    return posixpath.splitext(posixpath.basename(path).removesuffix(".gz"))[0]


def _escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _formatted(value: object, spec: str) -> str:
    """Format a value. Under a format for numbers, text such as `0001` counts as its number."""
    is_for_numbers = re.fullmatch(r"0\d+|.*[dfxX]", spec)
    if is_for_numbers and isinstance(value, str) and re.fullmatch(r"[+-]?\d+(\.\d*)?", value.strip()):
        number = Decimal(value)
        value = int(number) if number == int(number) and not spec.endswith("f") else number
    return format(value, spec)


class Locator:
    """Finds a template's files from the folder `root`. The folder in the template may lead into an archive.

    Args:
        trusted: Further folders in which a file may lie, besides `root` and the template's own.
    """

    def __init__(self, template: Template, root: str, trusted: Sequence[str] = ()) -> None:
        self._template, self._root = template, os.path.abspath(root)
        own = os.path.normpath(os.path.join(self._root, os.path.expanduser(template.folder)))
        self._allowed = tuple(os.path.join(os.path.realpath(one), "") for one in (root, own, *trusted))
        self._archive = next((one for one in (Path(own), *Path(own).parents) if is_archive(one)), None)

    @cached_property
    def _members(self) -> dict[str, Blob]:
        assert self._archive is not None
        return {
            os.path.join(self._archive, one.path): require_seekable(one.blob)
            for one in members(self._archive)
        }

    def blob(self, path: str, row: str) -> Blob:
        """Return the file at a filled path. `row` is for the message."""
        if "\0" in path:
            return Absent("no path can hold a NUL character")
        path = os.path.expanduser(path) if self._template.folder.startswith("~") else path
        place = os.path.normpath(os.path.join(self._root, path))
        if self._archive:
            return self._members.get(place, Absent("the archive has no such file"))
        if not (real := os.path.realpath(place)).startswith(self._allowed):
            raise InputError(
                f"{row}: {path!r} leads to {real}, outside {self._root}. If you trust the table, write the folder "
                f'that holds the files into the template, as in "/data/photos/{{name}}", or "/{{path}}" for any.'
            )
        return OnDisk(real) if os.path.isfile(real) else Absent(f"there is no file {place}")


def require_seekable(blob: Blob) -> Blob:
    """Return a blob, unless each read of its kind would decompress a whole archive."""
    if isinstance(blob, InCompressedTar):
        raise InputError(
            f"{blob.path} is compressed as a whole, so files can't be looked up in it by name. Decompress it to a "
            ".tar, for example with gunzip, and use that."
        )
    return blob
