"""Scripts with statements that cannot be compiled at random places, so that Python runs their frames."""

import ast
import dataclasses
import random

from generated.call_scripts import call_script
from generated.python_scripts import python_script


def framed_script(seed):
    rng = random.Random(f"frames {seed}")
    script = (call_script if seed % 4 == 3 else python_script)(seed)
    tree = ast.parse(script.source)
    functions = [x for x in ast.walk(tree) if isinstance(x, ast.FunctionDef)]
    functions += [x for x in functions if x.name == "program"] * len(functions)
    blocks = [
        block
        for function in functions
        for node in ast.walk(function)
        for block in (getattr(node, "body", None), getattr(node, "orelse", None))
        if isinstance(block, list) and block and not isinstance(node, ast.ClassDef)
    ]
    for block in rng.choices(blocks, k=rng.randint(1, 3)) if blocks else ():
        is_declared = any(isinstance(x, ast.Global | ast.Nonlocal) for x in block)
        (awkward,) = ast.parse(rng.choice(["awkward()", "if np.pi > 3: awkward()"])).body
        block.insert(len(block) if is_declared else rng.randint(0, len(block)), awkward)
    return dataclasses.replace(script, source=ast.unparse(tree), has_source=True, is_framed=True)
