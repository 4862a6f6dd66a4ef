"""`DataLoader`: prefetch, epochs, resume and ranks."""

from lumen_store.loader.loader import DataLoader

__all__ = ["DataLoader"]
