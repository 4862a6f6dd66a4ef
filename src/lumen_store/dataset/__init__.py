"""`Dataset`, its views and its statistics, which know no file.

Users see `base.Dataset`. Behind each is a tree of `node.Node`s, which resolves to plain data (`resolved`) that
`reading` turns into batches.
"""

from lumen_store.dataset.base import Dataset, concat
from lumen_store.dataset.batch import collate

__all__ = ["Dataset", "collate", "concat"]
