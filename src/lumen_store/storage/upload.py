"""Puts a finished local store into an object store, so that no reader sees half of it and one writer wins.

The root object decides. A writer claims the address by putting a placeholder there, which no reader opens, and
commits by putting the real root in its place. Each step is conditional on the version that the writer last saw.
"""

import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from lumen_store.core.errors import StoreChangedError, StoreLockedError
from lumen_store.core.threads import Pool, running
from lumen_store.storage.remote import PLACEHOLDER, RemoteVolume

_FILES_AT_ONCE = 4  # Each is held in memory while it is sent.
_WHOLE_BYTES = 512 << 20  # A larger file goes in parts, and can't be conditional.
_MOST_PARTS = 9000  # S3 takes 10,000.
_PART_BYTES = 16 << 20
_DIGEST = "lumenstoresha256"


class Upload:
    """Claims an address.

    Args:
        replaced: The ETag of the root that is there, or `None` if there must be none.
        nodes: The folders that belong to this store, or to those that it replaces.
    """

    def __init__(self, volume: RemoteVolume, root: str, replaced: str | None, nodes: Sequence[str]) -> None:
        self._volume, self._root, self._nodes = volume, root, nodes
        placeholder = json.dumps({PLACEHOLDER: os.urandom(16).hex(), "nodes": nodes}).encode()
        try:
            self._claim = self._put(root, placeholder, replaced, {})
        except StoreChangedError:
            raise self._lost() from None

    def send(self, files: Mapping[str, Path], advance: Callable[[int], None]) -> None:
        """Send the files that the bucket lacks, by their names, and then commit. `advance` counts their bytes."""
        volume = self._volume
        with running(pool := Pool(_FILES_AT_ONCE - 1, "upload")):
            pool.run_all(lambda name: self._send(name, files[name], advance), files.keys() - {self._root})
        folders = tuple(f"{node}/" for node in self._nodes)
        old = [name for name in (volume.listing("") if self._root else ()) if name.startswith(folders)]
        for name in set(old) - files.keys():
            self._confirm()
            with suppress(FileNotFoundError):
                volume.request(name, lambda name=name: volume.store.delete(name), "deleted")  # type: ignore[misc]
        try:
            self._replace(self._root, files[self._root], self._claim, {}, advance)
        except StoreChangedError:
            raise self._lost() from None

    def _send(self, name: str, path: Path, advance: Callable[[int], None]) -> None:
        with open(path, "rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        while True:
            tag, attributes = self._volume.latest(name)
            if attributes.get(_DIGEST) == digest:
                advance(path.stat().st_size)
                return
            # After the look at the object, so that a writer who has lost can't replace what the winner put.
            self._confirm()
            with suppress(StoreChangedError):
                self._replace(name, path, tag, {_DIGEST: digest}, advance)
                return

    def _replace(
        self,
        name: str,
        path: Path,
        tag: str | None,
        attributes: dict[str, str],
        advance: Callable[[int], None],
    ) -> None:
        size = path.stat().st_size
        if size <= _WHOLE_BYTES:
            self._put(name, path, tag, attributes)
            advance(size)
            return

        def send_parts() -> None:
            import obstore

            step = max(_PART_BYTES, size // _MOST_PARTS)
            writer = obstore.open_writer(self._volume.store, name, attributes=attributes, buffer_size=step)
            with open(path, "rb") as file:
                while part := file.read(step):
                    writer.write(part)
                    advance(len(part))
            self._confirm()
            writer.close()  # Only this makes the object appear.

        self._volume.request(name, send_parts, "written")

    def _put(self, name: str, content: bytes | Path, tag: str | None, attributes: dict[str, str]) -> str:
        mode = {"e_tag": tag} if tag else "create"
        volume = self._volume
        result = volume.request(
            name, lambda: volume.store.put(name, content, mode=mode, attributes=attributes), "written"
        )
        return str(result["e_tag"])

    def _confirm(self) -> None:
        if self._volume.latest(self._root)[0] != self._claim:
            raise self._lost()

    def _lost(self) -> StoreLockedError:
        return StoreLockedError(
            f"{self._volume.address} was taken by another writer, so this store was not published. "
            "Choose another address."
        )
