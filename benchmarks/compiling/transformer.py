"""A transformer's training step with Adam. Its arrays are small, so that running it costs next to nothing."""

import numpy as np

BATCH, LENGTH, WIDTH, HEADS, WORDS = 4, 32, 64, 4, 256
_LAYER = {
    "attention_gain": (WIDTH,),
    "attention_shift": (WIDTH,),
    "query": (WIDTH, WIDTH),
    "key": (WIDTH, WIDTH),
    "value": (WIDTH, WIDTH),
    "mix": (WIDTH, WIDTH),
    "hidden_gain": (WIDTH,),
    "hidden_shift": (WIDTH,),
    "up": (WIDTH, 4 * WIDTH),
    "up_bias": (4 * WIDTH,),
    "down": (4 * WIDTH, WIDTH),
    "down_bias": (WIDTH,),
}


def arguments(layers):
    """The weights, Adam's two moments, the tokens and the targets. The first group is the embeddings."""
    rng = np.random.default_rng(0)
    groups = [{"words": (WORDS, WIDTH), "places": (LENGTH, WIDTH)}, *[_LAYER] * layers]

    def filled(fill):
        return [{name: fill(shape) for name, shape in group.items()} for group in groups]

    weights = filled(lambda shape: rng.standard_normal(shape, np.float32) / 10)
    means, squares = (filled(lambda shape: np.full(shape, 0, np.float32)) for _ in range(2))
    return weights, means, squares, *(rng.integers(0, WORDS, (BATCH, LENGTH)) for _ in range(2))


def loss_in(xp):
    """The loss, written with `numpy` or `jax.numpy`."""

    def normalised(x, gain, shift):
        centred = x - x.mean(-1, keepdims=True)
        return centred / xp.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * gain + shift

    def heads(x):
        return x.reshape(BATCH, LENGTH, HEADS, -1).transpose(0, 2, 1, 3)

    def attention(x, layer):
        scores = heads(x @ layer["query"]) @ heads(x @ layer["key"]).transpose(0, 1, 3, 2)
        scores = xp.where(xp.tri(LENGTH, dtype=bool), scores * (WIDTH // HEADS) ** -0.5, -1e9)
        weights = xp.exp(scores - scores.max(-1, keepdims=True))
        mixed = weights / weights.sum(-1, keepdims=True) @ heads(x @ layer["value"])
        return mixed.transpose(0, 2, 1, 3).reshape(x.shape) @ layer["mix"]

    def hidden(x, layer):
        x = x @ layer["up"] + layer["up_bias"]
        return 0.5 * x * (1 + xp.tanh(0.7978846 * (x + 0.044715 * x**3))) @ layer["down"] + layer["down_bias"]

    def loss(weights, tokens, targets):
        x = weights[0]["words"][tokens] + weights[0]["places"]
        for layer in weights[1:]:
            x = x + attention(normalised(x, layer["attention_gain"], layer["attention_shift"]), layer)
            x = x + hidden(normalised(x, layer["hidden_gain"], layer["hidden_shift"]), layer)
        logits = x @ weights[0]["words"].T
        logits = logits - logits.max(-1, keepdims=True)
        chosen = xp.take_along_axis(logits, targets[..., None], -1)[..., 0]
        return (xp.log(xp.exp(logits).sum(-1)) - chosen).mean()

    return loss


def step_in_plait():
    import plait

    value_and_gradients = plait.value_and_grad(loss_in(np))

    def step(weights, means, squares, tokens, targets):
        value, gradients = value_and_gradients(weights, tokens, targets)
        for weight, mean, square, gradient in zip(weights, means, squares, gradients):
            for name in weight:
                mean[name] += 0.1 * (gradient[name] - mean[name])
                square[name] += 0.001 * (gradient[name] ** 2 - square[name])
                weight[name] -= 0.001 * mean[name] / (np.sqrt(square[name]) + 1e-8)
        return value

    return plait.jit(step, strict=True)


def step_in_jax():
    import jax
    import jax.numpy as jnp

    def step(weights, means, squares, tokens, targets):
        value, gradients = jax.value_and_grad(loss_in(jnp))(weights, tokens, targets)
        means = jax.tree.map(lambda m, g: m + 0.1 * (g - m), means, gradients)
        squares = jax.tree.map(lambda v, g: v + 0.001 * (g**2 - v), squares, gradients)
        weights = jax.tree.map(lambda w, m, v: w - 0.001 * m / (jnp.sqrt(v) + 1e-8), weights, means, squares)
        return value, weights, means, squares

    compiled = jax.jit(step)
    return lambda *arguments: jax.block_until_ready(compiled(*arguments))[0]
