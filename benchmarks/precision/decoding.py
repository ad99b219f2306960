"""Greedy decoding with distilgpt2, which is downloaded from the Hugging Face hub on first use."""

import functools
from pathlib import Path

import numpy as np

from ..case import Case

TOKENS = 64
PROMPTS = (
    "The best way to learn a language is",
    "When the ferry reached the island,",
    "A compiler is a program that",
    "She opened the letter and",
)


def _example():
    """Imported late, so that the other suites need none of its packages."""
    from examples import gpt2

    return gpt2


@functools.cache
def _folder():
    return _example().find(_example().DEFAULT_MODEL)


@functools.cache
def _model():
    return _example().load(_folder())


def weights_bytes():
    """Those that each step reads, in float32."""
    model = _model()
    return model.embedding.nbytes + sum(
        x.nbytes for block in model.blocks for pair in block.values() for x in pair
    )


def _encode(text):
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(_folder() / "tokenizer.json")).encode(text).ids


def _prompts(batch):
    return _example().pad([_encode(text) for text in PROMPTS[:batch]])


def generate(compile):
    compiled, model = compile(_example().generate), _model()
    return lambda prompts, padding: compiled(model, prompts, padding, TOKENS)


def perplexity(compile):
    return functools.partial(compile(_example().perplexity), _model())


def text():
    return np.array(_encode(Path(__file__).with_name("text.txt").read_text().strip()))


def generate_with_transformers(dtype):
    import torch
    from transformers import GPT2LMHeadModel

    model = GPT2LMHeadModel.from_pretrained(_folder(), dtype=getattr(torch, dtype)).eval()

    def call(prompts, padding):
        length, stop_token = prompts.shape[1], model.config.eos_token_id
        mask = torch.arange(length) >= padding[:, None]
        with torch.inference_mode():
            tokens = model.generate(
                prompts, attention_mask=mask, max_new_tokens=TOKENS, do_sample=False, pad_token_id=stop_token
            )
        return tokens[:, length:]

    return call


BATCHES = {f"gpt2_batch_{batch}": batch for batch in (1, 4)}
# Asking for fresh arguments times the fewest calls, which keeps the slow peers within the time limit.
CASES = {
    name: Case(generate, functools.partial(_prompts, batch), 0, needs_fresh_arguments=True, is_chaotic=True)
    for name, batch in BATCHES.items()
}
CASES["gpt2_perplexity"] = Case(perplexity, lambda: (text(),), 0.01, answer_only=True)
