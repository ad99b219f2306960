"""Scripts that call one function many times, and in between change its arguments and all that it reads."""

import random

from generated.grammar import Grammar, templates, words_in
from generated.scripts import Script

_NATIVE_SHARE = 0.1
_SOURCELESS_SHARE = 0.3

_RULES = {
    "scalar": {
        "leaf": "k ; k ; <2|0.5> ; <outside> ; <outside> ; <outside> ; <outside>",
        "sizes": """
            len(x) ; x.size ; x.shape[-1] // 2 ; x.ndim ; (k + len(y)) ; len(range(<1|k>, len(x), <2|k>))""",
        "types": """
            (2 if isinstance(k, <int|float|bool>) else 0.5) ; x.itemsize ; (k <//|*|%> 2) ; (option or 3)""",
    },
    "outside": {
        "leaf": "SCALE",
        "globals": 'SCALE ; TABLE["p"] ; TABLE.get("r", 1) ; <len|sum>(ITEMS) ; ITEMS[-1] ; WEIGHTS[0]',
        "closures": "read() ; shifted(k) ; partial(1) ; chosen(<k|2>) ; STEPS[<0|-1>](2) ; abs(-2)",
        "classes": """
            Base.gain ; Child.gain ; thing.<gain|level|size|twice> ; thing.apply(<k|1>) ; Child().apply(2)
            Child.<made()|fixed()> ; isinstance(thing, <Child|Marker>) ; getattr(thing, "extra", 1)
            (thing + 1)""",
        "enums": """
            Mode.SLOW.<value|mass|weight()> ; MODE.<value|mass|weight()> ; (2 if MODE is Mode.FAST else 3)
            Mode.FAST.rates[0] ; len(Mode.FAST.rates) ; Mode["SLOW"].mass""",
        "helpers": """
            helper(<k|2>) ; helper(1, 2) ; outer(<k|1>) ; helper.gain ; unreadable(<k|2>) ; wrapped(1)""",
        "records": """
            config.<gain|inner.gain> ; Options().gain ; Pair(1).second ; settings.gain
            settings.scaled(<k|2>) ; dataclasses.replace(options, level=2).gain ; options.<gain|level>""",
    },
    "array": {
        "leaf": "x ; x ; y ; (<x|y> <+|-|*> <scalar>) ; (x <+|-|*> <scalar>)",
        "sizes": """
            x[<1:|:-1|::2|k:|:k|::-1|-2:>] ; (x + y) ; np.concatenate([x, <array>])
            np.cumsum(<array>, axis=0) ; (x[1:] - x[:-1]) ; x[x > 0] ; np.arange(len(x)) ; np.roll(x, <1|k>)
            x.reshape(<-1, 2|2, -1>) ; (x - x[<0|2|-1|k>]) ; np.zeros(<k|x.shape>) ; np.sort(x) ; x.squeeze()
            abs(x).max(axis=0)""",
        "types": """
            (<array> <+|-|*> <array>) ; np.where(x > 0, <array>, <scalar>) ; np.full_like(x, 2)
            (<array> > k) ; np.asarray(<array>, <float|np.float32>) ; x.astype(float, copy=False)
            np.array([k, <scalar>])""",
        "orders": """
            <array>.<T|ravel()|reshape(-1)|copy()|ravel("K")|flatten("A")> ; np.ascontiguousarray(<array>)
            (<array> + 1).ravel("K") ; np.asfortranarray(x) ; (x * x.flags.c_contiguous)""",
        "errors": """
            (<array> <//|/|%> <y|k>) ; np.sqrt(<array>) ; (<array> * 1e308) ; (<array> * 1e-308 * 1e-9)""",
        "globals": "(x[..., None] * WEIGHTS) ; WEIGHTS ; np.array(ITEMS)",
    },
    "statement": {
        "leaf": "z = <array> ; z = z <+|*> <scalar> ; s = s + <scalar> ; s = <scalar>",
        "aliasing": """
            x += <y|1|y[::-1]> ; y[<0|-1|1:>] = k ; x[1:] = x[:-1] ; np.add(x, 1, out=y) ; z[...] = 1
            np.copyto(x, y) ; y *= 2 ; s = s + x[0]""",
        "orders": "z = <array>\nz[...] = 1\n\nz = x.<ravel()|reshape(-1)|T.ravel()>\nz[:1] = 0",
        "loops": """
            for i in range(<len(x)|1, len(x)|k|len(x) - 1, -1, -2>):
                <s = s + x[i]|x[i] += y[i - 1]|z = z + i|s = s + i>

            for _ in range(2):
                <statement>

            if <x.size // 4|option|k|len(y) % 2|option is None|(x != 0).all()>:
                <statement>
            else:
                <statement>""",
        "globals": 'TABLE["p"] = <k|2> ; ITEMS.append(<k|1>) ; WEIGHTS[0] += 1 ; ITEMS[0] += 1',
        "classes": "thing.level <=|+=> <k|1> ; thing.gain = <scalar>",
        "records": "config.gain <=|+=> <k|1> ; options.level += 1",
    },
    "value": {
        "leaf": "<3|-1|0|7|2> ; <3|4|5> ; <0.25|-1.5|0.0|-0.0|2.0> ; <True|np.float32(1.5)|np.int64(4)|1>"
    },
}
_DEEPEST = {"array": 2, "statement": 2}
_ARGUMENT_FEATURES = ["sizes", "sizes", "types", "orders", "aliasing", "errors", "loops"]
_OUTSIDE_FEATURES = sorted(set(_RULES["outside"]) - {"leaf"})

