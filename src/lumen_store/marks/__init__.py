"""Splits and folds, stored as columns."""

from lumen_store.marks.folds import mark_folds
from lumen_store.marks.report import BalanceReport
from lumen_store.marks.split import mark_split

__all__ = ["BalanceReport", "mark_folds", "mark_split"]
