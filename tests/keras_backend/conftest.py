import pytest


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "keras_backend":
            # A step that falls back must not pass for a compiled one.
            item.add_marker(pytest.mark.filterwarnings("error::plait.FallbackWarning"), append=False)
            item.add_marker(pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask"))
