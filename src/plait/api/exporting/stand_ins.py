"""What an exported package has in place of the things that would bring the compiler with them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from plait.runtime.images import Mapped


class CompileError(RuntimeError):
    """Stands for Plait's, where it is raised at run time."""

    def __init__(self, cause: str, fix: str = "", location: Any = None) -> None:
        super().__init__(cause, fix, location)
        self.cause, self.fix, self.location = cause, fix, location

    def __str__(self) -> str:
        return f"{self.cause} (at {self.location}), and exported code has no Python to fall back to"


class LeftCompiledRange(CompileError, OverflowError):
    pass


class Shipped:
    """Stands for a `loader.Shared`."""

    def __init__(self, contents: Any, key: str) -> None:
        self.contents, self.key = contents, key

    def load(self, imports: Mapping[str, int], *arguments: str) -> Mapped:
        return Mapped(self.contents[self.contents.images[self.key, *arguments]], imports)
