"""Scripts that nest `try`, `with`, loops and generators deeply, round statements that may raise."""

import random

from generated.grammar import Grammar
from generated.scripts import Script

_CALLS, _NATIVE_SHARE = 12, 0.2

_STATEMENTS = """
    <risk>

    <risk>

    if <item> > 0:
        <block>
    else:
        <block>

    n# = 0
    while n# < 3 + <item>:
        n# += 1
        <loop>

    for k in range(<4|len(x)|int(abs(x[0]) * 4)>):
        <loop>

    for v in <roots(x, log)|until_it_ends(x)>:
        total += v
        <loop>

    with doubling(log):
        <block>

    try:
        <block>
    except <handled>:
        total = 1 - total
        <after>

    try:
        <block>
    finally:
        <finish>

    try:
        <block>
    except <handled>:
        <after>
    except <handled>:
        total = 2 - total
    else:
        <risk>
    finally:
        <finish>"""
_RISKS = """
    k += 1 ; log[0] += total ; total = total * 0.5 + <item> ; assert <item> < 2 ; total += next(rest<, 2.0|>)
    total += math.sqrt(<item>) ; total += x[int(<item> * 4)] ; total += 7 // round(<item>)
    total += checked(<item>, log) ; total += np.linalg.cholesky(np.diag(x[1:3] ** 2 * np.sign(x[1])))[0, 0]
    total += int(np.divide(<item>, np.round(<item>))) ; total += {0: 1.0, 1: 2.0}[round(<item>)]
    total += x[x > <item>].max() ; total += min(v for v in x if v > <item>)
    if <item> > 1: raise <ValueError|KeyError|StopIteration> ; if <item> > 1: return total"""
_RULES = {
    name: {"leaf": text}
    for name, text in {
        "risk": _RISKS,
        "item": "x[<0|1|2|3|4|5>] ; x[k % 6]",
        "block": "<statement>\n\n<statement>\n<statement>",
        "loop": "<block>\n\n<statement>\nif <item> > 0.5: <break|continue>",
        "after": "pass ; pass ; raise ; <risk>",
        "finish": "log[0] = log[0] * 0.5 + total\n\nlog[0] += total\ntotal += checked(<item>, log)",
        "handled": """
            ValueError ; LookupError ; KeyError ; ArithmeticError ; (ZeroDivisionError, IndexError)
            StopIteration ; KeyboardInterrupt ; np.linalg.LinAlgError ; Exception""",
    }.items()
} | {"statement": {"leaf": "<risk>", "nested": _STATEMENTS}}

_DEFINITIONS = {
    "doubling": """
        @contextlib.contextmanager
        def doubling(log):
            log[1] += 1
            try:
                yield
            finally:
                log[1] *= 2""",
    "roots": """
        def roots(x, log):
            try:
                for v in x:
                    yield math.sqrt(v + 1)
            finally:
                log[2] += 1""",
    "until_it_ends": """
        def until_it_ends(x):
            rest = iter(x)
            while True:
                try:
                    v = next(rest)
                except StopIteration:
                    return
                yield v""",
    "checked": """
        def checked(v, log):
            try:
                if v > 1.5:
                    raise KeyError("large")
                return math.sqrt(v + 0.5)
            finally:
                log[2] += 3""",
}


def handler_script(seed):
    rng = random.Random(f"handlers {seed}")
    grammar = Grammar(rng, _RULES, ["nested"] * 5, {"statement": rng.randint(2, 4)})
    body = grammar.expand("total, k, rest = 0.0, 0, iter(x)\n<block>\nreturn total")
    lines = ["def program(x, log):", *(f"    {x}" for x in body.splitlines()), "log = np.zeros(3)"]
    for _ in range(_CALLS):
        least = rng.choice([-6, -1, 1])
        lines.append(f"call(program, np.array({[rng.randint(least, 8) / 4 for _ in range(6)]}), log)")
    source = "\n".join([*grammar.definitions_for(body, _DEFINITIONS), *lines])
    return Script(seed, source, is_native=rng.random() < _NATIVE_SHARE)
