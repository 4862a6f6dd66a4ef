"""A table whose rows another library reads, for `convert` to copy."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence

from lumen_store.core.schema import Batch, Bounds
from lumen_store.core.spans import Index
from lumen_store.engine.conform import as_declared
from lumen_store.engine.node import Identity, Leaf
from lumen_store.engine.resolved import Held, Names
from lumen_store.storage.context import ReadContext
from lumen_store.storage.sources import InMemory
from lumen_store.views.stats import scan_bounds


class Fetched(Leaf):
    """Nothing is read until rows are asked for.

    Attributes:
        address: The source, for messages.
        notes: What was left out or changed, for the report.
    """

    is_plain = True
    address: str
    notes: Sequence[str]

    @abstractmethod
    def fetch(self, rows: Index, names: Sequence[str]) -> Batch:
        """Return some columns of some rows, in any form that a writer takes."""

    def hold(self, rows: Index, columns: Names, context: ReadContext, *, ahead: bool) -> dict[str, Held]:
        declared = {name: self.columns[name] for name in self.named(columns)}
        batch = as_declared(self.fetch(rows, list(declared)), declared, self.address)
        return {name: Held(InMemory(cells), None) for name, cells in batch.items()}

    def layout_key(self, columns: Names) -> Hashable:
        return id(self)

    def identity(self, columns: Names) -> Identity:
        return Identity({}, len(self))

    def bounds(self, column: str) -> Bounds:
        return scan_bounds(self, column)
