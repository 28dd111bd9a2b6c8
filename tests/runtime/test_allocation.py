import mmap

import numpy as np
import pytest

from fastq.runtime import allocation
from fastq.runtime.allocation import LARGE, aligned_zeros

recycling = pytest.mark.skipif(not hasattr(mmap, "MADV_HUGEPAGE"), reason="memory is used again only on Linux")


@pytest.fixture(autouse=True)
def no_spare_blocks(monkeypatch):
    monkeypatch.setattr(allocation, "_spare", {})


@pytest.mark.parametrize("shape", [(3, 5), (LARGE // 8 + 1, 2)])
def test_zeros_begin_on_a_cache_line(shape):
    array = aligned_zeros(shape, np.float64)
    assert array.shape == shape and array.ctypes.data % 64 == 0 and not array.any()


@recycling
def test_memory_is_used_again_only_once_its_last_view_is_gone():
    array = aligned_zeros((LARGE,), np.float32)
    array[:] = 7
    address, view = array.ctypes.data, array[5:].view(np.int32).view(np.float32)
    del array
    other = aligned_zeros((LARGE,), np.float32)
    assert other.ctypes.data != address and (view == 7).all()
    del view
    again = aligned_zeros((LARGE - 9,), np.float32)
    assert again.ctypes.data == address and not again.any()


@recycling
def test_only_so_much_is_kept(monkeypatch):
    monkeypatch.setattr(allocation, "MOST_SPARE", 2 * LARGE)
    arrays = [aligned_zeros((LARGE,), np.uint8) for _ in range(5)]
    arrays.clear()
    assert len(allocation._spare) == 2
