"""The subprocess that measures one peer."""

import importlib
import os
import pickle
import re
import warnings
from functools import partial

from . import peers
from .agreement import disagreement
from .case import Measurement
from .machine import ROOT
from .measure import best_seconds, best_seconds_on_copies, timed, with_peak_bytes

LONGEST_REASON = 160


def serve(connection, suite_name, run, names, scratch, settings):
    """Send the measurement of start-up, then one for each name."""
    warnings.simplefilter("ignore")
    is_cached = settings.keeps_cache(run)
    peers.use_cache_directory((settings.peer_cache if is_cached else scratch) / f"{run.peer}-cache")
    if is_cached:
        peers.enable_jax_cache(settings.peer_cache / "jax-cache")
    suite = importlib.import_module(suite_name)
    cases = suite.CASES_AT[settings.scale] if hasattr(suite, "CASES_AT") else suite.CASES

    def send(measurement):
        if is_cached and run.mode != "warm":  # The first call may not have compiled anything.
            measurement.first_call_seconds = measurement.first_call_peak_bytes = None
        connection.send(measurement)

    send(_or_failure(_measure_start_up, suite, run.peer))
    for name in names:
        send(_or_failure(_measure_case, suite, run, name, cases[name], scratch))


def serve_afresh(connection, measure, peer, names, scratch):
    warnings.simplefilter("ignore")
    peers.use_cache_directory(scratch)
    for name in names:
        connection.send(_or_failure(measure, peer, name))


def serve_call(connection, measure):
    connection.send(_or_failure(measure))


def _or_failure(measure, *arguments):
    try:
        return measure(*arguments)
    except Exception as error:
        return Measurement(failure=_reason(error))


def _reason(error):
    lines = [line.strip() for line in re.sub(r"\x1b\[[\d;]*m", "", str(error)).splitlines()]
    # Numba opens every error with the same lines about its pipeline.
    message = next((line for line in lines if line and not line.startswith("Failed in nopython")), "")
    if not isinstance(error, NotImplementedError):
        message = f"{type(error).__name__}: {message}"
    message = message.replace(f"{ROOT}{os.sep}", "")
    return re.sub(r" at 0x[0-9a-f]+", "", message)[:LONGEST_REASON]


def _measure_start_up(suite, peer):
    if peer in getattr(suite, "EAGER_PEERS", ()):
        peers.load(peer)
        return Measurement()
    call = peers.start_up(peer)
    return Measurement(first_call_seconds=timed(call)[1] if call else None)


def _measure_case(suite, run, name, case, scratch):
    function = suite.implementation(run, case)
    arguments = peers.to_native(run.peer, case.arguments())
    pristine = peers.copied(run.peer, arguments) if case.needs_fresh_arguments else None
    call = _threading_state(function, *arguments) if case.carries_state else partial(function, *arguments)

    (result, first_seconds), first_peak = with_peak_bytes(lambda: timed(call))
    measurement = Measurement(first_call_seconds=first_seconds, first_call_peak_bytes=first_peak)

    answer = peers.to_numpy(run.peer, result)
    if case.needs_fresh_arguments and not case.returns_what_it_writes:
        answer = {"returned": answer, "arguments": arguments}
    kind = "gradient" if run.mode == "gradient" else "value"
    difference = suite.gradient_error(case, answer) if kind == "gradient" else None
    if not (case.is_chaotic and run.mode != "value"):
        difference = difference or _against_first_answer(answer, run, case, scratch / f"{name}.{kind}")
    if difference:
        return Measurement(failure=f"WRONG ANSWER: {difference}")
    measurement.number = answer if isinstance(answer, float) else None
    del result, answer

    is_untimed = run.mode == "warm" or run in getattr(suite, "UNTIMED_RUNS", ())
    if is_untimed or case.memory_only or case.answer_only:
        return measurement
    if case.needs_fresh_arguments:
        copy_arguments = partial(peers.copied, run.peer, pristine)
        measurement.seconds = best_seconds_on_copies(function, copy_arguments, case.seconds_to_measure)
    else:
        measurement.seconds = best_seconds(call, case.seconds_to_measure)
    if case.gauges_later_memory:
        measurement.later_call_peak_bytes = with_peak_bytes(call)[1]
    return measurement


def _threading_state(function, state, *rest):
    def call():
        nonlocal state
        state = function(state, *rest)
        return state

    return call


def _against_first_answer(answer, run, case, path):
    """The first peer to answer is the reference for the others. NumPy goes first wherever it can answer."""
    if not path.exists():
        path.write_bytes(pickle.dumps((run.peer, answer)))
    # The reference is compared with itself too: large frees retune malloc, and all peers must start alike.
    author, reference = pickle.loads(path.read_bytes())
    difference = disagreement(answer, reference, case.rtol)
    return difference and f"against {author}, {difference}"
