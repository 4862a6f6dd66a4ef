"""Making splits and folds, and auditing them."""

from lumen_store.marks.audit_report import AuditReport
from lumen_store.marks.auditing import audit
from lumen_store.marks.copies.recording import CopiesReport, find_copies
from lumen_store.marks.folds import mark_folds
from lumen_store.marks.report import BalanceReport
from lumen_store.marks.split import mark_split
from lumen_store.marks.unlinking import unlink

__all__ = [
    "AuditReport",
    "BalanceReport",
    "CopiesReport",
    "audit",
    "find_copies",
    "mark_folds",
    "mark_split",
    "unlink",
]
