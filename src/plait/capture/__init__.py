"""Python and NumPy calls to graph IR, with the guards under which that graph is valid."""
