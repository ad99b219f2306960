"""Scripts about Python's meaning: objects, containers, closures, generators, exceptions and numbers.

Their arithmetic is exact or correctly rounded, every loop is bounded, and ints grow only by constant factors.
Those are tiny or huge: shrinking may put a list in place of the int, and repeating it must not fill memory.
"""

import random

from generated.grammar import Grammar, words_in
from generated.scripts import Script

_NATIVE_SHARE = 0.2

_NUMBER = {
    "leaf": "<variable> ; <variable> ; <variable> ; <integer> ; <0.5|-1.25|2.0|0.1> ; rate ; x[<0|1|-1>]",
    "arithmetic": """
        (<number> <+|-> <number>) ; (<number> * <2|-3|0.5>) ; (<number> <//|%|/> <2|-3|2.5>) ; -<number>
        float(x[<0|2>]) ; abs(<number>) ; (<number> if <test> else <number>)
        <min|max>(<number>, <number>)""",
    "merges": """
        (<integer> if <test> else <2.5|rate|math.inf>) ; <min|max>(<integer>, <rate|1.5|-math.inf>)
        (<number> <or|and> <number>) ; (<True|2**53 + 1|1|None or 0> if <test> else <number>) ; (<test>)
        <int|float|round|bool|math.floor>(<number>) ; divmod(<number>, <2|1.5>)[<0|1>] ; (<variable> // 2)
        (1 if isinstance(<variable>, <int|float|bool>) else 0) ; (<variable> * <3|2**53 + 1> + 1)
        (<np.float32(0.1)|np.int8(100)|np.int64(3)> if <test> else <number>) ; sum([<number>, <number>])""",
    "big ints": """
        (<integer> * <2**62|10**18|3**39|-2**61>) ; (<variable> * <2**40|3**27>) ; <2**63|-2**63|2**64 + 1>
        (<variable> + <2**63 - 2|-2**63 + 1>) ; ((<integer> * 6364136223846793005 + 1) % <2**61 - 1|2**64>)
        (<integer> * 2**40 * 2**40 // <2**70|7>) ; (2 ** (<integer> % 5 * 20)) ; (<integer> ** <2|41|-1>)
        ((<integer> * 3**38) / 3) ; float(<integer> + 2**62)""",
    "containers": """
        <list>[<0|-1|1>] ; <list>[<integer> % 2] ; len(<list>) ; table[<key>] ; table.get(<key>, <number>)
        <sum|max|min>(<list>) ; sum(table.values()) ; (<number>, <number>)[<test>] ; sorted(<list>)[0]
        <list>.<index|count>(<number>) ; len({<number>, 1, 2}) ; grid[<0|1>][<0|-1>]""",
    "objects": """
        <object>.<mass|mass|speed|energy|limit> ; <object>.push(<number>) ; <object>.data[<0|1>]
        getattr(<object>, "<mass|spin>", <number>) ; (<object> + <number>).mass ; <object>(<number>)
        Body.<count|limit> ; Body.heavier(<object>, <object>).mass
        Pair(<number>, <number>).<first|second>""",
    "records": """
        point.<u|v> ; Point(<number>, <number>).<u|v|norm()> ; dataclasses.replace(point, u=<number>).norm()
        <mode>.<value|weight()> ; (<number> if <mode> <is|==|is not> <mode> else <number>)
        (Level.HIGH + <number>) ; {Mode.SLOW: <number>, Mode.FAST: <number>}[<mode>]
        dataclasses.astuple(point)[<0|1>]""",
    "closures": """
        tick(<number>) ; (lambda v#, w#=<number>: <number v# w#>)(<number>) ; bump(<number>) ; TOTAL
        [lambda: i# for i# in range(3)][0]() ; functools.partial(bump, <number>)() ; remember(<number>)
        (lambda v#: v# + 1, lambda v#: v# * 2)[<0|1>](<number>) ; (<a|b> := <number>)
        depth(<2|3>, <number>)""",
    "generators": """
        <sum|max|min>(<iterable>) ; next(iter(<iterable>), <number>) ; len(list(<iterable>))
        <any|all>(<test v#> for v# in <iterable>) ; next((v# for v# in <iterable> if <test v#>), -1)""",
    "exceptions": """
        checked(<number>) ; (<number> <//|/|%> <integer>) ; x[<integer>] ; <items|(1, 2.5)>[<integer>]
        math.sqrt(<number>) ; int(<number> * <1|math.inf>) ; guarded(<number>)""",
    "effects": """
        noted(<number>) ; rng.<random()|integers(5)|normal()> ; np.random.<rand()|randint(4)|sample()>
        random.<random()|randint(0, 3)>""",
}
_STATEMENT = {
    "leaf": "<target> = <number> ; <target> <+=|-=> <number> ; <target>, <target> = <number>, <number>",
    "arithmetic": """
        if <test>:
            <block>

        if <test>:
            <block>
        else:
            <block>

        for v# in <iterable>:
            <loop v#>

        for v# in <iterable>:
            <loop v#>
        else:
            <block>

        for i#, v# in enumerate(<iterable>):
            <loop i# v#>

        i# = 0
        while i# < 3 and <test>:
            i# += 1
            <loop i#>

        if <test>:
            return <result>""",
    "merges": """
        <target> = <math.inf|0|-1.0>
        for v# in <ks|ks.tolist()|x|range(n)>:
            if v# < <a|b>:
                a = b = v#

        if <test>:
            <target> = <integer>

        LOG.append(<f"{a}"|str(b)|type(a).__name__|a / 2|a % 2>)""",
    "big ints": """
        for _ in range(<n|3>):
            a = a * <2**40|3**27> + <integer>

        x[0] += 1
        <target> = <integer> * 2**62""",
    "containers": """
        if len(items) < 6:
            <list>.<append(a)|insert(0, b)|extend([a, 1])>

        <list>[<0|-1>] <=|+=> <number>

        table[<key>] = <number>

        <target> = <items.pop()|items.pop(0)|table.pop("p", 0)|table.setdefault("r", a)>

        <items.reverse()|items.sort()|table.update(q=a)|table.clear()|del items[0]|grid.reverse()>

        <items[1:] = [a]|items = items[:]|items = items[:2] + [b]|grid[0] = items|items = grid[1]>

        grid[<0|1>][0] <=|+=> <number>

        <target>, *rest# = <list>
        <target> = len(rest#)

        items = [<number v#> for v# in <iterable> if <test v#>]

        for k#, v# in <table.items()|list(table.items())>:
            table[k#] = <number v#>

        match <list>:
            case [v#, w#]:
                <block v# w#>
            case [v#, *_] if <test v#>:
                <block v#>""",
    "views": """
        <y = x|y = x[1:]|y = x.copy()|y = x[::-1]|y = y + 1|y = np.asarray(y)|x, y = y, x|y = x[[0, 1, 2]]>

        <x|y>[<0|1|:>] <=|+=> <1|rate|n>

        y = <x|x[1:]|x * 1> if <test> else <y|x.copy()|x[::-1]>

        <LOG.append(y)|LOG.append(y[:2])|body.data = y|y = body.data|y += 1|y = y.reshape(-1)>

        for row# in <[x, y]|x[:2, None]|(y[1:], y.copy())>:
            row# <+=|*=> 2""",
    "objects": """
        <object>.<mass|speed|limit|spin> <=|+=> <number>

        <object>.push(<number>)

        <other = body|body, other = other, body|other = Body(a)|other = Heavy(b)|body.partner = other>

        other = <object> if <test> else <object>

        Body.count += <integer>

        <object>.data[<0|1>] <=|+=> <rate|n>

        setattr(<object>, "<mass|speed>", <number>)

        with Scope(<True|False>) as v#:
            <block v#>""",
    "records": """
        point.<u|v> <=|+=> <number>

        point = <Point(a, b)|Point(a)|dataclasses.replace(point, v=b)>

        mode = <mode>

        point.history.append(<number>)

        match <mode>:
            case Mode.SLOW:
                <block>
            case _:
                <block>""",
    "closures": """
        def inner#(v#):
            nonlocal a
            a <=|+=> <v#|1|b>
            return <b|a|v#>
        <block>
        <target> = inner#(<number>)

        late# = lambda: <a|b>
        <block>
        <target> = late#()

        made# = counter(<number>)
        <target> = made#(<number>) + made#(1)""",
    "generators": """
        for v# in <iterable>:
            <loop v#>

        for v#, w# in zip(<iterable>, <iterable>):
            <loop v# w#>

        g# = <generator>
        <block>
        for v# in g#:
            <loop v#>
        g#.close()

        g# = <generator>
        <target> = next(g#<, 0|>)
        <block>
        <g#.close()|b = sum(g#)|b = next(g#, -1)>

        with contextlib.closing(<generator>) as g#:
            for v# in g#:
                <loop v#>

        <target>, <target> = <generator>""",
    "exceptions": """
        try:
            <block>
            <risk>
        except <handled>:
            <block>

        try:
            <risk>
            <block>
        finally:
            <block>

        try:
            <risk>
        except Fault as error#:
            <target> = error#.args[0]
        except <handled>:
            <raise|raise Fault(a)|pass|raise KeyError from None>
        else:
            <block>

        with contextlib.suppress(<handled>):
            <risk>
            <block>

        <risk>""",
    "effects": """
        print(<number>) ; print(f"{a} {b!r}", end="") ; LOG.append(<number>) ; x[<0|1>] = <rate|n>
        rng.shuffle(x) ; print(<items|table|(a, b)|x>) ; bump(<number>)""",
}
_RULES = {
    "number": _NUMBER,
    "statement": _STATEMENT,
    "variable": {"leaf": "a ; b"},
    "target": {"leaf": "a ; b"},
    "integer": {"leaf": "<0|1|2|-3> ; n ; int(ks[<0|1>]) ; int(ks[-1])"},
    "test": {
        "leaf": """
            x[<0|1|2>] > <0|1> ; rate > 0 ; <variable> > <0|1|2.5> ; <variable> <==|!=> <integer>
            ks[0] > 0""",
        "arithmetic": "<number> < <number> ; (<test> <and|or> <test>) ; (not <test>) ; 0 < <number> < 3",
        "containers": "<number> in <list> ; <key> in table ; bool(<list>) ; <list> == <list>",
        "objects": '<object> is <object> ; isinstance(<object>, Heavy) ; hasattr(<object>, "spin")',
        "records": "point == Point(<number>, <number>) ; <mode> is Mode.FAST",
    },
    "list": {"leaf": "items ; items ; items ; grid[<0|1>]"},
    "key": {"leaf": '"p" ; "q" ; "r" ; ("p" if rate > 0 else "q") ; n'},
    "object": {"leaf": "body ; body ; other"},
    "mode": {"leaf": "mode ; Mode.<SLOW|FAST> ; (Mode.SLOW if x[0] > 0 else Mode.FAST) ; Mode(n % 2 + 1)"},
    "iterable": {
        "leaf": "x ; range(<n|3|int(ks[0]) % 4>) ; (<1|0.5>, <variable>) ; ks",
        "containers": "items ; <reversed|sorted|list>(items) ; table.values() ; x.tolist()",
        "generators": """
            <generator> ; <generator> ; <generator> ; map(noted, <iterable>) ; filter(None, <iterable>)
            itertools.islice(<generator>, 2) ; itertools.chain(<generator>, <iterable>)""",
    },
    "generator": {
        "leaf": "stream(<x|ks|range(n)|(1, 2.5, 3)>) ; countdown(<n|2>)",
        "generators": """
            stream(<iterable>) ; relay(<iterable>) ; (<number v#> for v# in <iterable>)
            (noted(v#) for v# in <iterable> if <test v#>)""",
    },
    "risk": {
        "leaf": """
            if <test>:
                raise <Fault(a)|ValueError("no")|Fault(n)|StopIteration|KeyError(b)>

            assert <test>

            <target> = <checked(a)|checked(rate)|1 // int(ks[0])|x[ks[1] * 2]|math.sqrt(rate)|table["r"]>"""
    },
    "handled": {"leaf": "Fault ; ValueError ; Exception ; (ArithmeticError, LookupError) ; AssertionError"},
    "block": {"leaf": "<statement>\n\n<statement>\n\n<statement>\n<statement>"},
    "loop": {
        "leaf": """
            <block>

            <block>

            <statement>
            if <test>:
                <break|break|continue|return a>

            if <test>:
                <break|continue>
            <statement>"""
    },
    "result": {
        "leaf": "a, b ; a, b ; a, b, <number>",
        "containers": 'a, b, items ; {"a": a, "rest": [b, table]}',
        "views": "a, b, y",
        "objects": "a, b, other",
        "records": "a, b, point, mode",
    },
}
_DEEPEST = {"number": 2, "statement": 2, "iterable": 2, "generator": 2}
_FEATURES = sorted({*_NUMBER, *_STATEMENT} - {"leaf", "arithmetic"})

