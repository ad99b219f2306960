"""Calls of every public function and class of NumPy and SciPy, to hold `jit` and `grad` against.

`catalogue` lists the names, `calls` finds arguments that each accepts, and `judge` compiles those calls.
The last two run unknown functions, so they belong in a worker process that `sandbox.enter` has prepared.
"""
