"""`Dataset`, its views and its statistics, which know no file."""

from lumen_store.dataset.base import Dataset
from lumen_store.dataset.batch import collate
from lumen_store.dataset.concat import concat

__all__ = ["Dataset", "collate", "concat"]
