"""`scipy.sparse`. SciPy makes every matrix; products are native, and derivatives come from models."""
