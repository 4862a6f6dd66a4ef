"""A store in an object store, read through obstore."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np

from lumen_store.errors import InputError, StorageError, StoreChangedError
from lumen_store.extras import require
from lumen_store.spans import Bytes, Index
from lumen_store.storage.volume import Volume

T = TypeVar("T")

_REQUESTS = 48  # In flight for one call.
_ATTEMPTS = 4
_RETRIES = {"max_retries": 5, "retry_timeout": timedelta(seconds=60)}


class RemoteVolume(Volume):
    """Each read asks for the version of the object that was first seen, so versions never mix."""

    gap = 64 << 10

    def __init__(self, address: str, options: Mapping[str, Any] | None) -> None:
        super().__init__(address)
        self._obstore = require("obstore", "remote", f"Reading {address}")
        self._options = {"retry_config": _RETRIES, **(options or {})}
        self._stores: dict[int, Any] = {}
        self._tags: dict[str, str | None] = {}

    @property
    def store(self) -> Any:
        """This process's client: a forked child must not share its parent's connections."""
        if (process := os.getpid()) not in self._stores:
            try:
                self._stores[process] = self._obstore.store.from_url(self.address, **self._options)
            except (self._obstore.exceptions.BaseError, ValueError, TypeError) as error:
                raise InputError(
                    f"{self.address} can't be opened: {_first_line(error)}. Check it and storage_options."
                ) from error
        return self._stores[process]

    def version(self, root: str) -> bytes:
        return b""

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
        def fetch(file: int, offset: int, length: int, place: int) -> int:
            name = names[file]
            options: dict[str, Any] = {"range": (offset, offset + length)}
            if tag := self._tags.get(name):
                options["if_match"] = tag
            data = self._request(name, lambda: self.store.get(name, options=options).bytes())
            out[place : place + len(data)] = np.frombuffer(data, np.uint8)
            return len(data)

        pool = ThreadPoolExecutor(_REQUESTS, "lumen-store-request")
        try:
            got = pool.map(fetch, files.tolist(), offsets.tolist(), lengths.tolist(), places.tolist())
            return np.fromiter(got, np.int64, len(files))
        finally:
            pool.shutdown(cancel_futures=True)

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
