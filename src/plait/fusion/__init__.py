"""Graph IR to loop IR: which values are stored, the loops that compute them, and where they live."""
