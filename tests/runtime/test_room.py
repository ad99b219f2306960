"""LLVM compiles within the memory that is asked for it."""

import pytest
from scripts import on_linux, run_script

SOURCE = """
    import resource, threading
    from plait.llvm import room, target

    def module(kind, steps, operation):
        lines = [f"  %v{k + 1} = {operation.format(t=kind, v=f'%v{k}')}" for k in range(steps)]
        head = f"define {kind} @go({kind} %v0, {kind} %y) {{"
        return "\\n".join([head, *lines, f"  ret {kind} %v{steps}", "}", ""])

    inner = module("double", 100, "fdiv {t} %y, {v}").replace("@go", "@in").replace(") {", ") alwaysinline {")
    text = {
        "scalars": lambda: module("double", 10_000, "fdiv {t} %y, {v}"),
        "divided bytes": lambda: module("<64 x i8>", 40, "sdiv {t} %y, {v}"),
        "inlined calls": lambda: inner + module("double", 100, "call {t} @in({t} {v}, {t} %y)"),
    }[os.environ["KIND"]]()

    def mapped(field):
        with open("/proc/self/status") as file:
            return next(int(line.split()[1]) * 1024 for line in file if line.startswith(field))

    def leave(spare):
        resource.setrlimit(resource.RLIMIT_AS, (mapped("VmSize") + spare, resource.RLIM_INFINITY))

    def outcome(spare, is_threaded):
        def compile_it():
            leave(spare)
            try:
                target.object_code(text, machine)
            except MemoryError:
                os._exit(1)
            os._exit(0)

        if (child := os.fork()) == 0:
            if not is_threaded:
                compile_it()
            leave(2**25)  # too little for the thread to get a heap of its own
            threading.Thread(target=compile_it).start()
            threading.Event().wait()
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    machine = target.host()
    asked = room._TO_START + room.needed(text, machine.has_mask_registers) + 2**22
    print(asked, outcome(asked, False), outcome(asked, True), outcome(asked + 2 * room._FOR_A_THREAD, True))
"""


@on_linux
@pytest.mark.parametrize("kind", ["scalars", "divided bytes", "inlined calls"])
def test_what_is_asked_for_is_enough(tmp_path, kind):
    asked, *outcomes = map(int, run_script(tmp_path, SOURCE, KIND=kind).stdout.split())
    assert asked < 2**27 and outcomes == [0, 1, 0]
