"""Holds an exported program against NumPy, on other sizes, layouts and overlaps than it was exported for."""

import dataclasses
import random

import packaged

import plait
from generated.judge import disagreement
from generated.scripts import Verdict

_LAYOUTS = ("C", "F", "padded", "reversed", "every other")


class _Refusal(BaseException):
    pass


def _rearranged(program):
    rng = random.Random(program.seed)
    parameters = tuple(dataclasses.replace(x, layout=rng.choice(_LAYOUTS)) for x in program.parameters)
    return dataclasses.replace(program, parameters=parameters)


def export_disagreement(program):
    plain = tuple(dataclasses.replace(x, layout="C") for x in program.parameters)
    examples = dataclasses.replace(program, parameters=plain).arguments()
    try:
        function = packaged.exported(program.function(), *examples)
    except plait.CompileError as error:
        return Verdict(None, error.cause)

    def call(*args):
        try:
            return function(*args)
        except ValueError as error:
            if "has no code for these arguments" in str(error):
                raise _Refusal(str(error).partition("arguments: ")[2].partition(". Every")[0]) from None
            raise

    try:
        return disagreement(program, lambda _: call) or disagreement(_rearranged(program), lambda _: call)
    except _Refusal as refusal:
        return Verdict(None, str(refusal))
