"""A store in an object store, reached through obstore."""

import json
import os
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import quote

import numpy as np

from lumen_store.core.errors import InputError, NotFoundError, StorageError, StoreChangedError
from lumen_store.core.extras import require
from lumen_store.core.limits import MAX_METADATA_BYTES
from lumen_store.core.schema import StorageOptions
from lumen_store.core.spans import Bytes, Index
from lumen_store.core.threads import Pool, running
from lumen_store.storage.cache import Cache, Ranges, Stamp
from lumen_store.storage.volume import Volume

T = TypeVar("T")

PLACEHOLDER = "lumen_store_upload"
"""The first key of what stands in for a store's root until all of the store is there."""

_REQUESTS = 48  # In flight for one call. A loader makes several calls at once.
_ATTEMPTS = 4
_RETRIES = {"max_retries": 5, "retry_timeout": timedelta(seconds=60)}
_LISTING_PAGE = 1000  # What S3 gives for one request.
_CREDENTIAL_KEYS = ("access_key_id", "credential_provider", "skip_signature")
# obstore asks again 5 minutes before this ends, and boto3 renews a token 15 minutes before it expires.
_CREDENTIAL_LIFE = timedelta(minutes=10)

_first_user: dict[str, int] = {}


class RemoteVolume(Volume):
    """Each read asks for the version of the object that was first seen, so versions never mix."""

    pins_files = True

    def __init__(self, address: str, options: StorageOptions | None, cache: Cache | None = None) -> None:
        self._obstore = require("obstore", "remote", f"Reaching {address}")
        self._tags: dict[str, str | None] = {}
        self.seen: dict[str, int] = {}
        """The size of each object that has been seen. One of these that has vanished is not an empty chunk."""
        settings = {"retry_config": _RETRIES, **_with_credentials(address, options or {})}
        try:
            self._store = self._obstore.store.from_url(_as_url(address), **settings)
        except (self._obstore.exceptions.BaseError, ValueError, TypeError) as error:
            raise InputError(
                f"{address} can't be opened: {_reason(error)}. Check it and storage_options."
            ) from error
        super().__init__(address, cache)

    @cached_property
    def identity(self) -> str:
        config = getattr(self._store, "config", {})
        return f"{config.get('endpoint', '')} {config.get('account_name', '')} {self.address}"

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
            meta = self.request(root, lambda: self.store.head(root))
        except FileNotFoundError:
            return b""
        self._note(root, meta)
        return f"{meta['e_tag']} {meta['last_modified']}".encode()

    def latest(self, name: str) -> tuple[str | None, Mapping[str, str]]:
        """Return the ETag and the attributes that an object has now. There is no ETag where there is no object."""
        try:
            reply = self.request(name, lambda: self.store.get(name, options={"head": True}))
        except FileNotFoundError:
            return None, {}
        return reply.meta["e_tag"], reply.attributes

    def unfinished(self, root: str) -> list[str] | None:
        """Return the folders of a store whose upload has not finished, or `None` for anything else."""
        size, start = self.size(root) or 0, f'{{"{PLACEHOLDER}"'.encode()
        if size < len(start) or self.read_parts([root], np.array([0]), np.array([len(start)])) != [start]:
            return None
        return list(json.loads(self.read_file(root, MAX_METADATA_BYTES) or b"")["nodes"])

    def size(self, name: str) -> int | None:
        if name not in self.seen:
            self.version(name)
        return self.seen.get(name)

    def stamp(self, name: str) -> Stamp | None:
        if name not in self._tags:  # Some servers list no ETags.
            self.version(name)
        tag = self._tags.setdefault(name, None)
        return Stamp(tag, self.seen[name]) if tag else None

    def listing(self, folder: str) -> dict[str, int]:
        for meta in self.request(folder, lambda: self.store.list(folder or None).collect()):
            self._note(meta["path"], meta)
        prefix = f"{folder}/" if folder else ""
        return {name: size for name, size in list(self.seen.items()) if name.startswith(prefix)}

    def glance(self) -> bool:
        """See the objects that one request lists, and say whether there are any."""
        found: Sequence[Any] = self.request(
            "", lambda: next(iter(self.store.list(chunk_size=_LISTING_PAGE)), [])
        )
        for meta in found:
            self._note(meta["path"], meta)
        return bool(found)

    def read_file(self, name: str, limit: int) -> bytes | None:
        def get() -> bytes:
            reply = self.store.get(name, options=self._pinned(name))
            self._note(name, reply.meta)
            self._require_small(name, self.seen[name], limit)
            return bytes(reply.bytes())

        try:
            return self.request(name, get)
        except FileNotFoundError:
            return None

    def subfolders(self, folder: str) -> list[str]:
        found = self.request(folder, lambda: self.store.list_with_delimiter(folder or None))
        return sorted(prefix.rpartition("/")[2] for prefix in found["common_prefixes"])

    def entries(self) -> list[str]:
        """Return the names of the folders and objects at the top."""
        found = self.request("", self.store.list_with_delimiter)
        paths = {*found["common_prefixes"], *(meta["path"] for meta in found["objects"])}
        return [path.rpartition("/")[2] for path in paths if path]

    def fetch(self, names: Sequence[str], ranges: Ranges, out: Bytes, places: Index, direct: bool) -> Index:
        files, offsets, lengths = ranges

        def fetch(i: int) -> None:
            name, offset, length, place = names[files[i]], int(offsets[i]), int(lengths[i]), int(places[i])
            options = {"range": (offset, offset + length), **self._pinned(name)}
            data = self.request(name, lambda: self.store.get(name, options=options).bytes())
            out[place : place + len(data)] = np.frombuffer(data, np.uint8)
            got[i] = len(data)

        got = np.zeros(len(files), np.int64)
        with running(pool := Pool(max(0, min(_REQUESTS, len(files)) - 1), "request")):
            pool.run_all(fetch, range(len(files)))
        return got

    def _note(self, name: str, meta: Mapping[str, Any]) -> None:
        if meta["e_tag"] and name not in self._tags:
            self.seen[name], self._tags[name] = meta["size"], meta["e_tag"]
        self.seen.setdefault(name, meta["size"])

    def _pinned(self, name: str) -> dict[str, str]:
        tag = self._tags.get(name)
        return {"if_match": tag} if tag else {}

    def request(self, name: str, call: Callable[[], T], verb: str = "read") -> T:
        """Send a request. obstore retries refusals; a reply that breaks off is asked for again here."""
        errors = self._obstore.exceptions
        attempt, what = 1, f"{self.address}: {name}" if name else self.address
        while True:
            try:
                return call()
            except (errors.PreconditionError, errors.AlreadyExistsError) as error:
                raise StoreChangedError(f"{what} was replaced. Open the store again.") from error
            except errors.BaseError as error:
                if attempt == _ATTEMPTS or "response body" not in _reason(error):
                    raise StorageError(f"{what} could not be {verb}: {_reason(error)}") from error
            time.sleep(0.05 * attempt)
            attempt += 1


