"""Importing this makes it seem that no other framework is installed."""

import sys
from importlib.machinery import PathFinder


class _Finder(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return (
            None
            if name in ("jax", "jaxlib", "tensorflow", "torch")
            else super().find_spec(name, path, target)
        )


sys.meta_path[sys.meta_path.index(PathFinder)] = _Finder