_DEFINITIONS = {
    "LOG": "LOG = []",
    "TOTAL": "TOTAL = <0|0.5>",
    "Fault": "class Fault(<Exception|ValueError>):\n    pass",
    "noted": "def noted(v):\n    <LOG.append(v)|print(v)>\n    return v",
    "bump": "def bump(v):\n    global TOTAL\n    TOTAL <+=|=> v\n    return TOTAL",
    "remember": "def remember(v, seen=[0]):\n    <seen.append(v)|seen[0] += v>\n    return seen[<0|-1>]",
    "depth": "def depth(k, v):\n    return v if k == 0 <|or v == 1> else depth(k - 1, v + 1) * 2",
    "checked": "def checked(v):\n    if v > <0|1>:\n        raise <Fault(v)|ValueError(v)>\n    return v",
    "guarded": """
        def guarded(v):
            try:
                return checked(v)
            except <Fault|ValueError|Exception>:
                return <-1|0.5>
            finally:
                <LOG.append(v)|pass>""",
    "counter": """
        def counter(total):
            def add(v):
                nonlocal total
                total += v
                return total
            return add""",
    "tick": "tick = counter(<0|0.5>)",
    "stream": """
        def stream(values):
            for v in values:
                <LOG.append(v)|print("next")|bump(1)|pass>
                yield <v|v + 1|v * 0.5>

        def stream(values):
            try:
                for v in values:
                    yield v
                    <LOG.append(v)|pass>
            finally:
                <LOG.append("closed")|print("closed")|bump(1)>

        def stream(values):
            for v in values:
                try:
                    yield <v|checked(v)>
                except <Exception|Fault|ValueError>:
                    <LOG.append("caught")|yield -1|return>

        def stream(values):
            total = 0
            for v in values:
                if v > 2:
                    <return|continue|raise Fault(v)>
                total += v
                yield total
            yield <TOTAL|0.5|total>""",
    "countdown": """
        def countdown(k):
            <print("start")|LOG.append(k)|pass>
            while k > 0:
                yield k
                k -= 1
            <print("end")|bump(1)|pass>""",
    "relay": "def relay(values):\n    yield <0|0.5>\n    yield from stream(values)\n    <bump(1)|yield 7>",
    "Scope": """
        class Scope:
            def __init__(self, swallows):
                self.swallows = swallows
            def __enter__(self):
                LOG.append("enter")
                return 2
            def __exit__(self, kind, error, traceback):
                LOG.append(kind is None)
                return self.swallows""",
    "Body": """
        class Body:
            count, limit = 0, <2|2.5>
            def __init__(self, mass):
                self.mass, self._speed, self.data = mass, <0|1.0>, np.arange(3.0)
                <Body.count += 1|type(self).count += 1|pass>
            @property
            def speed(self):
                return self._speed
            @speed.setter
            def speed(self, value):
                self._speed = <value|min(value, self.limit)|noted(value)>
            @<property|property|functools.cached_property>
            def energy(self):
                return self.mass + self._speed * 2
            @staticmethod
            def heavier(one, another):
                return one if one.mass > another.mass else another
            def push(self, amount):
                self.speed += amount
                return self.speed
            def __add__(self, amount):
                return type(self)(self.mass + amount)
            def __call__(self, v):
                return v - self.mass""",
    "Heavy": """
        class Heavy(Body):
            limit = 1
            def push(self, amount):
                self.mass += 1
                return super().push(amount / 2)""",
    "Pair": 'Pair = collections.namedtuple("Pair", "first second")',
    "Point": """
        @dataclasses.dataclass<|||(slots=True)|(frozen=True)|(order=True)>
        class Point:
            u: float
            v: float = <1|0.5>
            history: list = dataclasses.field(default_factory=list)
            def __post_init__(self):
                <pass|pass|self.history.append(self.u)>
            def norm(self):
                return abs(self.u) + abs(self.v)""",
    "Mode": """
        class Mode(enum.<Enum|Enum|IntEnum|Flag>):
            SLOW = 1
            FAST = 2
            def weight(self):
                return 0.5 if self is Mode.SLOW else 3""",
    "Level": "class Level(enum.IntEnum):\n    HIGH = 5",
}
# What the function may be given, or may make for itself. Each needs only earlier ones.
_STATE = {
    "items": "[<1|0.5>, <2|-1.5>, 3]",
    "grid": "<[[1, 2], [0.5, 4]]|[[0, 1]] * 2|[items, [2.5]]>",
    "table": '{"p": <1|0.5>, "q": <2|-2.0>}',
    "body": "<Body|Body|Heavy>(<1|1.5>)",
    "other": "<Body(2)|Heavy(0.5)|body>",
    "point": "Point(<1|2.5>)",
    "mode": "Mode.<SLOW|FAST>",
    "rng": "np.random.default_rng(5)",
}


