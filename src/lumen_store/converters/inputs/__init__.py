"""Finding and reading the files of a source, in folders and in archives."""
