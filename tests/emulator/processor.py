"""Runs a kernel. Its loads, stores and intrinsics become calls of the native routines here."""

import ctypes
import dataclasses
import functools
import itertools
import re

import numpy as np

from plait.llvm import target
from plait.llvm.builder import I8, I32, I64, PTR, VOID, Module
from plait.runtime import images, linker, loader

TAG, OFFSET_BITS, SLOTS = 1 << 62, 36, 1 << 16
"""A device address is the tag, the slot of its allocation and an offset. It is no address on the host."""
SHARED_SLOT, SHARED_BYTES = 1, 48 * 1024
MOST_THREADS, TRACED_THREADS, TRACED_SITES = 1024, 32, 256
RUNNABLE, AT_SHUFFLE, AT_WARP_BARRIER, AT_BLOCK_BARRIER, DONE = range(5)
READ, WRITE, ATOMIC = range(3)
FAULTS = (None, "an access out of bounds or to freed memory", "a misaligned access", "a data race")
_STACK_BYTES, _CONTEXT_BYTES, _STAMP_WORDS = 2**17, 2**13, 4

_SCALARS = ["thread", "block", "launch", "epoch", "fault", "fault_address", "kernel", "parameters"]
_FOR_EACH_THREAD = ["order", "status", "site", "posted", "delivered", "warp_epoch"]
STATE = np.dtype(
    [
        *((name, "i8") for name in _SCALARS),
        *((name, "i8", MOST_THREADS) for name in _FOR_EACH_THREAD),
        ("spare", "i8", 4),
        ("trace", "i8", (TRACED_SITES, TRACED_THREADS)),
        ("slots", "i8", (SLOTS, 3)),  # the host address, the size and the stamps of each allocation
        ("contexts", "u1", (MOST_THREADS + 1, _CONTEXT_BYTES)),
        ("stacks", "u1", (MOST_THREADS, _STACK_BYTES)),
    ]
)


class Fault(Exception):
    pass


def _at(fn, name, index=0, item_bytes=8):
    fn.module.globals["state"] = "external global i8"
    return fn.symbol("state").offset(I8, fn.index(index) * item_bytes + STATE.fields[name][1])


def _get(fn, name, index=0):
    return _at(fn, name, index).load(I64)


def _context(fn, thread):
    return _at(fn, "contexts", thread, _CONTEXT_BYTES)


def _define_access(module, warp):
    """A stamp says which thread last read or wrote an element, and how many barriers it had passed."""
    fn = module.function("emulated.access", PTR, [PTR, I64, I64, I64], exported=True)
    pointer, size, kind, site = fn.params
    address, thread, block = pointer.convert("ptrtoint", I64), _get(fn, "thread"), _get(fn, "block")
    with fn.when((address & TAG).eq(0)):  # the thread's stack, or a table
        fn.ret(pointer)

    def fault_if(condition, number):
        with fn.when(condition):
            _at(fn, "fault").store(fn.index(number))
            _at(fn, "fault_address").store(address)
            fn.ret(_at(fn, "spare"))

    slot, offset = (address >> OFFSET_BITS) & (SLOTS - 1), address & (2**OFFSET_BITS - 1)
    host, length, stamps = (_get(fn, "slots", slot * 3 + k) for k in range(3))
    fault_if(offset + size > length, 1)
    fault_if((offset % size).ne(0), 2)
    with fn.when(block.eq(0) & (thread < TRACED_THREADS) & (site < TRACED_SITES)):
        first = _at(fn, "trace", site * TRACED_THREADS + thread)
        first.store(first.load(I64).eq(0).select(address, first.load(I64)))
    with fn.when(kind.ne(ATOMIC)):
        own = stamps.convert("inttoptr", PTR).offset(I64, offset / size * _STAMP_WORDS)
        who = (_get(fn, "launch") << 40) | (block << 10) | thread
        when = (_get(fn, "epoch") << 32) | _get(fn, "warp_epoch", thread)
        for earlier in (READ, WRITE):
            other, then = (own.offset(I64, 2 * earlier + k).load(I64) for k in range(2))
            is_ordered = (other >> 10).eq(who >> 10) & (then >> 32).ne(when >> 32)
            is_ordered |= (other & -warp).eq(who & -warp) & then.ne(when)
            is_rival = (other >> 40).eq(who >> 40) & other.ne(who) & ~is_ordered
            fault_if(is_rival & (kind + earlier > READ), 3)
        own.offset(I64, kind * 2).store(who)
        own.offset(I64, kind * 2 + 1).store(when)
    fn.ret((host + offset).convert("inttoptr", PTR))


