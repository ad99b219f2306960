"""The distributions of `scipy.stats`, as NumPy on tracers. `entry.py` and `frozen.py` need no SciPy."""
