"""`Dataset`, its views and its statistics, which know no file."""

from lumen_store.dataset.base import Dataset
from lumen_store.dataset.batch import collate
from lumen_store.dataset.concat import concat
from lumen_store.dataset.stats import Stats

__all__ = ["Dataset", "Stats", "collate", "concat"]
