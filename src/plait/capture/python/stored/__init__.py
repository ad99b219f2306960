"""Lists, deques, dicts, sets and objects in native memory. `core/arena.py` says when they are used."""
