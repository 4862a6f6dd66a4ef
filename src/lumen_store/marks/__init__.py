"""Splits and folds, stored as columns."""

from lumen_store.marks.folds import mark_folds
from lumen_store.marks.report import BalanceReport
from lumen_store.marks.split import mark_split
from lumen_store.marks.unlinking import unlink

__all__ = ["BalanceReport", "mark_folds", "mark_split", "unlink"]
