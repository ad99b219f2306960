"""Large results reuse the memory of those that have been freed, and are ordinary arrays."""

import numpy as np
import scripts
from numpy._core.multiarray import get_handler_name

import plait
from plait.runtime import arena

LENGTH = 2**18 + 3
doubled = plait.jit(lambda x: x * 2, strict=True)


def test_a_freed_result_gives_its_memory_to_the_next_and_a_live_one_does_not():
    x = np.arange(float(LENGTH))
    first, address = doubled(x), doubled(x).ctypes.data
    held = arena.kept_bytes()
    second = doubled(x + 1)
    assert (second.ctypes.data, arena.kept_bytes()) == (address, held - x.nbytes)
    np.testing.assert_array_equal(first, 2 * x)


def test_a_result_owns_its_data_and_can_be_resized():
    result = doubled(np.ones(LENGTH))
    assert result.flags.owndata and result.base is None
    result.resize(3 * LENGTH, refcheck=False)
    assert result.sum() == 2 * LENGTH
    result.resize(5, refcheck=False)
    assert result.tolist() == [2] * 5


def test_other_arrays_keep_numpys_allocator():
    assert get_handler_name(doubled(np.ones(LENGTH))) == "plait"
    assert get_handler_name() == get_handler_name(np.ones(LENGTH)) == "default_allocator"


def test_only_a_few_blocks_are_kept():
    x = np.ones(LENGTH)
    results = [doubled(x) for _ in range(30)]
    held = arena.kept_bytes()
    results.clear()
    assert arena.kept_bytes() - held <= (arena.KEPT_SLOTS - arena.PROGRAM_SLOTS) * x.nbytes


def test_results_may_be_freed_by_any_thread_and_at_exit(tmp_path):
    source = """
        from concurrent.futures import ThreadPoolExecutor
        shifted = plait.jit(lambda x, k: x + k, strict=True)
        x = np.zeros(2**17)
        kept = shifted(x, 1.0)
        with ThreadPoolExecutor(4) as pool:
            print(all(pool.map(lambda k: (shifted(x, float(k)) == k).all(), range(400))))
    """
    assert scripts.run_script(tmp_path, source).stdout.split() == ["True"]
