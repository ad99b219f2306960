"""The library calls that compiled code really makes: `explain` also lists those held in reserve."""

import pytest

from plait.backends.host.calls import Handler


def calls_made(compiled, *args):
    """Their names."""
    names, make = [], Handler.__call__

    def note(handler, number, *rest):
        if (callee := getattr(handler.actions.sites[number], "callee", None)) and not callee.role:
            names.append(callee.name)
        return make(handler, number, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Handler, "__call__", note)
        compiled(*args)
    return names
