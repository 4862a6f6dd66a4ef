"""Decoding, cropping and moving images."""

from lumen_store.images.transform import ImageTransform

__all__ = ["ImageTransform"]
