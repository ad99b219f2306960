"""Mixed precision against Plait's float32, a product against PyTorch, and GPT-2 against `transformers`."""

from functools import partial

from .. import limits, peers
from ..case import Run
from ..report import Column, column, ratio, table
from . import cases, decoding

CASES = cases.CASES | decoding.CASES
_NUMPY, _WIDE = Run("numpy"), Run("plait")
_NARROW = [Run("plait", "bfloat16"), Run("plait", "float16")]
_TORCH = [Run("torch"), Run("torch", "bfloat16")]
RUNS = [_NUMPY, *_TORCH, _WIDE, *_NARROW]


def _dtype(run):
    return "float32" if run.mode == "value" else run.mode


def applies(run, name):
    if run.peer == "torch":
        return name in decoding.BATCHES or name == "matmul"
    return run.peer == "plait" or name in decoding.CASES


def _product_with_torch(dtype):
    """From float32 to float32, as Plait's is."""
    narrow = getattr(peers.load("torch"), dtype)
    return lambda a, b: (a.to(narrow) @ b.to(narrow)).float()


def implementation(run, case):
    if run.peer == "torch" and case.function is cases.product:
        return _product_with_torch(_dtype(run))
    if run.peer == "torch":
        return decoding.generate_with_transformers(_dtype(run))
    if run.peer == "numpy":
        return case.function(lambda function: function)
    compile = partial(peers.load("plait").jit, strict=True, precision=_dtype(run))
    return case.function(compile) if case in decoding.CASES.values() else compile(case.function)


def _column(results, run, field="seconds"):
    name = "transformers" if run.peer == "torch" else run.peer
    return column(results, run, field, f"{name} {_dtype(run)}")


def _tokens_per_second(times):
    if times is None:
        return None
    measured = decoding.BATCHES.keys() & times.values.keys()
    rates = {name: decoding.BATCHES[name] * decoding.TOKENS / times.values[name] for name in measured}
    return Column(times.title, rates, "{:.0f}".format)


def tables(names, results):
    wide, *narrow = times = [_column(results, run) for run in (_WIDE, *_NARROW)]
    speed_ups = [ratio(wide, other) for other in narrow]
    yield table("Time in each precision", [name for name in names if name in cases.CASES], times + speed_ups)

    peer_times = [column(results, run, "seconds", f"torch {_dtype(run)}") for run in _TORCH]
    yield table(
        "A 1024-cubed product, casts included",
        [name for name in names if name == "matmul"],
        [*peer_times, *times[:2], ratio(peer_times[1], narrow[0])],
    )

    rates = [_tokens_per_second(_column(results, run)) for run in RUNS]
    yield table(
        f"distilgpt2, tokens a second: {decoding.TOKENS} for each prompt, prompt and casts included",
        [name for name in names if name in decoding.BATCHES],
        rates + speed_ups,
    )

    if wide and (name := "gpt2_batch_1") in wide.values:
        rate = limits.read_rate(nbytes := decoding.weights_bytes())
        most, reached = rate / nbytes, decoding.TOKENS / wide.values[name]
        yield (
            f"Reading its {nbytes / 1e6:.0f} MB of weights at {rate / 1e9:.1f} GB/s allows {most:.0f} tokens "
            f"a second. One prompt in float32 reaches {reached / most:.0%} of that."
        )

    perplexities = [_column(results, run, "number") for run in (_NUMPY, _WIDE, *_NARROW)]
    yield table(
        "distilgpt2, perplexity",
        [name for name in names if name == "gpt2_perplexity"],
        [entry._replace(show="{:.3f}".format) for entry in perplexities if entry],
    )
