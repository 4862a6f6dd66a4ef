"""`DataLoader`: prefetch, epochs, resume and ranks."""

from lumen_store.loader.loader import DataLoader
from lumen_store.loader.sampling import Balanced, Weighted
from lumen_store.views.patches.drawn import RandomPatches

__all__ = ["Balanced", "DataLoader", "RandomPatches", "Weighted"]
