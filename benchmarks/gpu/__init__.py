"""A GPU's limits, and the scientific programs against CuPy and JAX. Each row is printed when it is known."""
