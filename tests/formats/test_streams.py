import gzip
import io

import numpy as np
import pytest

from curate_adapters.labelmaps.streams import write_parts


@pytest.mark.parametrize("seed", range(5))
def test_any_mix_of_blank_and_drawn_slabs_is_one_valid_gzip_member(seed):
    random = np.random.default_rng(seed)
    drawn = (random.random((3, 50, 70)) < 0.2).astype(np.uint16)
    # The same drawing recurs, which tempts deflate to refer back across the blank slabs.
    parts = [drawn[: random.integers(1, 4)] * np.uint16(random.random() < 0.5) for _ in range(20)]
    file = io.BytesIO()
    write_parts(file, parts, zipped=True)
    assert gzip.decompress(file.getvalue()) == b"".join(part.tobytes() for part in parts)
