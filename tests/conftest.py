import os
import tempfile

# Tests never read or fill the user's own cache. Worker processes inherit the directory.
if "PLAIT_TEST_CACHE" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="plait-tests-")
    os.environ["PLAIT_TEST_CACHE"] = _cache.name
os.environ["PLAIT_CACHE_DIR"] = os.environ["PLAIT_TEST_CACHE"]
os.environ["PLAIT_VERIFY"] = "1"