def _define_threads(module, warp):
    fn = module.function("emulated.wait", I32, [I64, I64, I32, I32, I64], exported=True)
    (status, site, word, lane, step), thread = fn.params, _get(fn, "thread")
    for name, value in (("status", status), ("site", site), ("posted", word.convert("zext", I64))):
        _at(fn, name, thread).store(value)
    fn.call("swapcontext", I32, _context(fn, thread), _context(fn, MOST_THREADS))
    source = lane.convert("zext", I64) / step
    fn.ret(_get(fn, "delivered", (thread & -warp) + source).convert("trunc", I32))
    for name in ("thread", "block"):
        fn = module.function(f"emulated.{name}", I32, [], exported=True)
        fn.ret(_get(fn, name).convert("trunc", I32))
    fn = module.function("whole_thread", VOID, [])
    fn.call(_at(fn, "kernel").load(PTR), VOID, _at(fn, "parameters").load(PTR))
    _at(fn, "status", _get(fn, "thread")).store(fn.index(DONE))

    def each_thread(name):
        fn = module.function(name, VOID, [I64], exported=True)
        with fn.loop(0, fn.params[0]) as position:
            _at(fn, "thread").store(thread := _get(fn, "order", position))
            yield fn, thread

    for fn, _ in each_thread("run_whole"):
        fn.call("whole_thread", VOID)
    for fn, thread in each_thread("prepare"):
        fn.call("getcontext", I32, context := _context(fn, thread))
        stack = _at(fn, "stacks", thread, _STACK_BYTES)
        for word, value in {1: _context(fn, MOST_THREADS), 2: stack, 4: fn.index(_STACK_BYTES)}.items():
            context.offset(I64, word).store(value)  # uc_link, ss_sp and ss_size
        fn.call("makecontext", VOID, context, fn.symbol("whole_thread"), fn.const(I32, 0))
    for fn, thread in each_thread("run_to_barriers"):
        with fn.when(_get(fn, "status", thread).eq(RUNNABLE)):
            fn.call("swapcontext", I32, _context(fn, MOST_THREADS), _context(fn, thread))


