"""Drivers for tables. Each reads its input twice: to learn the columns from all values, then to convert."""
