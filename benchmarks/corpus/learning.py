"""Clustering, regression and small neural networks."""

import numpy as np

from .program import arguments_of


def weights(rng, *shape):
    return (rng.standard_normal(shape) / np.sqrt(np.prod(shape[:-1]))).astype(np.float32)


def relu(x):
    return np.maximum(x, 0)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def kmeans(points, k, max_iterations):
    centres = points[:k].copy()
    labels = np.full(len(points), -1)
    for _ in range(max_iterations):
        nearest = np.argmin(((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2), axis=1)
        if np.array_equal(nearest, labels):
            break
        labels = nearest
        for cluster in range(k):
            members = points[labels == cluster]
            if len(members) > 0:
                centres[cluster] = members.mean(axis=0)
    return centres, labels


@arguments_of(kmeans, large_size=3000)
def _kmeans(rng, n):
    return rng.standard_normal((4 * n, 6)), 5, 20


def nearest_neighbour_regression(train, targets, queries, k):
    squared = np.sum(queries**2, axis=1)[:, None] - 2 * queries @ train.T + np.sum(train**2, axis=1)
    nearest = np.argsort(squared, axis=1)[:, :k]
    closeness = 1 / (1 + np.take_along_axis(squared, nearest, axis=1))
    return (closeness * targets[nearest]).sum(1) / closeness.sum(1)


@arguments_of(nearest_neighbour_regression, large_size=1100)
def _nearest_neighbour_regression(rng, n):
    return rng.random((2 * n, 8)), rng.random(2 * n), rng.random((n, 8)), 3


def logistic_regression(X, y, learning_rate, epochs):
    w, bias = np.zeros(X.shape[1]), 0
    losses = []
    for _ in range(epochs):
        p = sigmoid(X.dot(w) + bias)
        losses.append(-np.mean(y * np.log(p) + (1 - y) * np.log1p(-p)))
        w -= learning_rate * X.T.dot(p - y) / len(y)
        bias -= learning_rate * np.mean(p - y)
    return w, bias, np.asarray(losses)


@arguments_of(logistic_regression, large_size=3000)
def _logistic_regression(rng, n):
    return rng.standard_normal((4 * n, 20)), rng.integers(0, 2, 4 * n), 0.5, 100


def lasso_coordinate_descent(X, y, penalty, sweeps):
    beta = np.zeros(X.shape[1])
    residual = y.copy()
    norms = (X * X).sum(axis=0)
    for _ in range(sweeps):
        for j in range(len(beta)):
            rho = X[:, j] @ residual + norms[j] * beta[j]
            new = np.sign(rho) * max(abs(rho) - penalty, 0) / norms[j]
            if new != beta[j]:
                residual -= (new - beta[j]) * X[:, j]
                beta[j] = new
    return beta


@arguments_of(lasso_coordinate_descent, large_size=300, loop_heavy=True)
def _lasso_coordinate_descent(rng, n):
    return np.asfortranarray(rng.standard_normal((2 * n, n))), rng.standard_normal(2 * n), 1.0, 40


def mlp_inference(x, layers):
    for W, b in layers[:-1]:
        x = relu(x @ W + b)
    W, b = layers[-1]
    return softmax(x @ W + b)


@arguments_of(mlp_inference, large_size=900, rtol=1e-4)
def _mlp_inference(rng, n):
    widths = [(n, 2 * n), (2 * n, n), (n, 10)]
    layers = [(weights(rng, a, b), weights(rng, b)) for a, b in widths]
    return rng.random((n + 1, n), dtype=np.float32), layers


class Dense:
    def __init__(self, W):
        self.W = W
        self.b = np.zeros(W.shape[1], W.dtype)

    def forward(self, x):
        self.x = x
        self.y = np.tanh(x @ self.W + self.b)
        return self.y

    def backward(self, gradient, learning_rate):
        gradient = gradient * (1 - self.y**2)
        upstream = gradient @ self.W.T
        self.W -= learning_rate * self.x.T @ gradient
        self.b -= learning_rate * gradient.sum(axis=0)
        return upstream


def train_by_backpropagation(layers, X, labels, batch_size):
    total = 0.0
    for start in range(0, len(X), batch_size):
        x, y = X[start : start + batch_size], labels[start : start + batch_size]
        for layer in layers:
            x = layer.forward(x)
        gradient = softmax(x)
        total += -np.log(gradient[np.arange(len(y)), y]).sum()
        gradient[np.arange(len(y)), y] -= 1
        for layer in reversed(layers):
            gradient = layer.backward(gradient, 0.1 / len(y))
    return total / len(X)


@arguments_of(train_by_backpropagation, large_size=128, rtol=1e-3)
def _train_by_backpropagation(rng, n):
    layers = [Dense(weights(rng, n, 2 * n)), Dense(weights(rng, 2 * n, 5))]
    samples = n * n + 3
    return layers, rng.standard_normal((samples, n), dtype=np.float32), rng.integers(0, 5, samples), n // 2


def convolve_pixels(images, filters):
    size = filters.shape[0]
    batch, height, width, _ = images.shape
    out = np.empty((batch, height - size + 1, width - size + 1, filters.shape[3]), dtype=images.dtype)
    for y in range(out.shape[1]):
        for x in range(out.shape[2]):
            patch = images[:, y : y + size, x : x + size, :]
            out[:, y, x] = np.sum(patch[..., np.newaxis] * filters, axis=(1, 2, 3))
    return out


def pool_pixels(maps):
    out = np.zeros([maps.shape[0], maps.shape[1] // 2, maps.shape[2] // 2, maps.shape[3]], maps.dtype)
    for y in range(out.shape[1]):
        for x in range(out.shape[2]):
            out[:, y, x, :] = maps[:, 2 * y : 2 * y + 2, 2 * x : 2 * x + 2].max(axis=(1, 2))
    return out


def convolutional_classifier(images, first, second, dense):
    x = pool_pixels(relu(convolve_pixels(images, first)))
    x = pool_pixels(relu(convolve_pixels(x, second)))
    return softmax(x.reshape(len(x), -1) @ dense)


@arguments_of(convolutional_classifier, large_size=48, small_sizes=(10, 13, 19), rtol=1e-4, loop_heavy=True)
def _convolutional_classifier(rng, n):
    side = ((n - 2) // 2 - 2) // 2
    images = rng.random((n // 4, n, n, 3), dtype=np.float32)
    return images, weights(rng, 3, 3, 3, 8), weights(rng, 3, 3, 8, 16), weights(rng, side * side * 16, 10)


def batch_norm(x, eps=1e-5):
    return (x - np.mean(x, axis=(0, 1, 2))) / np.sqrt(np.var(x, axis=(0, 1, 2)) + eps)


def residual_block(x, squeeze, spatial, expand):
    batch, height, width, _ = x.shape
    padded = np.zeros((batch, height + 2, width + 2, squeeze.shape[1]), dtype=x.dtype)
    padded[:, 1:-1, 1:-1] = relu(batch_norm(x @ squeeze))
    return relu(x + batch_norm(relu(batch_norm(convolve_pixels(padded, spatial))) @ expand))


@arguments_of(residual_block, large_size=28, rtol=1e-3, loop_heavy=True)
def _residual_block(rng, n):
    x = rng.random((n // 3, n, n + 1, 32), dtype=np.float32)
    return x, weights(rng, 32, 16), weights(rng, 3, 3, 16, 16), weights(rng, 16, 32)


def causal_attention(x, projection, heads):
    length, width = x.shape
    q, k, v = (part.reshape(length, heads, -1).transpose(1, 0, 2) for part in np.split(x @ projection, 3, -1))
    scores = q @ k.swapaxes(-1, -2) / (width // heads) ** 0.5
    scores = np.where(np.tril(np.ones((length, length), dtype=bool)), scores, -np.inf)
    return (softmax(scores) @ v).transpose(1, 0, 2).reshape(length, width)


@arguments_of(causal_attention, large_size=1100, rtol=1e-4)
def _causal_attention(rng, n):
    return rng.standard_normal((n, 64), dtype=np.float32), weights(rng, 64, 192), 4


def gated_recurrent_unit(inputs, W, U):
    n = U.shape[0]
    h = np.zeros((inputs.shape[1], n), dtype=inputs.dtype)
    states = []
    for x in inputs:
        from_input, from_state = x @ W, h @ U
        gates = sigmoid(from_input[:, : 2 * n] + from_state[:, : 2 * n])
        update, reset = gates[:, :n], gates[:, n:]
        h = update * h + (1 - update) * np.tanh(from_input[:, 2 * n :] + reset * from_state[:, 2 * n :])
        states.append(h)
    return np.stack(states, axis=1)


@arguments_of(gated_recurrent_unit, large_size=96, rtol=1e-4)
def _gated_recurrent_unit(rng, n):
    inputs = rng.standard_normal((8 * n, n // 3, 12), dtype=np.float32)
    return inputs, weights(rng, 12, 3 * n), weights(rng, n, 3 * n)