def _bytes_of(type):
    return {"ptr": 8, "double": 8, "float": 4}.get(type) or max(int(type[1:]) // 8, 1)


_ACCESS = re.compile(
    r"(?m)^  (?P<head>(?:%\w+ = )?(?P<verb>load atomic|store atomic|load|store|atomicrmw \w+) )"
    r"(?P<first>(?:(?P<type>\w+)[^,\n]*, )?)ptr (?P<pointer>%\w+)"
    r"(?P<tail>(?:, (?P<operand>i\d+|float|double))?.*)$"
)
_POLL = re.compile(r"(%\w+) = load atomic .*\n(?:.*\n){0,3}.* icmp sgt i64 \1,")
_NOTHING = "i32 0, i32 0, i64 1"
_FENCED = r'fence syncscope\("{0}"\) release\n  call void @llvm\.amdgcn\.{1}\.barrier\(\)\n.*"{0}"\) acquire'
# What each waits for; and the word that it gives, the lane that it asks, and the step from lane to lane.
_WAITS = {
    r"call void @llvm\.nvvm\.barrier\.cta\.sync\.aligned\.all\(i32 0\)": (AT_BLOCK_BARRIER, _NOTHING),
    r"call void @llvm\.nvvm\.bar\.warp\.sync\(i32 -1\)": (AT_WARP_BARRIER, _NOTHING),
    r"call i32 @llvm\.nvvm\.shfl\.sync\.idx\.i32\(i32 -1, (.*), i32 31\)": (AT_SHUFFLE, r"\1, i64 1"),
    _FENCED.format("workgroup", "s"): (AT_BLOCK_BARRIER, _NOTHING),
    _FENCED.format("wavefront", "wave"): (AT_WARP_BARRIER, _NOTHING),
    r"call i32 @llvm\.amdgcn\.ds\.bpermute\((.*), (.*)\)": (AT_SHUFFLE, r"\2, \1, i64 4"),
}
_NUMBERS = {
    "thread": r"nvvm\.read\.ptx\.sreg\.tid|amdgcn\.workitem\.id",
    "block": r"nvvm\.read\.ptx\.sreg\.ctaid|amdgcn\.workgroup\.id",
}
_DECLARATIONS = """
declare ptr @emulated.access(ptr, i64, i64, i64)
declare i32 @emulated.wait(i64, i64, i32, i32, i64)
declare i32 @emulated.thread()
declare i32 @emulated.block()
"""


def _instrumented(function):
    sites, on_stack = itertools.count(), set(re.findall(r"(%\w+) = alloca", function))

    def checked(found):
        if found["pointer"] in on_stack:
            return found[0]
        kind = ATOMIC if "atomic" in found["verb"] else WRITE if found["verb"] == "store" else READ
        site, size = next(sites), _bytes_of(found["type"] or found["operand"])
        given = f"ptr {found['pointer']}, i64 {size}, i64 {kind}, i64 {site}"
        call = f"  %at{site} = call ptr @emulated.access({given})"
        return f"{call}\n  {found['head']}{found['first']}ptr %at{site}{found['tail']}"

    function = _ACCESS.sub(checked, function)
    for pattern, (status, given) in _WAITS.items():
        function = re.sub(
            pattern,
            lambda x, status=status, given=given: (
                f"call i32 @emulated.wait(i64 {status}, i64 {next(sites)}, {x.expand(given)})"
            ),
            function,
        )
    return function


@dataclasses.dataclass
class Kernel:
    name: str
    params: list
    waits: bool
    polls: bool
    """A thread may spin until an earlier one fails, so they start in order, as a GPU's blocks do."""
    code: object = None


class Processor:
    def __init__(self, warp):
        self.warp, self._memory = warp, np.zeros(STATE.itemsize, np.uint8)
        self.state, self._rng = self._memory.view(STATE)[0], np.random.default_rng(0)
        _define_access(module := Module(), warp)
        _define_threads(module, warp)
        self._library = loader.load(str(module), {"state": self._memory.ctypes.data})
        self._held = {}
        self.place(SHARED_SLOT, SHARED_BYTES)

    def place(self, slot, nbytes):
        """Gives new memory, as bytes on the host."""
        memory, stamps = np.full(nbytes, 0xFF, np.uint8), np.zeros(nbytes * _STAMP_WORDS, np.int64)
        self.state["slots"][slot], self._held[slot] = (
            (memory.ctypes.data, nbytes, stamps.ctypes.data),
            (memory, stamps),
        )
        return memory

    def remove(self, slot):
        self.state["slots"][slot] = 0
        del self._held[slot]

    def load(self, text):
        """The kernels of a module, by name."""
        for ours, theirs in _NUMBERS.items():
            text = re.sub(rf"call i32 @llvm\.({theirs})\.x", f"call i32 @emulated.{ours}", text)
        text = text.replace("define amdgpu_kernel", "define ptx_kernel")
        if (words := re.search(r"@shared = .* \[(\d+) x i64\]", text)) and 8 * int(words[1]) > SHARED_BYTES:
            raise Fault("too much shared memory")
        shared = f"inttoptr i64 {TAG | SHARED_SLOT << OFFSET_BITS} to ptr"
        text = text.replace("addrspacecast ptr addrspace(3) @shared to ptr", shared)
        text = re.sub(
            r'(?m)^(declare .*@llvm\.(nvvm|amdgcn)|@shared =).*$| syncscope\("(device|agent)"\)', "", text
        )
        text = re.sub(r"(?ms)^define .*?^}", lambda x: _instrumented(x[0]), text)
        found = re.findall(r"(?ms)^define ptx_kernel void @(\w+)\((.*?)\)(.*?)^}", text)
        module, kernels = Module(), {}
        for name, params, body in found:
            types, polls = [x.split()[0] for x in params.split(", ") if x], _POLL.search(body) is not None
            kernels[name] = Kernel(name, types, "@emulated.wait" in body, polls)
            fn, arguments = module.function(f"start.{name}", VOID, [PTR], exported=True), []
            for position, type in enumerate(kernels[name].params):
                word = fn.params[0].offset(I64, position)
                arguments.append(f"{type} {fn.emit(I64, f'load {type}, {word}').ref}")
            fn.line(f"call void @{name}({', '.join(arguments)})")
        whole = text.replace("define ptx_kernel", "define internal") + _DECLARATIONS + str(module)
        imports = {
            f"emulated.{x}": self._library[f"emulated.{x}"] for x in ("access", "wait", "thread", "block")
        }
        code = images.Mapped(linker.link([target.object_code(whole, target.host())]), imports)
        for kernel in kernels.values():
            kernel.code = code
        return kernels

    @functools.cache  # noqa: B019
    def _routine(self, name):
        return ctypes.CFUNCTYPE(None, ctypes.c_int64)(self._library[name])

    def run(self, kernel, blocks, threads, words):
        """Gives, for each access, the first address that each thread of the first warp used."""
        state = self.state
        state["kernel"], state["parameters"] = kernel.code[f"start.{kernel.name}"], words.ctypes.data
        state["launch"] += 1
        state["trace"] = 0
        order = np.arange if kernel.polls else self._rng.permutation
        for state["block"] in order(blocks):
            state["order"][:threads] = order(threads)
            self._run_together(threads) if kernel.waits else self._routine("run_whole")(threads)
            if fault := state["fault"]:
                state["fault"] = 0
                raise Fault(f"{FAULTS[fault]} in {kernel.name}, at {state['fault_address']:#x}")
        return state["trace"][state["trace"].any(axis=1)]

    def _run_together(self, threads):
        state, (shared, stamps) = self.state, self._held[SHARED_SLOT]
        if threads % self.warp:
            raise Fault("a barrier that not all the threads of a warp reach")
        status, sites, epochs = (
            state[x][:threads].reshape(-1, self.warp) for x in ("status", "site", "warp_epoch")
        )
        status[:], shared[:512], stamps[:2048] = RUNNABLE, 0xFF, 0
        self._routine("prepare")(threads)
        while not state["fault"]:
            self._routine("run_to_barriers")(threads)
            agrees = ((status == status[:, :1]) & (sites == sites[:, :1])).all(axis=1)
            ready = agrees & (status[:, 0] <= AT_WARP_BARRIER)
            if ready.any():
                epochs[ready & (status[:, 0] == AT_WARP_BARRIER)] += 1
                status[ready], state["delivered"] = RUNNABLE, state["posted"]
            elif (status == DONE).all():
                return
            elif (status == AT_BLOCK_BARRIER).all() and (sites == sites[0, 0]).all():
                state["epoch"] += 1
                status[:] = RUNNABLE
            elif not state["fault"]:
                raise Fault("a barrier that not all threads reach")
