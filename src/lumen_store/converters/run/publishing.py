"""A conversion to an object store: the store is made on the local disk, sent, and deleted here."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from lumen_store.converters.datasets.known import cache_folder
from lumen_store.converters.options import spelled
from lumen_store.converters.run.report import ConvertReport
from lumen_store.core.errors import ExistsError, InputError, StoreLockedError
from lumen_store.core.progress import progress_bar
from lumen_store.core.schema import StorageOptions
from lumen_store.dataset.opening import format_named
from lumen_store.format.address import is_pattern
from lumen_store.storage import disk
from lumen_store.storage.cache import digest
from lumen_store.storage.remote import RemoteVolume
from lumen_store.storage.transaction import Transaction
from lumen_store.storage.upload import Upload
from lumen_store.write.destination import format_of_name, our_store, replaceable


@dataclass(frozen=True)
class Publication:
    """The arguments of `convert` that bear on the bucket."""

    address: str
    storage_options: StorageOptions | None
    overwrite: bool
    resume: bool
    progress: bool

    def run(self, convert_to: Callable[[Path], ConvertReport]) -> ConvertReport:
        """Have the store made at a local path, and publish it."""
        if is_pattern(self.address):
            raise InputError(f"{self.address}: a bucket takes one store at a time. Leave out the *.")
        volume = RemoteVolume(self.address.rstrip("/"), self.storage_options)
        root = format_named(format_of_name(self.address)).ROOT
        replaced = volume.latest(root)[0]
        old_nodes = self._replaced_nodes(volume, exists=replaced is not None)
        # Always the same place, so that a conversion that stopped finds its saved work.
        store = cache_folder(None) / "uploads" / (digest(volume.identity) + Path(self.address).suffix)
        with closing(self._locked(store)):
            try:
                report = convert_to(store)
                files = {
                    path.relative_to(store).as_posix(): path for path in store.rglob("*") if path.is_file()
                }
                files = files or {root: store}
                nodes = sorted({*old_nodes, *our_store(store).manifest.nodes()})
                total = sum(path.stat().st_size for path in files.values())
                with progress_bar(self.progress, "Uploading bytes", total) as advance:
                    Upload(volume, root, replaced, nodes).send(files, advance)
            finally:
                if store.exists():
                    disk.remove_tree(store)
        return replace(report, path=self.address)

    def _locked(self, store: Path) -> Transaction:
        try:
            return Transaction(store.with_suffix(".upload"))
        except StoreLockedError:
            raise StoreLockedError(
                f"{self.address} is being written by another process. Wait for it."
            ) from None

    def _replaced_nodes(self, volume: RemoteVolume, *, exists: bool) -> list[str]:
        """Refuse an address that is taken, and return the folders of the store that may be replaced there."""
        format = format_named(format_of_name(self.address))
        if not exists:
            if format.ROOT and volume.glance():
                raise ExistsError(
                    f"{self.address} holds objects that are no store of ours. Choose another address."
                )
            return []
        nodes = volume.unfinished(format.ROOT)
        if nodes is None:
            return replaceable(self.address, self.overwrite, self.storage_options).manifest.nodes()
        if not (self.resume or self.overwrite):
            raise ExistsError(
                f"{self.address} is being written by another writer, or its upload stopped. If it stopped, pass "
                f"{spelled('resume', True)}."
            )
        return nodes
