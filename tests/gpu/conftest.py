import emulator
import pytest


@pytest.fixture(autouse=True)
def cuda():
    yield from emulator.watched()
