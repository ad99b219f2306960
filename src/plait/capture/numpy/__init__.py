"""NumPy's functions on tracers, by family. Each module registers its own in `core/table.py`."""
