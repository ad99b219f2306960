"""What differs between operating systems. `interface.System` says what each of them provides."""

import sys

from plait.runtime.systems.interface import System
from plait.runtime.systems.linux import Linux
from plait.runtime.systems.macos import MacOS
from plait.runtime.systems.posix import Posix
from plait.runtime.systems.windows import Windows

_KNOWN: dict[str, type[System]] = {"linux": Linux, "darwin": MacOS, "win32": Windows}
HOST = _KNOWN.get(sys.platform, Posix)()
