"""A file for each lazy view, and what is worked out from a view's columns."""
