"""Derivative rules: the registry, and the capture of calls to functions that have them."""
