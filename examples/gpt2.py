"""GPT-2 in plain NumPy. With `plait.jit`, the whole greedy decoding loop is one native call.

    python examples/gpt2.py "The capital of France is" "Once upon a time" --precision bfloat16

The model comes from the Hugging Face hub, or from a folder with the same three files.
"""

import argparse
import json
import math
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

import plait

DEFAULT_MODEL = "distilbert/distilgpt2"


@dataclass
class Model:
    embedding: np.ndarray
    positions: np.ndarray
    blocks: list[dict[str, tuple[np.ndarray, np.ndarray]]]
    final_norm: tuple[np.ndarray, np.ndarray]
    heads: int
    epsilon: float
    stop_token: int


def find(name):
    """The folder of a model, which is downloaded unless `name` is a folder."""
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download

    files = ["config.json", "model.safetensors", "tokenizer.json"]
    return Path(snapshot_download(name, allow_patterns=files))


def load(folder):
    config = json.loads((folder / "config.json").read_text())
    tensors = {
        name.removeprefix("transformer."): tensor.astype(np.float32)
        for name, tensor in load_file(folder / "model.safetensors").items()
    }

    def layer(name):
        return tensors[f"{name}.weight"], tensors[f"{name}.bias"]

    parts = ("ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj")
    return Model(
        embedding=tensors["wte.weight"],
        positions=tensors["wpe.weight"],
        blocks=[{part: layer(f"h.{k}.{part}") for part in parts} for k in range(config["n_layer"])],
        final_norm=layer("ln_f"),
        heads=config["n_head"],
        epsilon=config["layer_norm_epsilon"],
        stop_token=config["eos_token_id"],
    )


def linear(x, weight, bias):
    return x @ weight + bias


def layer_norm(x, gain, bias, epsilon):
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = (centred * centred).mean(axis=-1, keepdims=True)
    return centred / np.sqrt(variance + epsilon) * gain + bias


def gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def softmax(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def attention(x, block, keys, values, start, visible):
    """`keys` and `values` are this block's cache, [prompt, head, position, feature], filled up to `start`."""
    batch, heads, _, features = keys.shape
    count = x.shape[1]
    stop = start + count
    projected = linear(x, *block["attn.c_attn"]).reshape(batch, count, 3, heads, features)
    query, key, value = projected.transpose(2, 0, 3, 1, 4)
    keys[:, :, start:stop] = key
    values[:, :, start:stop] = value
    scores = query @ keys[:, :, :stop].swapaxes(-1, -2) / math.sqrt(features)
    mixed = softmax(np.where(visible, scores, -1e4)) @ values[:, :, :stop]
    return linear(mixed.swapaxes(1, 2).reshape(x.shape), *block["attn.c_proj"])


def new_cache(model, batch, length):
    shape = (batch, model.heads, length, model.embedding.shape[1] // model.heads)
    return [(np.empty(shape, np.float32), np.empty(shape, np.float32)) for _ in model.blocks]


def transformer(model, cache, tokens, start, padding):
    """The final states of `tokens`, which stand at column `start` of rows that begin with `padding`."""
    columns = start + np.arange(tokens.shape[1])
    seen = np.arange(start + tokens.shape[1])
    visible = (seen <= columns[:, None]) & (seen >= padding[:, None, None, None])
    x = model.embedding[tokens] + model.positions[np.maximum(columns - padding[:, None], 0)]
    for block, (keys, values) in zip(model.blocks, cache):
        x = x + attention(layer_norm(x, *block["ln_1"], model.epsilon), block, keys, values, start, visible)
        hidden = linear(layer_norm(x, *block["ln_2"], model.epsilon), *block["mlp.c_fc"])
        x = x + linear(gelu(hidden), *block["mlp.c_proj"])
    return layer_norm(x, *model.final_norm, model.epsilon)


def generate(model, prompts, padding, most_tokens):
    """Continue each prompt greedily. A row that has stopped is filled with the stop token."""
    batch, length = prompts.shape
    cache = new_cache(model, batch, length + most_tokens)
    tokens = np.full((batch, most_tokens), model.stop_token)
    stopped = np.zeros(batch, bool)
    state = transformer(model, cache, prompts, 0, padding)[:, -1]
    for step in range(most_tokens):
        best = (state @ model.embedding.T).argmax(axis=-1)
        tokens[:, step] = np.where(stopped, model.stop_token, best)
        stopped |= best == model.stop_token
        if stopped.all() or step == most_tokens - 1:
            break
        state = transformer(model, cache, tokens[:, step, None], length + step, padding)[:, 0]
    return tokens


def perplexity(model, text):
    """Of a vector of tokens, fed one at a time as in decoding."""
    cache, padding = new_cache(model, 1, len(text)), np.zeros(1, np.int64)
    surprise = 0.0
    for k in range(len(text) - 1):
        state = transformer(model, cache, text[None, k, None], k, padding)[0, 0]
        logits = model.embedding @ state
        logits = logits - logits.max()
        surprise += float(np.log(np.exp(logits).sum()) - logits[text[k + 1]])
    return math.exp(surprise / (len(text) - 1))


def pad(prompts):
    """Lists of tokens as a matrix, padded on the left so that they end together, and each row's padding."""
    length = max(map(len, prompts))
    padding = [length - len(prompt) for prompt in prompts]
    return np.array([[0] * count + prompt for count, prompt in zip(padding, prompts)]), np.array(padding)


def until_stop(tokens, stop_token):
    tokens = tokens.tolist()
    return tokens[: tokens.index(stop_token)] if stop_token in tokens else tokens


def main():
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description="Continue some prompts with GPT-2.")
    parser.add_argument("prompts", nargs="*", default=["The best way to learn a language is"])
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a name on the hub, or a folder")
    parser.add_argument("--tokens", type=int, default=40, help="the most to generate for each prompt")
    parser.add_argument("--precision", choices=["float32", "bfloat16", "float16"], default="float32")
    options = parser.parse_args()

    folder = find(options.model)
    model, tokenizer = load(folder), Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompts, padding = pad([tokenizer.encode(text).ids or [model.stop_token] for text in options.prompts])
    if not 0 < options.tokens <= len(model.positions) - prompts.shape[1]:
        parser.error(f"a prompt and its continuation must fit in {len(model.positions)} tokens")

    compiled = plait.jit(generate, strict=True, precision=options.precision)
    compiled(model, prompts, padding, options.tokens)
    start = time.perf_counter()
    tokens = compiled(model, prompts, padding, options.tokens)
    seconds = time.perf_counter() - start

    continuations = [until_stop(row, model.stop_token) for row in tokens]
    for text, continuation in zip(options.prompts, continuations):
        print(f"{text}{tokenizer.decode(continuation)}\n")
    print(f"{sum(map(len, continuations)) / seconds:.0f} tokens/s in {options.precision}")


if __name__ == "__main__":
    main()
