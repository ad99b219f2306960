import re

import pytest

pytest.importorskip("scipy")

from tools import function_table


def test_the_page_is_up_to_date():
    sections = function_table.PAGE.read_text().split("\n## ")[1:]
    for section, rows in zip(sections, function_table.rows().values(), strict=True):
        cells = re.findall(r"^\| (.+) \| (.+) \|$", section, re.MULTILINE)[1:]
        listed = {title: set(re.findall(r"`(\w+)`", names)) for title, names in cells}
        assert list(listed) == list(rows)
        for title, (owner, names) in rows.items():
            # The page may have been written with a NumPy that has more names than this one.
            available = {name for name in listed[title] if hasattr(owner, name)}
            assert available == names, "run `python tools/function_table.py`"


@pytest.mark.parametrize("module", function_table.WITHOUT_DERIVATIVE)
def test_every_public_function_is_in_one_row(module):
    rows = [
        names
        for table in function_table.rows().values()
        for title, (_, names) in table.items()
        if title.startswith(f"`{module}`")
    ]
    counts = {name: sum(name in row for row in rows) for name in function_table.public_functions(module)}
    assert not {name for name, count in counts.items() if count != 1}, (
        "give it a rule, or list it as having none"
    )
