"""A timer that sends a signal, on Windows too, where a thread must send it as one does for Ctrl-C."""

import signal
import threading

SIGNAL = getattr(signal, "SIGALRM", signal.SIGTERM)
_running = []


def _ring(stop, delay, interval):
    while delay and not stop.wait(delay):
        signal.raise_signal(SIGNAL)
        delay = interval


def set_alarm(delay, interval=0):
    """As `signal.setitimer`: a delay of zero cancels it."""
    if hasattr(signal, "setitimer"):
        signal.setitimer(signal.ITIMER_REAL, delay, interval)
        return
    while _running:
        stop, thread = _running.pop()
        stop.set()
        thread.join()
    stop = threading.Event()
    thread = threading.Thread(target=_ring, args=(stop, delay, interval))
    thread.start()
    _running.append((stop, thread))
