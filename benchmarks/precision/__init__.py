"""It downloads `distilbert/distilgpt2`. The speed-ups are over Plait's float32.
On a CPU without float16 products, float16 is used only where it saves memory traffic. Every time includes the
casts, and that of greedy decoding includes the prompt. Decoding one prompt varies most from run to run.
"""

from functools import partial

from .. import limits, peers
from ..case import Measurement, Run
from ..report import Column, column, prose, ratio, show_bytes, table
from . import cases, decoding

TITLE = "Mixed precision"
TIME_LIMIT = 60
CASES = cases.CASES | decoding.CASES
_NUMPY, _WIDE = Run("numpy"), Run("plait")
_NARROW = [Run("plait", "bfloat16"), Run("plait", "float16")]
_TORCH = [Run("torch"), Run("torch", "bfloat16")]
RUNS = [_NUMPY, *_TORCH, _WIDE, *_NARROW]
EAGER_PEERS = ("torch",)
_ONE_PROMPT = "gpt2_batch_1"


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


def machine_rates(names, scale):
    if _ONE_PROMPT not in names:
        return {}
    nbytes = decoding.weights_bytes()
    return {"read": Measurement(number=limits.read_rate(nbytes)), "weights": Measurement(number=nbytes)}


def _tokens_per_second(results, run):
    times = column(results, run).among(decoding.BATCHES)
    rates = {name: decoding.BATCHES[name] * decoding.TOKENS / x for name, x in times.values.items()}
    return Column(run.title.replace("PyTorch", "transformers"), rates, "{:.0f}".format)


def _bound_on_decoding(results):
    machine, reached = limits.rates(results), _tokens_per_second(results, _WIDE).values.get(_ONE_PROMPT)
    if not reached or not {"read", "weights"} <= machine.values.keys():
        return ""
    most = machine.values["read"] / machine.values["weights"]
    return (
        f"Reading the {show_bytes(machine.values['weights'])} of weights at this run's {machine.at('read')} "
        f"GB/s allows {most:.0f} tokens a second. "
        f"One prompt in float32 reaches {reached / most:.0%} of that."
    )


def section(names, results):
    wide = column(results, _WIDE, title="float32")
    speed_ups = [ratio(wide, column(results, run)).titled(f"Speed-up, {run.mode}") for run in _NARROW]
    yield table("", list(cases.CASES), [wide, *speed_ups])
    yield table("1024 cubed", ["matmul"], [column(results, run) for run in (*_TORCH, _WIDE, _NARROW[0])])
    rates = [_tokens_per_second(results, run) for run in RUNS]
    yield table(f"Tokens a second, {decoding.TOKENS} for each prompt", list(decoding.BATCHES), rates)
    yield _bound_on_decoding(results)
    scores = {run: column(results, run, "number")._replace(show="{:.2f}".format) for run in (_WIDE, *_NARROW)}
    listed = ", ".join(f"{score.at('gpt2_perplexity')} in {_dtype(run)}" for run, score in scores.items())
    yield prose(f"Perplexity on a fixed text is {listed}.")


def headlines(results):
    runs = _WIDE, _NARROW[0], *_TORCH
    wide, narrow, peer_wide, peer_narrow = (_tokens_per_second(results, run).at(_ONE_PROMPT) for run in runs)
    yield (
        "GPT-2 decoding in plain NumPy",
        f"{wide} tokens a second, or {narrow} in bfloat16; "
        f"`transformers` makes {peer_wide}, or {peer_narrow}",
    )
