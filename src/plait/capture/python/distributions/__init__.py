"""The distributions of `scipy.stats`, as NumPy on tracers. Only `entry.py` is imported before SciPy is."""
