"""`DataLoader`: prefetch, epochs, resume and ranks."""

from lumen_store.loader.loader import DataLoader
from lumen_store.loader.sampling import Balanced, Weighted

__all__ = ["Balanced", "DataLoader", "Weighted"]
