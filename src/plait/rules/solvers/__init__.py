"""SciPy's solvers that take a function. SciPy gives the value, and calls that function as compiled code."""
