"""The kernels in numexpr. Reductions stay in NumPy, where they are faster.

Constants go in as float32 variables, since a float literal would widen the whole expression.
"""

import numpy as np
from numexpr import evaluate

f32 = np.float32


def rank_2_update(W, lr, h, v, h_neg, v_neg):
    operands = dict(W=W, lr=f32(lr), h=h[:, None], v=v, h_neg=h_neg[:, None], v_neg=v_neg)
    return evaluate("W + lr * (h * v - h_neg * v_neg)", operands, out=W)


def softmax(x):
    e = evaluate("exp(x - top)", dict(x=x, top=x.max(axis=-1, keepdims=True)))
    return evaluate("e / total", dict(e=e, total=e.sum(axis=-1, keepdims=True)), out=e)


def gelu(x):
    operands = dict(x=x, half=f32(0.5), a=f32(0.7978845608), b=f32(0.044715))
    return evaluate("half * x * (1 + tanh(a * (x + b * x * x * x)))", operands)


def layer_norm(x, gain, bias):
    mean = x.mean(axis=-1, keepdims=True)
    squares = evaluate("(x - mean) ** 2", dict(x=x, mean=mean))
    scale = 1 / np.sqrt(squares.mean(axis=-1, keepdims=True) + 1e-5)
    operands = dict(x=x, mean=mean, scale=scale, gain=gain, bias=bias)
    return evaluate("(x - mean) * scale * gain + bias", operands, out=squares)


def stencil(u, steps):
    u, new = u.copy(), u.copy()
    for _ in range(steps):
        operands = dict(
            k=f32(0.2), c=u[1:-1, 1:-1], s=u[2:, 1:-1], n=u[:-2, 1:-1], e=u[1:-1, 2:], w=u[1:-1, :-2]
        )
        evaluate("k * (c + s + n + e + w)", operands, out=new[1:-1, 1:-1])
        u, new = new, u
    return u


def scale_and_shift(x):
    return evaluate("x * 2 + 1", dict(x=x))
