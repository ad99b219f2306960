"""Scripts that put arrays and objects in containers of run-time size, and keep them under other names too."""

import random
import textwrap

from generated.scripts import Script

_HEAD = """
class State:
    def __init__(self, u):
        self.u, self.history = u, []
class Box:
    def __init__(self, value):
        self.value = value
def program(x, n, s):
    u, v, big = x * 2, x + 1, np.arange(8.0) + x[0]
    h, g, pairs, d = {first}, [], [], {{}}
    r, q, boxes, others = {box}, {box}, [], []
    e = x[1]
{body}
    return {results}
s = State(np.ones(4))
call(program, np.array([0.3, 0.9, 0.1, 0.7]), 3, s)
call(program, np.array([0.8, 0.2, 0.6, 0.4]), 4, State(np.zeros(4)))
call(program, np.array([0.1, 0.6, 0.9, 0.2, 0.5, 0.3, 0.7, 0.4])[::2], 1, State(np.zeros(4)))
call(program, np.array([0.6, 0.7, 0.2, 0.1]), 0, s)
"""
_BOXES = [("[e]", "{}[0]"), ("{'value': e}", "{}['value']"), ("Box(e)", "{}.value")]
_ARRAYS = [
    "u",
    "u",
    "u",
    "v",
    "v",
    "x",
    "s.u",
    "u * 1.5",
    "v + e",
    "u.copy()",
    "u[::-1]",
    "big[2:6]",
    "big[::2]",
]
_ARRAYS += ["(h[-1] if h else v)", "(g[0] if g else u)", "(u if e > 0.5 else v)", "u.reshape(2, 2).ravel()"]


class _Writer:
    def __init__(self, rng):
        self.rng, (self.box, self.field) = rng, rng.choice(_BOXES)
        kinds = [self.about_arrays] * 3 + [self.about_objects]
        self.kinds = [rng.choice(kinds), rng.choice(kinds)]
        self.writes, self.is_keyed, self.is_framed = (rng.random() < x for x in (0.3, 0.25, 0.25))

    def about_arrays(self):
        array = self.rng.choice(_ARRAYS)
        lines = [f"{name} = {array}" for name in ("u", "u", "v", "s.u")] + ["u = u * 1.5", "big = big + e"]
        lines += [f"{name}.append({array})" for name in ("h", "h", "h", "g", "s.history")]
        lines += [f"pairs.append((e, {array}))", "u, v = v, u", "if h: v = h.pop()"]
        lines += [f"d[int(e * 3)] = {array}", "u = d.get(int(e * 2), u)"] * self.is_keyed * 2
        return lines + ["u += 1", "v[0] = e", "big[3] += 1", "if h: h[-1][1] += 1"] * self.writes

    def about_objects(self):
        name = self.rng.choice("rq")
        lines = [f"{name} = {self.box}"] * 2 + [f"boxes.append({name})"] * 2 + [f"others.append({name})"]
        lines += ["r = q", f"if boxes: {name} = boxes[0]", f"boxes.append({self.box})"]
        return lines + [f"{self.field.format(name)} += 1"] * 2 * self.writes

    def block(self, depth):
        return "\n".join(self.statement(depth) for _ in range(self.rng.randint(1, 3 if depth else 4)))

    def statement(self, depth):
        rng = self.rng
        if self.is_framed and rng.random() < 0.12:
            return "awkward()"
        if rng.random() > (0.7, 0.3, 0.15, 0)[depth]:
            return rng.choice(rng.choice(self.kinds)())
        loop, body = (
            f"for k{depth} in range(n):\n    e = x[k{depth}]",
            textwrap.indent(self.block(depth + 1), "    "),
        )
        header = rng.choice([loop] * (3 if depth == 0 else 1) + ["if e > 0.5:", "if e < 0.75:"])
        if header != loop and rng.random() < 0.4:
            body += "\nelse:\n" + textwrap.indent(self.block(depth + 1), "    ")
        return f"{header}\n{body}"


def aliasing_script(seed):
    rng = random.Random(f"aliases {seed}")
    writer, names = _Writer(rng), ["u", "v", "big", "h", "g", "pairs", "d", "r", "q", "boxes", "others"]
    source = _HEAD.format(
        first=rng.choice(["[]", "[]", "[u]", "[x]"]),
        box=writer.box.replace("e)", "x[0])").replace("e]", "x[0]]").replace("e}", "x[0]}"),
        body=textwrap.indent(writer.block(0), "    "),
        results=", ".join(rng.sample(names, rng.randint(6, len(names)))),
    )
    return Script(seed, source, is_native=seed % 8 == 0, is_framed=writer.is_framed)
