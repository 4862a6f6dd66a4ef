"""A view as Arrow, pandas, a file, HTML or text."""
