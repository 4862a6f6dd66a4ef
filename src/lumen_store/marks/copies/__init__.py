"""Finds exact and near copies among the cells of a column."""
