"""Does jobs in another process, so that a crash or a hang is an outcome like any other."""

import multiprocessing


class Lost(Exception):
    """The worker crashed or hung."""


def _serve(connection, prepare):
    if prepare:
        prepare()
    while True:
        function, args = connection.recv()
        connection.send(function(*args))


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
            if self.connection.poll(self.seconds_for_a_job):
                return self.connection.recv()
            fate = "hung"
        except (EOFError, ConnectionError):
            fate = "crashed"
        self.stop()
        raise Lost(f"the worker: {fate}")

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.process, self.jobs = None, 0