def _inputs(rng):
    """The numbers of one call. Sizes stay, so that one compiled form meets several paths."""
    ints = [-2, -1, 0, 0, 1, 1, 2, 3] * 3 + [2**53 + 1, 2**62 + 1]
    return {
        "x": f"np.array({[rng.randint(-8, 12) / 4 for _ in range(4)]})",
        "ks": f"np.array({[rng.choice(ints) for _ in range(3)]})",
        "rate": str(rng.randint(-4, 6) / 4),
    }


def python_script(seed):
    rng = random.Random(f"python {seed}")
    grammar = Grammar(rng, _RULES, ["arithmetic", *rng.sample(_FEATURES, rng.choice([1, 2, 2, 3]))], _DEEPEST)
    statements = ["<statement>"] * rng.randint(1, 3)
    body = grammar.expand("\n".join(["a, b = <0|1|n|rate>, <2|0.5|x[0]>", *statements, "return <result>"]))
    if "y" in words_in(body):
        body = grammar.expand("y = <x|x[:3]|x * 2>\n") + "\n" + body
    state = {}
    for name, template in reversed(_STATE.items()):
        if name in words_in(" ".join([body, *state.values()])):
            state = {name: grammar.expand(template), **state}
    setup = [f"{name} = {value}" for name, value in state.items()]
    given = len(state) if rng.random() < 0.6 else rng.randint(0, len(state))
    names = ", ".join([*(x for x in ("x", "ks", "n", "rate") if x in words_in(body)), *list(state)[:given]])
    lines = [
        f"def program({names}):",
        *(f"    {x}" for x in setup[given:] + body.splitlines()),
        *setup[:given],
    ]
    for call in range(3):
        inputs = _inputs(rng) | ({"n": rng.randint(0, 3)} if call == 0 or rng.random() < 0.2 else {})
        lines += [f"{name} = {value}" for name, value in inputs.items() if name in words_in(names)]
        lines.append(f"call(program, {names})")
    source = "\n".join(lines)
    source = "\n".join([*grammar.definitions_for(source, _DEFINITIONS), source])
    return Script(seed, source, is_native=rng.random() < _NATIVE_SHARE)