_DEFINITIONS = {
    "values": """
        def values(shape, dtype):
            steps = np.arange(math.prod(shape)) * 5 % 7 - <0|2>
            return (steps / 2 if dtype[0] == "f" else steps).astype(dtype).reshape(shape)""",
    "SCALE": "SCALE = <value>",
    "TABLE": 'TABLE = {"p": <value>, "q": 1}',
    "ITEMS": "ITEMS = [<value>, 2]",
    "WEIGHTS": "WEIGHTS = np.array([1.0, 2.0])",
    "cell": """
        def cell(v):
            def write(new):
                nonlocal v
                v = new
            return (lambda: v), write""",
    "read": "read, write = cell(<value>)",
    "shifter": "def shifter(by):\n    return lambda v: v + by",
    "shifted": "shifted = shifter(<value>)",
    "STEPS": "STEPS = [lambda v: v + 1, lambda v: v * 3, lambda v: v - 5]",
    "chosen": "chosen = STEPS[<0|1>]",
    "helper": "def helper(v, by=<value>, *, plus=1):\n    return v * by + plus\nhelper.gain = 2",
    "partial": "partial = functools.partial(helper, plus=<value>)",
    "outer": "def outer(v):\n    return helper(v) + 1",
    "unreadable": 'exec("def unreadable(v, by=2): return helper(v) * by + SCALE")',
    "wrapped": "@functools.wraps(helper)\ndef wrapped(*args):\n    return helper(*args) - 1",
    "Marker": 'Marker = abc.ABCMeta("Marker", (), {})',
    "Base": """
        class Base:
            gain, size = <value>, 2
            def __init__(self):
                self.level = 1
            def apply(self, v):
                return v * self.gain
            @property
            def twice(self):
                return self.level * 2
            @classmethod
            def made(cls):
                return cls.gain + 1
            @staticmethod
            def fixed():
                return 4
            def __add__(self, v):
                return self.level + v""",
    "Other": "class Other(Base):\n    gain, size = 9, 5",
    "Child": "class Child(Base):\n    pass",
    "thing": "thing = Child()",
    "Mode": """
        class Mode(enum.<Enum|IntEnum>):
            SLOW = 1
            FAST = 2
            def __init__(self, value):
                self.mass, self.rates = value / 2, [value]
            def weight(self):
                return self.mass + 1""",
    "MODE": "MODE = Mode.SLOW",
    "config": "config = types.SimpleNamespace(gain=<value>, inner=types.SimpleNamespace(gain=2))",
    "Options": """
        @dataclasses.dataclass<|(slots=True)>
        class Options:
            gain: float = <value>
            level: int = 1""",
    "options": "options = Options()",
    "Pair": 'Pair = collections.namedtuple("Pair", "first second", defaults=[<value>])',
    "settings": """
        settings = types.ModuleType("settings")
        exec("gain = 2\\ndef scaled(v): return v * gain", vars(settings))""",
}
# For each name, what may happen between two calls if the function reaches it.
_CHANGES = {
    "SCALE": "SCALE = <value> ; SCALE = <value> ; SCALE = np.array(<value>)",
    "TABLE": 'TABLE["<p|r>"] = <value> ; TABLE = {"p": <value>} ; TABLE.pop("r", 0)',
    "ITEMS": "ITEMS.append(<value>) ; ITEMS[-1] = <value> ; ITEMS = [<value>] ; ITEMS.reverse()",
    "WEIGHTS": "WEIGHTS[0] = <3|5> ; WEIGHTS = np.arange(<1|3|2.0>) ; WEIGHTS = WEIGHTS[::-1]",
    "read": "write(<value>) ; read, write = cell(<value>)",
    "shifted": "shifted = shifter(<value>) ; shifted.__closure__[0].cell_contents = <value>",
    "STEPS": "STEPS.reverse() ; STEPS[0] = lambda v: v * <value> ; STEPS.append(STEPS.pop(0))",
    "chosen": "chosen = STEPS[<0|1|2>] ; chosen = (lambda v: v + 7, lambda v: v + 8)[<0|1>]",
    "abs": 'abs = lambda v: v + 1 ; globals().pop("abs", 0)',
    "partial": 'partial.keywords["plus"] = <value> ; partial = functools.partial(helper, by=<value>)',
    "helper": """
        def helper(v, by=<value>, *, plus=2):
            return v - by - plus
        helper.gain = <value>

        helper.__defaults__ = (<value>,)

        helper.__kwdefaults__["plus"] = <value>

        helper.__code__ = (lambda v, by, *, plus: v + by * plus).__code__

        helper.gain = <value>""",
    "unreadable": 'unreadable.__defaults__ = (<value>,) ; exec("def unreadable(v, by=3): return v - by")',
    "Marker": "Marker.register(Base)",
    "Base": """
        Base.<gain|size> = <value> ; Base.apply = lambda self, v: v + <value>
        Base.__add__ = lambda self, v: 8 ; Base.<twice|size> = property(lambda self: <value>)
        Base.<made|fixed> = classmethod(lambda cls: <value>)""",
    "Child": """
        Child.gain = <value> ; Child.__bases__ = (<Other|Base>,) ; Child.apply = lambda self, v: v - <value>
        Child.__getattr__ = lambda self, name: 6 if name == "extra" else getattr(None, "absent")""",
    "thing": """
        thing.<gain|level|extra> = <value> ; thing.__class__ = <Other|Child> ; thing = <Base|Child|Other>()
        vars(thing).pop("<gain|extra>", 0) ; thing.apply = lambda v: v * <value>""",
    "Mode": """
        Mode.SLOW.mass = <value> ; Mode.FAST.rates.insert(0, <value>) ; Mode.weight = lambda self: <value>""",
    "MODE": "MODE = Mode.<SLOW|FAST>",
    "config": "config.<gain|inner.gain> = <value> ; config.inner = <config|types.SimpleNamespace(gain=5)>",
    "Options": "Options.__init__.__defaults__ = (<value>, 3)",
    "options": "options.<gain|level> = <value> ; options = Options(<value>)",
    "Pair": "Pair.__new__.__defaults__ = (<value>,)",
    "settings": "settings.gain = <value> ; settings.scaled = lambda v: v + <value>",
    "option": "option = <None|0|2|True|0.5|False> ; program.__defaults__ = (<None|4|0.5>,)",
    "k": """
        k = <0|1|2|3|-1|9|10> ; k = <0|1|2|3|-1|9|10>
        k = <0.5|2.0|True|np.int8(2)|np.float32(1.5)|np.array(2)>""",
    "result": "if isinstance(result[0], np.ndarray) and result[0].flags.writeable: result[0][...] = 1",
}
_LENGTHS = [0, 1, 2, 3, 4, 5, 7, 8, 9, 10, 16, 33]
_DTYPES = ["float64", "float64", "float32", "float16", "int64", "int32", "int8", "uint8", "bool"]
_LAYOUTS = """
    x = np.asfortranarray(x) ; x = x[::-1] ; x = np.repeat(x, 2, axis=-1)[..., ::2] ; x, y = x.T, y.T
    y = y.copy("F") ; x = x.copy() ; x.flags.writeable = False ; y = np.broadcast_to(y[:1], y[:1].shape)"""
