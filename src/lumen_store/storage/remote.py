"""A store in an object store, read through obstore."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np

from lumen_store.core.errors import InputError, StorageError, StoreChangedError
from lumen_store.core.extras import require
from lumen_store.core.schema import StorageOptions
from lumen_store.core.spans import Bytes, Index
from lumen_store.core.threads import Pool, running
from lumen_store.storage.volume import Volume

T = TypeVar("T")

_REQUESTS = 48  # In flight for one call.
_ATTEMPTS = 4
_RETRIES = {"max_retries": 5, "retry_timeout": timedelta(seconds=60)}

_first_user: dict[str, int] = {}


class RemoteVolume(Volume):
    """Each read asks for the version of the object that was first seen, so versions never mix."""

    gap = 64 << 10
    pins_files = True

    def __init__(self, address: str, options: StorageOptions | None) -> None:
        super().__init__(address)
        self._obstore = require("obstore", "remote", f"Reading {address}")
        self._tags: dict[str, str | None] = {}
        try:
            self._store = self._obstore.store.from_url(
                address, **{"retry_config": _RETRIES, **(options or {})}
            )
        except (self._obstore.exceptions.BaseError, ValueError, TypeError) as error:
            raise InputError(
                f"{address} can't be opened: {_first_line(error)}. Check it and storage_options."
            ) from error

    @property
    def store(self) -> Any:
        """obstore's client. Its threads don't survive a fork, and a request in the child would wait for ever."""
        if _first_user.setdefault("process", os.getpid()) != os.getpid():
            raise StorageError(
                f"{self.address} can't be read in a process that was forked after a remote read. Start processes "
                'with "spawn" or "forkserver" (multiprocessing_context= in PyTorch), or use lumen_store.DataLoader.'
            )
        return self._store

    def version(self, root: str) -> bytes:
        try:
            meta = self._request(root, lambda: self.store.head(root))
        except FileNotFoundError:
            return b""
        return f"{meta['e_tag']} {meta['last_modified']}".encode()

    def size(self, name: str) -> int | None:
        try:
            return self._seen(name, self._request(name, lambda: self.store.head(name)))
        except FileNotFoundError:
            return None

    def listing(self, folder: str) -> dict[str, int]:
        found = self._request(folder, lambda: self.store.list(folder or None).collect())
        return {meta["path"]: self._seen(meta["path"], meta) for meta in found}

    def subfolders(self, folder: str) -> list[str]:
        found = self._request(folder, lambda: self.store.list_with_delimiter(folder or None))
        return sorted(prefix.rpartition("/")[2] for prefix in found["common_prefixes"])

    def read(
        self,
        names: Sequence[str],
        files: Index,
        offsets: Index,
        lengths: Index,
        out: Bytes,
        places: Index,
        direct: bool,
    ) -> Index:
        def fetch(i: int) -> None:
            name, offset, length, place = names[files[i]], int(offsets[i]), int(lengths[i]), int(places[i])
            options: dict[str, Any] = {"range": (offset, offset + length)}
            if tag := self._tags.get(name):
                options["if_match"] = tag
            data = self._request(name, lambda: self.store.get(name, options=options).bytes())
            out[place : place + len(data)] = np.frombuffer(data, np.uint8)
            got[i] = len(data)

        got = np.zeros(len(files), np.int64)
        with running(pool := Pool(max(0, min(_REQUESTS, len(files)) - 1), "request")):
            pool.run_all(fetch, range(len(files)))
        return got

    def _seen(self, name: str, meta: Mapping[str, Any]) -> int:
        self._tags.setdefault(name, meta["e_tag"])
        return int(meta["size"])

    def _request(self, name: str, call: Callable[[], T]) -> T:
        """Send a request. obstore retries refusals; a reply that breaks off is asked for again here."""
        errors = self._obstore.exceptions
        attempt = 1
        while True:
            try:
                return call()
            except errors.PreconditionError as error:
                raise StoreChangedError(
                    f"{self.address}: {name} was replaced. Open the store again."
                ) from error
            except errors.BaseError as error:
                if attempt == _ATTEMPTS or "body" not in str(error).lower():
                    raise StorageError(
                        f"{self.address}: {name} could not be read: {_first_line(error)}"
                    ) from error
            time.sleep(0.05 * attempt)
            attempt += 1


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
