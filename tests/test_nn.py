"""`plait.nn` against loops written from the definitions."""

import itertools

import numpy as np
import oracle
import pytest

import plait
from plait import nn

rng = np.random.default_rng(0)


def direct_conv(x, kernel, strides, pads, dilation, groups):
    x = np.pad(x, [(0, 0), *pads, (0, 0)])
    taps, inputs, filters = kernel.shape[:-2], kernel.shape[-2], kernel.shape[-1] // groups
    counts = [(n - (k - 1) * d - 1) // s + 1 for n, k, d, s in zip(x.shape[1:], taps, dilation, strides)]
    y = np.zeros((len(x), *counts, filters * groups))
    for place, tap, g in itertools.product(np.ndindex(*counts), np.ndindex(*taps), range(groups)):
        source = [p * s + t * d for p, s, t, d in zip(place, strides, tap, dilation)]
        columns = slice(g * filters, (g + 1) * filters)
        y[:, *place, columns] += x[:, *source, g * inputs : (g + 1) * inputs] @ kernel[*tap, :, columns]
    return y


CONVOLUTIONS = {
    "plain": ((4, 9, 8, 5), (3, 3, 5, 20), (1, 1), [(0, 0), (0, 0)], (1, 1), 1),
    "one channel": ((2, 12, 9, 1), (3, 3, 1, 16), (1, 1), [(1, 1), (1, 1)], (1, 1), 1),
    "strided": ((2, 10, 9, 3), (3, 2, 3, 4), (2, 3), [(0, 1), (2, 0)], (1, 1), 1),
    "strided and dilated": ((2, 23, 3), (3, 3, 4), (4,), [(5, 2)], (6,), 1),
    "tiled": ((2, 6, 7, 3), (2, 2, 3, 4), (2, 2), [(0, 0), (0, 0)], (1, 1), 1),
    "grouped": ((2, 5, 4, 4, 6), (2, 2, 1, 3, 4), (1, 1, 2), [(0, 0), (1, 0), (0, 0)], (2, 1, 1), 2),
    "depthwise": ((2, 7, 7, 4), (3, 3, 1, 8), (2, 1), [(1, 1), (0, 0)], (1, 2), 4),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_conv_and_its_transposes(name):
    shape, kernel_shape, strides, pads, dilation, groups = CONVOLUTIONS[name]
    x, kernel, dx, dk = (rng.normal(size=s) for s in (shape, kernel_shape) * 2)

    def convolve(x, kernel):
        return nn.conv(x, kernel, strides=strides, padding=pads, dilation=dilation, groups=groups)

    def wanted(x, kernel):
        return direct_conv(x, kernel, strides, pads, dilation, groups)

    def with_cotangents(x, kernel, dy):
        y, pullback = plait.vjp(convolve, x, kernel)
        return y, pullback(dy)

    dy = rng.normal(size=wanted(x, kernel).shape)
    y, (gx, gk) = plait.jit(with_cotangents, strict=True)(x, kernel, dy)
    np.testing.assert_allclose(convolve(x, kernel), wanted(x, kernel), atol=1e-12)
    np.testing.assert_allclose(y, wanted(x, kernel), atol=1e-12)
    assert np.vdot(gx, dx) == pytest.approx(np.vdot(dy, wanted(dx, kernel)))
    assert np.vdot(gk, dk) == pytest.approx(np.vdot(dy, wanted(x, dk)))


@pytest.mark.parametrize("padding", ["same", "valid", 1])
def test_conv_transpose_is_the_transpose(padding):
    y, kernel = rng.normal(size=(2, 4, 5, 3)), rng.normal(size=(3, 4, 2, 3))
    back = nn.conv_transpose(y, kernel, strides=2, padding=padding)
    x = rng.normal(size=back.shape)
    assert np.vdot(back, x) == pytest.approx(np.vdot(y, nn.conv(x, kernel, strides=2, padding=padding)))


def test_second_derivatives_in_both_modes():
    def f(x, kernel):
        y = nn.avg_pool(nn.max_pool(nn.conv(x, kernel, padding="same"), 2, strides=1), 2)
        return np.sum(np.sin(nn.conv_transpose(y, kernel, strides=2)))

    plait.check_grad(f, rng.normal(size=(1, 6, 2)), rng.normal(size=(3, 2, 2)), wrt=(0, 1), order=2)


@pytest.mark.cpu
def test_a_convolution_stores_no_windows():
    x, kernel = np.ones((16, 30, 30, 16), "f"), np.ones((3, 3, 16, 32), "f")
    report = plait.explain(lambda x, kernel: np.maximum(nn.conv(x, kernel) + 1, 0), x, kernel)
    assert (len(report.kernels), report.temporary_bytes) == (1, 0)
    assert "div" not in report.stage("llvm").partition("define void @kernel")[2].replace("udiv", "")


@pytest.mark.cpu
def test_the_batch_may_change_without_a_compile_for_each():
    f = plait.jit(plait.grad(lambda x, k: nn.max_pool(nn.conv(x, k), 2).sum(), wrt=1), strict=True)
    kernel = rng.normal(size=(2, 3, 4))
    for batch in range(8, 14):
        x = np.ones((batch, 7, 3))
        np.testing.assert_allclose(f(x, kernel), np.full(kernel.shape, 3.0 * batch))
    assert f.cache_info().compiles == 2


def test_pooling():
    x = rng.normal(size=(2, 5, 3)).astype("f")

    def pool(x):
        return (
            nn.max_pool(x, 2),
            nn.max_pool(x, 3, strides=2, padding="same"),
            nn.avg_pool(x, 2, padding="same"),
        )

    wanted = [[(0, 2), (2, 4)], [(0, 2), (1, 4), (3, 5)], [(0, 2), (2, 4), (4, 5)]]
    for found, spans, combine in zip(pool(x), wanted, (np.max, np.max, np.mean)):
        np.testing.assert_allclose(found, np.stack([combine(x[:, a:b], 1) for a, b in spans], 1), rtol=1e-6)
    oracle.check(pool, x)


def test_the_first_of_equal_maxima_takes_the_gradient():
    gradient = plait.grad(lambda x: nn.max_pool(x, 2).sum())(np.ones((1, 2, 2, 1)))
    assert gradient.ravel().tolist() == [1, 0, 0, 0]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.mark.parametrize("reverse", [False, True])
def test_lstm(reverse):
    x, w, u, b = (rng.normal(size=s) for s in [(3, 5, 2), (2, 16), (4, 16), (16,)])
    mask, wanted = rng.random((3, 5)) < 0.7, np.zeros((3, 5, 4))
    for row in range(3):
        h = c = np.zeros(4)
        for t in range(5)[:: -1 if reverse else 1]:
            if mask[row, t]:
                i, f, g, o = (x[row, t] @ w + h @ u + b).reshape(4, 4)
                c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
                h = sigmoid(o) * np.tanh(c)
            wanted[row, t] = h

    def run(x, w, u, b):
        return nn.lstm(x, w, u, b, mask=mask, reverse=reverse)[0]

    np.testing.assert_allclose(run(x, w, u, b), wanted, atol=1e-12)
    np.testing.assert_allclose(plait.jit(run, strict=True)(x, w, u, b), wanted, atol=1e-12)
    plait.check_grad(run, x, w, u, b, wrt=(0, 1, 2, 3), order=1)


@pytest.mark.parametrize("reset_after", [False, True])
def test_gru(reset_after):
    x, w, u, first = (rng.normal(size=s) for s in [(3, 5, 2), (2, 12), (4, 12), (3, 4)])
    h = first
    for t in range(5):
        z, r = np.split(sigmoid(x[:, t] @ w[:, :8] + h @ u[:, :8]), 2, axis=1)
        recurrent = r * (h @ u[:, 8:]) if reset_after else (r * h) @ u[:, 8:]
        h = z * h + (1 - z) * np.tanh(x[:, t] @ w[:, 8:] + recurrent)

    def run(x, w, u, first):
        return nn.gru(x, w, u, state=first, reset_after=reset_after)[1]

    np.testing.assert_allclose(plait.jit(run, strict=True)(x, w, u, first), h, atol=1e-12)
    plait.check_grad(run, x, w, u, first, wrt=(0, 1, 2, 3), order=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nn.conv(x, np.ones((3, 4, 2))), "does not fit 3 channels"),
        (lambda x: nn.conv(x, np.ones((9, 3, 2))), "does not fit in"),
        (lambda x: nn.conv(x, np.ones((3, 2))), "must have the shapes"),
        (lambda x: nn.max_pool(x, 2, padding="full"), "`padding` must be"),
        (lambda x: nn.avg_pool(x, 2, strides=0), "`strides` must be"),
        (lambda x: nn.lstm(x, np.ones((3, 8)), np.ones((3, 8))), "must have the shapes"),
    ],
)
def test_bad_arguments(call, message):
    for function in (call, plait.jit(call, strict=True)):
        with pytest.raises(ValueError, match=message):
            function(np.ones((2, 5, 3)))


