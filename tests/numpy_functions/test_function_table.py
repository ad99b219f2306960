import re

import pytest

pytest.importorskip("scipy")

from tools import function_table


def test_the_page_lists_exactly_the_native_functions():
    cells = re.findall(r"^\| (.+) \| (.+) \|$", function_table.PAGE.read_text(), re.MULTILINE)[1:]
    listed = {title: set(re.findall(r"`(\w+)`", names)) for title, names in cells}
    rows = function_table.rows()
    assert list(listed) == list(rows)
    for title, (owner, native) in rows.items():
        # The page may have been written with a NumPy that has more names than this one.
        available = {name for name in listed[title] if hasattr(owner, name)}
        assert available == native, "run `python tools/function_table.py`"
