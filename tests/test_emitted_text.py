"""LLVM's time goes with the length of its input, so nothing is emitted that cannot run."""

import ctypes
import itertools
import operator
import re

import numpy as np
import pytest
from oracle import check

import plait
from plait.llvm.builder import I64, Module
from plait.runtime import loader


def test_constant_sizes_fold_to_what_llvm_computes():
    numbers = (0, 1, -1, 7, 2**63 - 1, -(2**63))
    operations = (operator.add, operator.sub, operator.mul, operator.and_, operator.lt, operator.gt)
    fn = Module().function("differences", I64, [I64], exported=True)
    zero, count = fn.params[0], fn.index(0)
    for operation, a, b in itertools.product(operations, numbers, numbers):
        folded, computed = operation(fn.index(a), b), operation(zero ^ a, zero ^ b)
        assert not folded.ref.startswith("%")
        count += computed.ne(folded).convert("zext", I64)
    fn.ret(count)
    library = loader.load(str(fn.module))
    assert ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(library["differences"])(0) == 0


@pytest.mark.parametrize(("length", "has_tail"), [(2**20, False), (2**20 + 1, True)])
@pytest.mark.cpu
def test_threads_share_whole_vectors_without_a_tail(length, has_tail):
    def scaled(x):
        return x * 3 + 1

    x = np.arange(float(length))
    assert ("llvm.masked" in plait.explain(scaled, x).stage("llvm")) == has_tail
    check(scaled, x)


@pytest.mark.parametrize("repeats", [None, 2])
@pytest.mark.parametrize("count", [2**50, 2**61 + 1])
def test_scratch_memory_whose_bytes_overflow_is_refused(count, repeats):
    def middle(count):
        return np.cumsum(np.ones(count))[count // 2]

    def repeated(count, repeats):
        total = 0.0
        for k in range(repeats):
            total += middle(count + k)
        return total

    function, rest = (repeated, (repeats,)) if repeats else (middle, ())
    compiled = plait.jit(function, strict=True)
    assert [compiled(n, *rest) for n in (5, 9)] == [function(n, *rest) for n in (5, 9)]
    with pytest.raises((MemoryError, ValueError)):
        compiled(count, *rest)


@pytest.mark.cpu
def test_a_vector_times_a_large_matrix_fetches_each_of_the_next_rows_ahead():
    x, w = np.ones(1024, np.float32), np.ones((1024, 2048), np.float32)
    fetched = re.findall(r"call void @llvm\.prefetch", plait.explain(lambda x, w: x @ w, x, w).stage("llvm"))
    assert len(fetched) >= 4


def test_fetching_ahead_needs_no_size_that_a_reshape_has_cancelled():
    def product(a, w):
        return np.abs(a.reshape(a.shape[::-1])) @ w.T

    compiled = plait.jit(product, strict=True)
    for n, m, k in [(20, 30, 40), (94, 236, 93)]:
        check(product, np.ones((n, m, k)), np.ones((m, n)), compiled=compiled)
