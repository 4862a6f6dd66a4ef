"""The sizes at which work is cut into pieces, or takes another path. Tests shrink them, to reach that with few rows."""

from dataclasses import dataclass


@dataclass(slots=True)
class Sizes:
    """None of these changes a row that is stored or served. `limits` has what a file may claim."""

    # Storing
    shard_bytes: int = 256 << 20  # Few files, yet each small enough to be replaced whole.
    rewritten_block_bytes: int = 8 << 20  # What a change holds of one column at a time.

    # Reading
    most_maps: int = 20_000  # Linux allows a process 65,530. Past this many, arrays are read instead.
    recycled_from_bytes: int = 1 << 20  # Smaller buffers come from the allocator with no page faults.
    small_image_bytes: int = 32 << 10  # Smaller images are transformed a batch at a time.

    # Scanning
    stats_block_elements: int = 1 << 20  # They stay in the processor's cache as float64.
    series_block_rows: int = 1 << 16
    always_padded_bytes: int = 256 << 20  # Up to this size, an .npz export pads text however uneven it is.

    # Converting
    batch_bytes: int = 8 << 20  # What a source of arrays gives at a time.
    text_block_bytes: int = 4 << 20  # What is parsed at a time.
    most_row_bytes: int = 128 << 20  # Of one row of text.
    most_classes: int = 500_000  # Their names must fit the metadata.
    most_var_names: int = 200_000  # A converted store has them in its metadata, which every `open` parses.
    piece_rows: int = 256  # The images that one worker decodes in one task.
    sampled_images: int = 32  # Those from which the size and the mode of all are guessed.
    sampled_bytes: int = 16 << 20  # Or fewer arrays, once they take this much.
    item_bytes: int = 16 << 20  # What a worker that writes parts is given at a time.
    large_chunk_bytes: int = 4 << 20  # From this size, a copy's blocks follow its source's chunks.
    most_block_bytes: int = 256 << 20
    latest_save_seconds: float = 30  # The most work that a killed conversion loses.


SIZES = Sizes()
