"""Turning files into stores: one driver a kind of input, each imported when it is first used."""

from lumen_store.converters.run.cache import load_dataset
from lumen_store.converters.run.conversion import convert
from lumen_store.converters.source import Skipped, Source, SourceInfo

__all__ = ["Skipped", "Source", "SourceInfo", "convert", "load_dataset"]
