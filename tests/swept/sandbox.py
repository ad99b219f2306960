"""Confines a worker process to a folder, and records what a call does besides returning a value."""

import contextlib
import io
import os
import pathlib
import random
import shutil
import signal
import sys
import tempfile
import warnings

import numpy as np
import scipy.special

FILE = "data.npy"
"""It exists before each call."""

_FORBIDDEN_EVENTS = ("socket.", "urllib.", "subprocess.", "os.system", "os.exec", "os.fork", "os.posix_spawn")
_CHANGING_EVENTS = ("os.remove", "os.rename", "os.mkdir", "os.rmdir", "os.truncate")
_SECONDS_FOR_A_PLAIN_CALL = 0.25
_changed_files, _read_files, _entropy_taken = [], [], []


class TooSlow(BaseException):
    pass


def _audit(event, args):
    if event.startswith(_FORBIDDEN_EVENTS):
        raise PermissionError(f"the sweep allows no {event}")
    if event == "open" and isinstance(args[0], int):  # a small int would be taken for one of the worker's own
        if sys._getframe(1).f_globals.get("__name__", "").startswith(("numpy", "scipy")):
            raise PermissionError("the sweep lends no file descriptor")
    elif event in _CHANGING_EVENTS or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)):
        if not str(args[0]).startswith(os.environ["PLAIT_CACHE_DIR"]):
            _changed_files.append(str(args[0]))
    elif event == "open" and not os.path.isabs(args[0]):  # unlike the library's own modules and tables
        _read_files.append(str(args[0]))


def _steady_entropy(count):
    """So that a function which seeds a generator of its own gives one answer."""
    _entropy_taken.append(count)
    return bytes(range(count))


def _interrupt(*_):
    raise TooSlow


def enter(parent):
    """For good: an audit hook cannot be removed. `parent` is a temporary folder, which the caller deletes."""
    os.chdir(tempfile.mkdtemp(dir=parent))
    tempfile.tempdir, sys.dont_write_bytecode = parent, True
    for descriptor in (0, 1, 2):  # LAPACK complains by itself
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    random._urandom = _steady_entropy  # which NumPy reaches through `secrets`
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGVTALRM, _interrupt)
    sys.addaudithook(_audit)


@contextlib.contextmanager
def time_limit():
    signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS_FOR_A_PLAIN_CALL, _SECONDS_FOR_A_PLAIN_CALL)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


@contextlib.contextmanager
def settings_restored():
    """Gives what is printed meanwhile."""
    with (
        np.errstate(),
        np.printoptions(),
        scipy.special.errstate(),
        contextlib.redirect_stdout(io.StringIO()) as printed,
    ):
        yield printed


def _reset_folder():
    for path in pathlib.Path.cwd().iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    np.save(FILE, np.arange(4.0))


@contextlib.contextmanager
def fresh_world():
    """Gives a function that tells the state of all that a call could change, apart from its arguments."""
    if _changed_files or not os.path.exists(FILE):
        _reset_folder()
    for record in (_changed_files, _read_files, _entropy_taken):
        record.clear()
    np.random.seed(0)
    random.seed(0)

    def state():
        return {
            "printed": printed.getvalue(),
            "np.random": np.random.mtrand._rand,
            "random": random._inst,
            "settings": repr((np.geterr(), np.getbufsize(), np.get_printoptions(), scipy.special.geterr())),
            "files": {x.name: x.is_file() and x.read_bytes() for x in sorted(pathlib.Path.cwd().iterdir())},
            "opened for writing": sorted({x for x in _changed_files if not os.path.isabs(x)}),
        }

    with settings_restored() as printed:
        yield state


def files_changed():
    """Anywhere, since the world was fresh."""
    return list(_changed_files)


def took_entropy():
    return bool(_entropy_taken)


def files_read():
    return list(_read_files)
