"""Does jobs in another process, so that a crash or a hang is an outcome like any other."""

import multiprocessing
import traceback


class Lost(Exception):
    """The job raised an exception, crashed or hung."""


def _serve(connection, prepare):
    if prepare:
        prepare()
    while True:
        function, args = connection.recv()
        try:
            connection.send(function(*args))
        except Exception:
            connection.send(Lost(f"the worker: failed: {traceback.format_exc(limit=-2)}"))


class Worker:
    """Each new process first calls `prepare`. One does only so many jobs, since compiled code piles up."""

    def __init__(self, seconds_for_a_job, most_jobs, prepare=None):
        self.seconds_for_a_job, self.most_jobs, self.prepare = seconds_for_a_job, most_jobs, prepare
        self.process, self.jobs = None, 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def run(self, function, *args):
        if self.jobs == self.most_jobs:
            self.stop()
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.connection, far_end = context.Pipe()
            self.process = context.Process(target=_serve, args=(far_end, self.prepare), daemon=True)
            self.process.start()
            far_end.close()
        self.jobs += 1
        try:
            self.connection.send((function, args))
            is_done = self.connection.poll(self.seconds_for_a_job)
            answer = self.connection.recv() if is_done else Lost("the worker: hung")
        except (EOFError, ConnectionError):
            answer = Lost("the worker: crashed")
        if isinstance(answer, Lost):
            self.stop()
            raise answer
        return answer

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.process, self.jobs = None, 0
