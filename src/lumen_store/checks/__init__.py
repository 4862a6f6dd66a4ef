"""Checks of a store: `verify` for damaged bytes, `audit` for rows that leak."""

from lumen_store.checks.damage import VerifyReport, verify
from lumen_store.checks.leaks import AuditReport, audit

__all__ = ["AuditReport", "VerifyReport", "audit", "verify"]