@pytest.mark.cpu
def test_sums_over_batch_and_image_are_shared_by_threads():
    def normalised(x):
        return x - x.mean((0, 1, 2))

    lines = plait.explain(normalised, np.ones((8, 32, 32, 64), np.float32)).stage("threads").splitlines()
    assert not any(line.startswith("  sequential") for line in lines)


def test_the_gradient_of_a_padding_takes_no_memory():
    def total(x, weights):
        return (np.pad(x, 1) * weights).sum()

    assert plait.explain(plait.grad(total), np.ones((300, 300)), np.ones((302, 302))).temporary_bytes == 0


@pytest.mark.cpu
def test_a_wide_kernels_gradient_is_made_where_it_belongs():
    def total(kernel, x):
        return np.sin(nn.conv(x, kernel, padding="same")).sum()

    rng = np.random.default_rng(0)
    kernel, x = rng.normal(size=(3, 3, 120, 64)) / 30, rng.normal(size=(2, 5, 5, 120))
    step = rng.normal(size=kernel.shape) * 1e-6
    change = (total(kernel + step, x) - total(kernel - step, x)) / 2
    assert np.sum(plait.grad(total)(kernel, x) * step) == pytest.approx(change, 1e-6)
    assert plait.explain(plait.grad(total), kernel, x).temporary_bytes < kernel.nbytes
