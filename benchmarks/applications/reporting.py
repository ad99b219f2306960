"""The timers and progress bars that a research group passes from script to script."""

import contextlib
import functools
import logging
import time

log = logging.getLogger(__name__)


@contextlib.contextmanager
def timer(label):
    start = time.perf_counter()
    try:
        yield
    finally:
        log.debug("%s took %.3f s", label, time.perf_counter() - start)


def timed(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        with timer(function.__name__):
            return function(*args, **kwargs)

    return wrapper


def progress(items, label="", parts=4):
    every = max(1, len(items) // parts)
    for done, item in enumerate(items):
        if done % every == 0:
            log.info("%s: %d of %d", label, done, len(items))
        yield item
