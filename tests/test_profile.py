import numpy as np
import pytest

import plait


def work(a, b, x, steps):
    for _ in range(steps):
        x[1:] = x[1:] * 2 + 1
        x[0] = x.max()
    total = 0.0
    for i in range(len(x)):
        total = total / 2 + x[i]
    return np.sort(a @ b), total


def test_each_unit_of_work_has_its_runs_bytes_and_line():
    x = np.zeros(1001)
    profile = plait.profile(work, np.ones((40, 50), "f"), np.ones((50, 60), "f"), x, 3)
    by_line = {kernel.lines[-1].text: kernel for kernel in profile.kernels}
    update = next(k for k in profile.kernels if "multiply" in k.description)
    product = next(k for k in profile.kernels if k.flops)
    assert (update.runs, update.nbytes, update.lines[-1].text) == (3, 3 * 16000, "x[1:] = x[1:] * 2 + 1")
    assert (product.runs, product.flops, product.nbytes) == (1, 2 * 40 * 50 * 60, 4 * (2000 + 3000 + 2400))
    assert by_line["total = total / 2 + x[i]"].description == "scalar loop"
    assert [k.share_of_limit for k in profile.kernels if "sort" in k.description] == [None]
    assert update.share_of_limit > 0
    assert sum(kernel.seconds for kernel in profile.kernels) <= profile.seconds
    assert "x[1:] = x[1:] * 2 + 1" in str(profile)
    assert not x.any()


@pytest.mark.cpu
def test_an_unrolled_loop_counts_all_its_bytes():
    matrix = np.ones((768, 3072), "f")
    kernels = plait.profile(lambda x, w: x @ w, np.ones((1, 768), "f"), matrix).kernels
    assert 1 <= max(x.nbytes for x in kernels) / matrix.nbytes < 1.01