_OVERLAPS = """
    y = x ; y = x[::-1] ; y = x.copy() ; x, y = x[1:], x[:-1] ; x, y = x[:-1], x[1:] ; x, y = y, x
    y = x[...]"""
_ERROR_STATES = '<divide|invalid|over|under|all|all>="<raise|raise|ignore>"'


def _new_arrays(rng, features):
    shape = [rng.choice(_LENGTHS) if "sizes" in features else 4]
    shape += [rng.choice([1, 2, 3])] * (rng.random() < (0.8 if "orders" in features else 0.15))
    dtypes = [rng.choice(_DTYPES) if "types" in features else "float64" for _ in "xy"]
    other = shape if rng.random() < 0.9 else [rng.choice(_LENGTHS)]
    return f"x, y = values({shape}, {dtypes[0]!r}), values({other}, {dtypes[1]!r})[::-1].copy()"


def _change(rng, features, reached):
    choices = [_new_arrays(rng, features)] * (1 + 3 * ("sizes" in features) + 2 * ("types" in features))
    choices += [rng.choice(templates(_LAYOUTS))] * 3 * ("orders" in features)
    choices += [rng.choice(templates(_OVERLAPS))] * 4 * ("aliasing" in features)
    choices += [rng.choice(templates(text)) for name, text in _CHANGES.items() if name in reached]
    return rng.choice(choices)


