"""Loans of OpenBLAS's workers, from a stand-in whose one worker is a thread of the test."""

import ctypes
import queue
import threading
import time

import numpy as np
import pytest
from scripts import on_linux, run_script

from plait.llvm.builder import I1, I64, PTR, Module
from plait.runtime import loader, openblas, systems

pytestmark = on_linux
TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
RUN = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int)


class Lender:
    def __init__(self):
        self.jobs, self.count, self.has_workers = queue.Queue(), ctypes.c_int(2), ctypes.c_int(1)
        self.worker = threading.Thread(target=self.serve)
        self.worker.start()
        self.run, self.libraries = RUN(self.share), type(openblas.libraries)()
        self.record = self.libraries[1]
        self.record[:3] = (
            ctypes.cast(self.run, ctypes.c_void_p).value,
            *map(ctypes.addressof, (self.count, self.has_workers)),
        )

        module = Module()
        borrow, fn = (
            openblas.define_borrow(module),
            module.function("borrow", I64, [PTR, I64, PTR, I64], exported=True),
        )
        task, parts, mode, crowded = fn.params
        fn.ret(fn.call(borrow, I1, task, fn.const(PTR, 0), parts, mode, crowded.ne(0)).convert("zext", I64))
        imports = {**openblas.IMPORTS, "plait_blas_libraries": ctypes.addressof(self.libraries)}
        self.library = loader.load(str(module), imports)

    def serve(self):
        for job in iter(self.jobs.get, None):
            job()
            self.jobs.task_done()

    def share(self, count, function, first, step):
        call = ctypes.CFUNCTYPE(None, ctypes.c_int64)(function)
        self.jobs.put(lambda: call((first or 0) + step))
        self.jobs.join()
        call(first or 0)
        return 0

    def borrow(self, crowded=True, parts=2):
        """The thread that ran each part."""
        ran, mode = {}, (ctypes.c_int64 * 8)()
        ctypes.CDLL(None).fegetenv(mode)
        task = TASK(lambda _, part, count: ran.update({part: threading.current_thread()}))
        signature = ctypes.CFUNCTYPE(ctypes.c_int64, TASK, ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)
        assert signature(self.library["borrow"])(task, parts, mode, crowded) == bool(ran)
        return ran

    def seem_awake(self):
        self.record[openblas.CLOCK] = time.CLOCK_THREAD_CPUTIME_ID
        self.record[openblas.RESTS_UNTIL] = 0


@pytest.fixture
def lender():
    lender = Lender()
    yield lender
    lender.jobs.put(None)
    lender.worker.join()


def test_workers_are_first_borrowed_only_by_a_crowded_pool(lender):
    assert not lender.borrow(crowded=False)
    assert lender.borrow() == {0: threading.current_thread(), 1: lender.worker}
    assert ctypes.c_int32(lender.record[openblas.CLOCK]).value == time.pthread_getcpuclockid(
        lender.worker.ident
    )


def test_sleeping_workers_are_not_woken(lender):
    lender.borrow()
    lender.record[openblas.RESTS_UNTIL] = 0
    time.sleep(0.05)
    assert not lender.borrow()
    lender.seem_awake()
    assert lender.borrow(crowded=False)


def test_too_few_workers_or_none_or_another_caller(lender):
    lender.seem_awake()
    assert not lender.borrow(parts=3)
    results = []
    other = threading.Thread(target=lambda: results.append(lender.borrow()))
    other.start()
    other.join()
    assert results == [{}]
    lender.has_workers.value = 0
    assert not lender.borrow()


@pytest.mark.parametrize("has_worked", [False, True])
def test_loans_alone_do_not_keep_workers_awake(lender, has_worked):
    flags = ctypes.CDLL(None).feraiseexcept if has_worked else ctypes.CDLL(None).feclearexcept
    lender.jobs.put(lambda: flags(0x3F))
    lender.seem_awake()
    assert lender.borrow()
    assert bool(lender.record[openblas.WORKED_AT]) == has_worked
    assert has_worked or lender.record[openblas.RESTS_UNTIL]


def test_results_on_the_real_workers(tmp_path):
    if (
        "openblas" not in np.show_config("dicts")["Build Dependencies"]["blas"]["name"]
        or systems.HOST.useful_threads() < 2
    ):
        pytest.skip("NumPy has no workers of OpenBLAS's")
    source = """
        from plait.runtime import openblas

        a = np.random.default_rng(0).random((200, 200))
        compiled = plait.jit(lambda a: np.sqrt(a @ a).sum(), strict=True)
        expected, solution, record = compiled(a), np.linalg.solve(a, a.T), openblas.libraries[0]
        for _ in range(2):
            compiled(a), time.sleep(0.1)  # until Plait's own worker sleeps
            record[openblas.CLOCK], record[openblas.RESTS_UNTIL] = time.CLOCK_THREAD_CPUTIME_ID, 0
            loans = record[openblas.LOANS]
            assert compiled(a) == expected and record[openblas.LOANS] > loans
            child = os.fork()
            if not child:
                os._exit(int(compiled(a) != expected or len(os.listdir("/proc/self/task")) != 2))
            assert not os.waitpid(child, 0)[1] and np.array_equal(np.linalg.solve(a, a.T), solution)
    """
    run_script(tmp_path, source, PLAIT_NUM_THREADS="2", OPENBLAS_NUM_THREADS="2", PYTHONWARNINGS="ignore")
