import numpy as np
import pytest

from fastq.runtime.memory import aligned_zeros


@pytest.mark.parametrize("shape", [(3, 5), (2**19 + 1, 2)])
def test_zeros_begin_on_a_cache_line(shape):
    array = aligned_zeros(shape, np.float64)
    assert array.shape == shape and array.ctypes.data % 64 == 0 and not array.any()