def _as_url(address: str) -> str:
    """A key in a bucket is taken letter for letter, as the AWS command takes it."""
    scheme, _, rest = address.partition("://")
    bucket, slash, key = rest.partition("/")
    return address if scheme in ("http", "https", "file") else f"{scheme}://{bucket}{slash}{quote(key)}"


def _with_credentials(address: str, options: StorageOptions) -> dict[str, Any]:
    """Return the options, with the credentials that the AWS command would use if they name none."""
    settings: dict[str, Any] = dict(options)
    profile = settings.pop("profile", None)
    given = {key.lower().removeprefix("aws_") for key in (*settings, *settings.get("config", ()))}
    if (
        not address.startswith("s3")
        or given.intersection(_CREDENTIAL_KEYS)
        or "AWS_SKIP_SIGNATURE" in os.environ
    ):
        return settings
    boto3 = require("boto3", "remote", f"Finding the credentials for {address}")
    errors = require("botocore.exceptions", "remote", "boto3")
    from obstore.auth.boto3 import Boto3CredentialProvider

    try:
        provider = Boto3CredentialProvider(boto3.Session(profile_name=profile), ttl=_CREDENTIAL_LIFE)
        provider()  # A login that has expired fails only here.
    except (errors.BotoCoreError, errors.ClientError, ValueError) as error:
        raise StorageError(
            f"{address}: AWS credentials were not found ({_reason(error)}). Run `aws configure` or "
            '`aws sso login`. For a public bucket, pass storage_options={"skip_signature": True}.'
        ) from error
    return settings | {"credential_provider": provider}


def not_finished(address: str) -> NotFoundError:
    """Return the error for a store that has a placeholder for its root."""
    return NotFoundError(
        f"There is no store at {address} yet, since its upload has not finished. If that has stopped, convert again "
        "with resume=True (--resume)."
    )


def _reason(error: Exception) -> str:
    return " ".join(str(error).partition("\n\nDebug source")[0].split())[:500]
