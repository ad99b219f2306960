"""The kernels under torch.compile."""

import torch
from torch.nn import functional

compiled = torch.compile(dynamic=False, fullgraph=True)


@compiled
def rank_2_update(W, lr, h, v, h_neg, v_neg):
    W += lr * (torch.outer(h, v) - torch.outer(h_neg, v_neg))
    return W


@compiled
def softmax(x):
    return torch.softmax(x, dim=-1)


@compiled
def gelu(x):
    return functional.gelu(x, approximate="tanh")


@compiled
def layer_norm(x, gain, bias):
    return functional.layer_norm(x, x.shape[-1:], gain, bias, eps=1e-5)


# Compiling a lone product would only add the cost of guards to the same library call.
matmul = torch.matmul


@compiled
def _stencil_step(u, new):
    new[1:-1, 1:-1] = 0.2 * (u[1:-1, 1:-1] + u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])


def stencil(u, steps):
    # The loop stays in Python because torch.compile would unroll it.
    u, new = u.clone(), u.clone()
    for _ in range(steps):
        _stencil_step(u, new)
        u, new = new, u
    return u


@compiled
def scale_and_shift(x):
    return x * 2 + 1
