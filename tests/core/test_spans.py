import numpy as np
import pytest

from lumen_store.core.spans import gather_bytes


@pytest.mark.parametrize("seed", range(40))
def test_gathered_spans_equal_their_slices(seed):
    rng = np.random.default_rng(seed)
    source = rng.integers(256, size=20_000, dtype=np.uint8)
    lengths = rng.choice([0, 1, 255, 256, 257, 512, 3000, 20_000], rng.integers(30))
    starts = rng.integers(len(source) - lengths + 1)
    starts[::3] = len(source) - lengths[::3]
    expected = b"".join(
        source[start:][:length].tobytes() for start, length in zip(starts, lengths, strict=True)
    )
    assert gather_bytes(source, starts, lengths).tobytes() == expected
