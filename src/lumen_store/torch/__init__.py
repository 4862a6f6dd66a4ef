"""A loader that yields tensors. It needs PyTorch."""

from lumen_store.torch.loader import DataLoader

__all__ = ["DataLoader"]
