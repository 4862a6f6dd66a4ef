"""Making splits and folds, and auditing them."""

from lumen_store.marks.auditing import AuditReport, audit
from lumen_store.marks.folds import mark_folds
from lumen_store.marks.report import BalanceReport
from lumen_store.marks.split import mark_split
from lumen_store.marks.unlinking import unlink

__all__ = ["AuditReport", "BalanceReport", "audit", "mark_folds", "mark_split", "unlink"]
