"""`Dataset` and `Reader`, which users hold; and opening stores, with sidecars and in sets."""

from lumen_store.dataset.base import Dataset, concat
from lumen_store.dataset.reader import Reader, open

__all__ = ["Dataset", "Reader", "concat", "open"]
