import os
import tempfile

import matplotlib
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")

# Most of the tests' time is compilation, so their workers and subprocesses share what they compile, in a new folder.
if "CPSRL_TEST_CACHE" not in os.environ:
    _cache = tempfile.TemporaryDirectory()
    os.environ["MPLCONFIGDIR"] = matplotlib.get_cachedir()  # or it would search for fonts again
    os.environ["XDG_CACHE_HOME"] = os.environ["CPSRL_TEST_CACHE"] = _cache.name
