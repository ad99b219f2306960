"""A long compile shows itself to someone who is watching, and to no pipe."""

import io
import re
import sys
import threading

import numpy as np
import pytest

import plait
from plait.dispatch import progress, variants


class Pipe(io.StringIO):
    def __init__(self):
        super().__init__()
        self.is_written = threading.Event()

    def flush(self):
        self.is_written.set()


class Terminal(Pipe):
    def isatty(self):
        return True


class Notebook(Pipe):
    __module__ = "ipykernel.iostream"


def energy(x):
    return np.sum(x * x)


def before_linking(monkeypatch, act):
    link = variants.native_variant
    monkeypatch.setattr(variants, "native_variant", lambda *args: (act(), link(*args))[1])


@pytest.mark.parametrize("kind", [Terminal, Notebook])
@pytest.mark.parametrize("transform", [plait.jit, plait.grad])
def test_a_long_compile_is_shown_once(monkeypatch, kind, transform):
    monkeypatch.setattr(sys, "stderr", stream := kind())
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 0)
    before_linking(monkeypatch, stream.is_written.wait)
    compiled = transform(energy)
    compiled(np.ones(9))
    compiled(np.ones(9))
    assert re.fullmatch(r"(\rPlait is compiling energy: \d+ s)+ in all\n", stream.getvalue())


@pytest.mark.parametrize(("kind", "patience", "threads"), [(Pipe, 0, 0), (Terminal, 3600, 1)])
def test_nothing_is_shown_in_a_pipe_or_for_a_short_compile(monkeypatch, kind, patience, threads):
    monkeypatch.setattr(sys, "stderr", stream := kind())
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", patience)
    before, during = set(threading.enumerate()), []
    before_linking(monkeypatch, lambda: during.extend(set(threading.enumerate()) - before))
    assert plait.jit(energy)(np.ones(9)) == 9
    assert (stream.getvalue(), len(during)) == ("", threads)
    assert not any(thread.is_alive() for thread in during)


def test_an_interrupt_ends_the_line(monkeypatch):
    def interrupt():
        stream.is_written.wait()
        raise KeyboardInterrupt

    monkeypatch.setattr(sys, "stderr", stream := Terminal())
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 0)
    before_linking(monkeypatch, interrupt)
    with pytest.raises(KeyboardInterrupt):
        plait.jit(energy)(np.ones(9))
    assert stream.getvalue().endswith("\n")


def test_no_stream_at_all(monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    assert plait.jit(energy)(np.ones(9)) == 9
