"""The sequential program, as a function that CPython can call. A back end runs its parallel loops."""
