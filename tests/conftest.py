import importlib
import os
import signal
import tempfile

# Tests never read or fill the user's own cache. Worker processes inherit the directory.
if "PLAIT_TEST_CACHE" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="plait-tests-")
    os.environ["PLAIT_TEST_CACHE"] = _cache.name
os.environ["PLAIT_CACHE_DIR"] = os.environ["PLAIT_TEST_CACHE"]
os.environ["PLAIT_VERIFY"] = "1"
os.environ.update(KERAS_BACKEND="plait", KERAS_ALLOW_UNOFFICIAL_BACKEND="1")
os.environ["KERAS_HOME"] = os.path.join(os.environ["PLAIT_TEST_CACHE"], "keras")


def pytest_addoption(parser):
    parser.addoption("--emulated", action="store_true", help="compile every function for the emulated GPU")


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background inherits "ignore"
    if config.getoption("--emulated"):
        importlib.import_module("emulator").take_over()


def pytest_collection_modifyitems(config, items):
    if config.getoption("--emulated"):
        items[:] = [x for x in items if not x.get_closest_marker("cpu")]
