"""Rows that come from files: folders and archives of images, tables that name files, and WebDataset shards."""
