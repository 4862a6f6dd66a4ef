"""Columns to model inputs."""

from lumen_store.adapter.adapter import Adapter
from lumen_store.adapter.field import Field

__all__ = ["Adapter", "Field"]
