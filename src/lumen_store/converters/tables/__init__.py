"""Drivers for tables. Each reads its input twice: to learn the columns from all values, then to convert."""

from lumen_store.converters.tables.arrow import ArrowSource, ParquetSource
from lumen_store.converters.tables.csv import CsvSource
from lumen_store.converters.tables.excel import ExcelSource
from lumen_store.converters.tables.iris import IrisSource
from lumen_store.converters.tables.json import JsonLinesSource

__all__ = ["ArrowSource", "CsvSource", "ExcelSource", "IrisSource", "JsonLinesSource", "ParquetSource"]
