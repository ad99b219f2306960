"""Plait gets plain NumPy, written with `@` and a softmax.
PyTorch uses its fused kernel.
"""

import functools

import numpy as np

from . import peers
from .case import Case, Run
from .report import column, ratio, table

TITLE = "Attention"
_HEADS, _TOKENS, _FEATURES = 4, 4096, 64
_SCALE = _FEATURES**-0.5


def _softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def full(q, k, v):
    return _softmax(q @ k.swapaxes(-1, -2) * _SCALE) @ v


def causal(q, k, v):
    is_seen = np.tril(np.ones((q.shape[-2], k.shape[-2]), bool))
    return _softmax(np.where(is_seen, q @ k.swapaxes(-1, -2) * _SCALE, -np.inf)) @ v


def gradient(q, k, v):
    """Of half the sum of the squared results, by hand. The others differentiate."""
    weights = _softmax(q @ k.swapaxes(-1, -2) * _SCALE)
    result = weights @ v
    of_scores = weights * (result @ v.swapaxes(-1, -2) - (result * result).sum(-1, keepdims=True)) * _SCALE
    return of_scores @ k, of_scores.swapaxes(-1, -2) @ q, weights.swapaxes(-1, -2) @ result


def _arguments():
    return tuple(np.random.default_rng(0).standard_normal((3, 1, _HEADS, _TOKENS, _FEATURES), np.float32))


CASES = {f"attention_{x.__name__}": Case(x, _arguments, 1e-3) for x in (full, causal, gradient)}
RUNS = [Run("numpy"), Run("torch"), Run("plait")]
EAGER_PEERS = ("torch",)


def _with_torch(function):
    torch = peers.load("torch")
    fused = torch.nn.functional.scaled_dot_product_attention

    def slopes(*given):
        given = [x.detach().requires_grad_() for x in given]
        with torch.enable_grad():
            return torch.autograd.grad(fused(*given).square().sum() / 2, given)

    return slopes if function is gradient else functools.partial(fused, is_causal=function is causal)


def implementation(run, case):
    if run.peer != "plait":
        return case.function if run.peer == "numpy" else _with_torch(case.function)
    plait = peers.load("plait")
    if case.function is gradient:
        return plait.grad(lambda q, k, v: (full(q, k, v) ** 2).sum() / 2, (0, 1, 2))
    return plait.jit(case.function, strict=True)


def section(names, results):
    numpy, torch, plait = (column(results, run) for run in RUNS)
    title = f"{_HEADS} heads of {_FEATURES} features, on {_TOKENS:,} tokens"
    yield table(title, names, [numpy, torch, plait, ratio(torch, plait)])
