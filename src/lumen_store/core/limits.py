"""What a file may claim. Past these, it is refused before anything is allocated."""

MAX_COLUMNS = 20_000
MAX_RANK = 31  # Of one cell. HDF5 allows 32 axes, and the rows take one.
MAX_CELL_BYTES = 1 << 30
MAX_CHUNK_BYTES = 1 << 30  # Stored or decompressed.
MAX_METADATA_BYTES = 32 << 20
MAX_CHUNKS = 1 << 27  # Of one array.
MAX_ROWS = 1 << 44
