"""The gradients in PyTorch. torch.compile unrolls loops, so it gets each body and Python keeps the loop."""

import torch
from torch import sigmoid, tanh

compiled = torch.compile(dynamic=False, fullgraph=True)


def gradient(function):
    def differentiate(parameters, *rest):
        if isinstance(parameters, list):
            return torch.autograd.grad(function([p.requires_grad_() for p in parameters], *rest), parameters)
        return torch.autograd.grad(function(parameters.requires_grad_(), *rest), parameters)[0]

    return differentiate


@gradient
@compiled
def rosenbrock(x):
    return torch.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@gradient
@compiled
def gaussian_mixture(parameters, data):
    logits, means, log_scales = parameters
    z = (data[:, None, :] - means) * torch.exp(-log_scales)
    log_density = -0.5 * (z**2).sum(-1) - log_scales.sum(-1)
    return -torch.logsumexp(log_density + logits.log_softmax(-1), -1).mean()


@gradient
@compiled
def mlp(parameters, x, one_hot):
    W1, b1, W2, b2, W3, b3 = parameters
    logits = tanh(tanh(x @ W1 + b1) @ W2 + b2) @ W3 + b3
    return -torch.sum(one_hot * logits.log_softmax(-1)) / len(x)


@compiled
def _lstm_cell(W, U, b, h, c, x, target):
    forget, admit, candidate, emit = (x @ W + h @ U + b).chunk(4, dim=1)
    c = sigmoid(forget) * c + sigmoid(admit) * tanh(candidate)
    h = sigmoid(emit) * tanh(c)
    return h, c, torch.mean((h - target) ** 2)


@gradient
def lstm(parameters, sequence, targets):
    # A first state that needs no gradient would make the cell compile twice.
    h, c = (torch.zeros_like(targets[0], requires_grad=True) for _ in range(2))
    loss = 0.0
    for x, target in zip(sequence, targets):
        h, c, error = _lstm_cell(*parameters, h, c, x, target)
        loss = loss + error
    return loss


@compiled
def _runge_kutta_step(stiffness, y, dt):
    def slope(y):
        angle, speed = y[0], y[1]
        return torch.stack(
            [speed, -stiffness * torch.sin(angle) - 0.1 * speed + 0.2 * (angle.mean() - angle)]
        )

    k1 = slope(y)
    k2 = slope(y + dt / 2 * k1)
    k3 = slope(y + dt / 2 * k2)
    k4 = slope(y + dt * k3)
    return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


@gradient
def pendulums(stiffness, start, dt, steps):
    y = torch.stack([start, torch.zeros_like(start)]).requires_grad_()
    for _ in range(steps):
        y = _runge_kutta_step(stiffness, y, dt)
    return torch.sum(y**2)


@compiled
def _diffusion_step(u):
    centre = u[1:-1, 1:-1]
    laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * centre
    return u + torch.nn.functional.pad(0.1 * (1 + 0.5 * centre * centre) * laplacian, (1, 1, 1, 1))


@gradient
def nonlinear_diffusion(u, steps):
    for _ in range(steps):
        u = _diffusion_step(u)
    return torch.sum(u**2)


@torch.compile(dynamic=True, fullgraph=True)
def _eliminate(A):
    """Peel off the first row and column. Writing in place would spoil values that the gradient needs."""
    factors = A[1:, 0] / A[0, 0]
    return A[1:, 1:] - torch.outer(factors, A[0, 1:]), torch.sum(A[0] ** 2) + torch.sum(factors**2)


@gradient
def lu(A):
    total = 0.0
    while len(A) > 1:
        # Sizes 0 and 1 are never dynamic, so the last steps would each compile again.
        A, finished = _eliminate(A) if len(A) > 2 else _eliminate.__wrapped__(A)
        total = total + finished
    return total + torch.sum(A**2)