def call_script(seed):
    rng = random.Random(f"calls {seed}")
    features = [*rng.sample(_ARGUMENT_FEATURES, rng.randint(0, 2)), *rng.sample(_OUTSIDE_FEATURES, 1)]
    grammar = Grammar(rng, _RULES, features, _DEEPEST)
    statements = ["z, s = <array>, <outside>", *["<statement>"] * rng.randint(0, 2), "return z, s"]
    body = grammar.expand("\n".join(statements))
    function = "\n    ".join(["def program(x, y, k, option=None):", *body.splitlines()])
    reached = words_in("\n".join([body, "result", *grammar.definitions_for(body, _DEFINITIONS)]))
    lines = [function, _new_arrays(rng, features), "k, option, result = 2, None, [0]"]
    for number in range(rng.randint(4, 7)):
        lines += [_change(rng, features, reached) for _ in range(rng.choice([1, 1, 2]) if number else 0)]
        call = f"result = call(program, x, y, {rng.choice(['k'] * 9 + ['k=k, option=option'])}) or [0]"
        call = call.replace("k)", "k, option)") if "option" in reached and rng.random() < 0.6 else call
        is_guarded = rng.random() < (0.5 if "errors" in features else 0.02)
        lines.append(f"with np.errstate({_ERROR_STATES}):\n    {call}" if is_guarded else call)
    source = grammar.expand("\n".join(lines))
    source = "\n".join([*grammar.definitions_for(source, _DEFINITIONS), source])
    # Only native code looks at how its arguments overlap.
    is_native = "aliasing" in features or rng.random() < _NATIVE_SHARE
    return Script(seed, source, has_source=rng.random() > _SOURCELESS_SHARE, is_native=is_native)
