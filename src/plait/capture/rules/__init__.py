"""The capture of calls to functions that have derivative rules. The registry is `core/registry.py`."""
