"""The record of a committed change that may not have reached the store's files yet."""

from __future__ import annotations

import json
import os
import re
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lumen_store.core.errors import CorruptStoreError
from lumen_store.storage import disk
from lumen_store.storage.codecs import checksum

RESERVED = "_lumen"

_MAGIC = b"lumenjn1"
_MAGIC_WITH_RENAMES = b"lumenjn2"  # Release 1.0 must refuse a journal of which it would apply only a part.
_HEAD = struct.Struct("<8sIQ")  # The magic, the CRC32C of all after the head, the length of the JSON.
_PART = re.compile(r"(?!\.+$)[^/\\:\0\ud800-\udfff]{1,255}")


def beside(store: Path) -> Path:
    """Return the work folder of a store that is one file, or that doesn't exist yet."""
    return store.with_name(f"{store.name}.lumen-pending")


def work_folder(store: Path) -> Path:
    """Return where a store's lock, staged files and journal are while it is being changed."""
    # Inside a folder where possible: it may be a mount, and a copy of it must take the journal along.
    return store / RESERVED / "pending" if (store / RESERVED).is_dir() else beside(store)


def is_inner_name(name: object) -> bool:
    """Say whether `name` is a relative path that can't leave the store."""
    return isinstance(name, str) and all(_PART.fullmatch(part) for part in name.split("/"))


@dataclass(frozen=True)
class Patch:
    """Bytes to overwrite in the file `name`, where "" is the store itself."""

    name: str
    offset: int
    old: bytes
    new: bytes


@dataclass(frozen=True)
class Journal:
    """Patches, renames, removals, then moves from the folder `stage` into the store. Each can be redone.

    A rename gives a folder of the store a name that is free, and that nothing else in the journal frees.
    """

    stage: str
    patches: tuple[Patch, ...]
    removals: tuple[str, ...]
    moves: tuple[str, ...]
    renames: tuple[tuple[str, str], ...] = ()

    def encode(self) -> bytes:
        """Return the journal file's bytes."""
        patches = [[patch.name, patch.offset, len(patch.new)] for patch in self.patches]
        fields = {"stage": self.stage, "patches": patches, "removals": self.removals, "moves": self.moves}
        text = json.dumps(fields | {"renames": self.renames} if self.renames else fields)
        body = text.encode() + b"".join(patch.old + patch.new for patch in self.patches)
        return _HEAD.pack(_MAGIC_WITH_RENAMES if self.renames else _MAGIC, checksum(body), len(text)) + body

    @classmethod
    def decode(cls, data: bytes) -> Journal:
        """Parse a journal file. Raises `ValueError` unless it is whole and stays inside its store."""
        try:
            magic, crc, size = _HEAD.unpack_from(data)
            body = data[_HEAD.size :]
            if magic not in (_MAGIC, _MAGIC_WITH_RENAMES) or checksum(body) != crc:
                raise ValueError("its checksum is wrong")
            fields, patches = json.loads(body[:size]), []
            for name, offset, length in fields["patches"]:
                if not (type(offset) is type(length) is int and 0 <= offset < 1 << 62 and length > 0):
                    raise ValueError("a patch has no valid place")
                middle, size = size + length, size + 2 * length
                patches.append(Patch(name, offset, body[middle - length : middle], body[middle:size]))
            renames = tuple((old, new) for old, new in fields.get("renames", ()))
            journal = cls(
                fields["stage"], tuple(patches), tuple(fields["removals"]), tuple(fields["moves"]), renames
            )
        except (struct.error, KeyError, TypeError, RecursionError) as error:
            raise ValueError(f"it is malformed ({error!r})") from error
        names = [journal.stage, *journal._entries(), *(p.name for p in patches if p.name != "")]
        if size != len(body) or not all(map(is_inner_name, names)):
            raise ValueError("it names bytes or files that aren't the store's")
        return journal

    def _entries(self) -> list[str]:
        """Return the names that come or go."""
        return [*(name for pair in self.renames for name in pair), *self.removals, *self.moves]

    def check(self, store: Path) -> None:
        """Raise `ValueError` unless each patched byte is the old or the new one."""
        for name in (*self._entries(), *(patch.name for patch in self.patches)):
            if name and not (store / name).parent.resolve().is_relative_to(store):
                raise ValueError(f"{name} is behind a link")
        for patch in self.patches:
            with open(store / patch.name, "rb") as file:
                file.seek(patch.offset)
                found = np.frombuffer(file.read(len(patch.new)), np.uint8)
            old, new = np.frombuffer(patch.old, np.uint8), np.frombuffer(patch.new, np.uint8)
            if len(found) != len(new) or ((found != old) & (found != new)).any():
                raise ValueError("another program has written to the store since")

    def apply(self, store: Path, work: Path) -> None:
        """Roll the change forward, and make it durable."""
        stage = work / self.stage
        for patch in self.patches:
            disk.write(store / patch.name, patch.offset, patch.new)
        for name in dict.fromkeys(patch.name for patch in self.patches):
            disk.sync(store / name)
        for old, new in self.renames:
            if not (store / new).exists():
                disk.rename(store / old, store / new)
        # A move may take a name that a rename has freed, so it must not reach the disk first.
        for folder in dict.fromkeys((store / name).parent for pair in self.renames for name in pair):
            disk.sync(folder)
        for number, name in enumerate((*self.removals, *self.moves)):
            staged = number >= len(self.removals) and (stage / name).exists()
            # A folder can't be renamed over another, so the old one is put aside first.
            if (store / name).is_dir() and (staged or number < len(self.removals)):
                disk.rename(store / name, work / f"{self.stage}.old{number}")
            if staged:
                disk.rename(stage / name, store / name)
        for folder in dict.fromkeys((store / name).parent for name in (*self.removals, *self.moves)):
            disk.sync(folder)


def pending(store: Path, work: Path) -> Journal | None:
    """Return the store's journal, if a writer has committed one and not finished applying it."""
    file = os.path.join(work, "journal")
    previous = None
    while os.path.exists(file):
        try:
            with open(file, "rb") as stream:
                data = stream.read()
        except FileNotFoundError:
            break
        try:
            journal = Journal.decode(data)
            journal.check(store)
        except (ValueError, OSError) as error:
            if isinstance(error, PermissionError):
                raise
            # A live writer may have applied this journal and the next while it was being checked.
            if data == previous:
                raise CorruptStoreError(
                    f"{store}: an interrupted change can't be finished, because its journal doesn't fit: "
                    f"{error}. Nothing was changed. If the store was replaced or restored since, delete {work}; "
                    "then run `lumen-store verify`."
                ) from error
            previous = data
        else:
            return journal
    return None
