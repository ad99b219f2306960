"""Reads the address of each imported variable from a slot, as LLVM does by itself except for Windows.

    store i64 0, ptr @pool          %pool.at.7 = load ptr, ptr @pool.slot
                                    store i64 0, ptr %pool.at.7

There it takes a variable to lie within 2 GiB of the code, which nothing can promise.
"""

from __future__ import annotations

import re

_IMPORT = re.compile(r"^@(\w+) = external global ", re.MULTILINE)


def through_slots(text: str) -> str:
    if not (names := _IMPORT.findall(text)):
        return text
    use = re.compile(rf"@({'|'.join(names)})(?![\w.])")
    lines = [f"@{name}.slot = internal externally_initialized global ptr @{name}" for name in names]
    for number, line in enumerate(text.split("\n")):
        if line.startswith(" ") and (used := dict.fromkeys(use.findall(line))):
            lines += [f"  %{name}.at.{number} = load ptr, ptr @{name}.slot" for name in used]
            line = use.sub(rf"%\1.at.{number}", line)
        lines.append(line)
    return "\n".join(lines)
