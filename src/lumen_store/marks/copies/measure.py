"""What the search needs to know of one kind of cell."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

from lumen_store.core.schema import Cells, Column
from lumen_store.core.spans import Array, DType, Index
from lumen_store.engine.node import Node
from lumen_store.engine.reading import take
from lumen_store.marks.copies.neighbours import Neighbours
from lumen_store.views.digests import stored_form


class Measure(ABC):
    """Sums up the cells of a column, and says how far apart two are.

    Attributes:
        signature: The type and shape of what is kept of a row.
        most_ratio: A copy is never farther than this share of the distance to the rows around it.
        dimensions: How many the cells fill, where their signatures don't show it.
        slack: How many times too far a copy may seem by its signature.
        unrelated: The distance of cells that have nothing in common, where there is such a distance.
    """

    signature: DType
    most_ratio: float
    dimensions: float | None = None
    slack: float
    unrelated: float

    def __init__(self, source: Node, name: str, similarity: float | None) -> None:
        self.source, self.name, self.similarity = source, name, similarity
        self.column: Column = source.columns[name]

    def cells(self, rows: Index) -> Cells:
        """Read some cells again."""
        return stored_form(take(self.source, rows, (self.name,))[self.name])

    @abstractmethod
    def signatures(self, cells: Cells) -> Array:
        """Return a signature for each cell. It is all zeros where only an exact copy can be told."""

    @abstractmethod
    def neighbours(self, signatures: Array, advance: Callable[[float], None]) -> Neighbours:
        """Return the nearest others of each signature. `advance` takes shares of the work."""

    @abstractmethod
    def distances(self, ones: Index, others: Index, signatures: tuple[Array, Array]) -> Array:
        """Compare pairs of rows properly."""

    def distance_at(self, similarity: float) -> float:
        """Return the distance of two cells whose correlation, or cosine, is `similarity`."""
        return float((2 - 2 * similarity) ** 0.5)
