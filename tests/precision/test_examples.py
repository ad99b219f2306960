"""The GPT-2 and digits examples."""

import json

import numpy as np
import pytest

import plait

WIDTH, VOCABULARY, LAYERS = 32, 97, 2
PROMPTS = [[5, 17, 3, 60, 8], [44, 2], [9, 9, 71]]


@pytest.fixture(scope="module")
def gpt2():
    pytest.importorskip("safetensors")
    from examples import gpt2

    return gpt2


@pytest.fixture
def model(gpt2, tmp_path):
    from safetensors.numpy import save_file

    rng = np.random.default_rng(0)
    shapes = {"ln_f": (WIDTH,)}
    for k in range(LAYERS):
        shapes |= {f"h.{k}.ln_1": (WIDTH,), f"h.{k}.ln_2": (WIDTH,)}
        shapes |= {f"h.{k}.attn.c_attn": (WIDTH, 3 * WIDTH), f"h.{k}.attn.c_proj": (WIDTH, WIDTH)}
        shapes |= {f"h.{k}.mlp.c_fc": (WIDTH, 4 * WIDTH), f"h.{k}.mlp.c_proj": (4 * WIDTH, WIDTH)}
    tensors = {
        "wte.weight": rng.normal(0, 0.2, (VOCABULARY, WIDTH)),
        "wpe.weight": rng.normal(0, 0.2, (32, WIDTH)),
    }
    for name, shape in shapes.items():
        tensors[f"{name}.weight"] = rng.normal(len(shape) == 1, 0.2, shape)
        tensors[f"{name}.bias"] = rng.normal(0, 0.05, shape[-1])
    saved = {f"transformer.{name}": tensor.astype(np.float32) for name, tensor in tensors.items()}
    save_file(saved, tmp_path / "model.safetensors")
    config = {"n_layer": LAYERS, "n_head": 4, "layer_norm_epsilon": 1e-5, "eos_token_id": VOCABULARY - 1}
    (tmp_path / "config.json").write_text(json.dumps(config))
    return gpt2.load(gpt2.find(tmp_path))


def without_cache_or_padding(gpt2, model, prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        cache = gpt2.new_cache(model, 1, len(tokens))
        states = gpt2.transformer(model, cache, np.array([tokens]), 0, np.zeros(1, int))
        tokens.append(int((model.embedding @ states[0, -1]).argmax()))
    return np.array(tokens[len(prompt) :])


def test_decoding_a_batch_is_one_native_call_that_stops(gpt2, model):
    expected = [without_cache_or_padding(gpt2, model, prompt, 12) for prompt in PROMPTS]
    model.stop_token = int(expected[0][4])
    compiled = plait.jit(gpt2.generate, strict=True)
    arguments = model, *gpt2.pad(PROMPTS), 12
    for row, wanted in zip(compiled(*arguments), expected, strict=True):
        kept = gpt2.until_stop(wanted, model.stop_token)
        assert row.tolist() == kept + [model.stop_token] * (12 - len(kept))
    assert not plait.explain(compiled, *arguments).library_calls


def test_weights_are_cast_once_and_stored_in_16_bits(gpt2, model):
    compiled = plait.jit(gpt2.generate, strict=True, precision=plait.MixedPrecision(force=True))
    explanation = plait.explain(compiled, model, *gpt2.pad(PROMPTS[:1]), 12)
    assert not [cast for cast in explanation.casts if "an input" in str(cast) and "in a loop" in str(cast)]
    copies = [
        array for array in explanation.temporaries if len(array.shape) == 2 and min(array.shape) >= WIDTH
    ]
    assert [array.dtype.name for array in copies] == ["bfloat16"] * (4 * LAYERS + 1)


def test_perplexity_in_bfloat16(gpt2, model):
    text = np.random.default_rng(1).integers(0, VOCABULARY, 30)
    compiled = plait.jit(gpt2.perplexity, strict=True, precision=plait.MixedPrecision(force=True))
    assert compiled(model, text) == pytest.approx(gpt2.perplexity(model, text), rel=0.01)


def test_digits_are_learnt_as_well_in_less_memory():
    pytest.importorskip("sklearn")
    from examples.digits_precision import train

    wide_accuracy, wide_bytes = train("float32")
    assert wide_accuracy > 0.95
    for precision in ("bfloat16", "float16"):
        accuracy, stored = train(precision)
        assert accuracy == pytest.approx(wide_accuracy, abs=0.01)
        assert stored <= 0.65 * wide_bytes
