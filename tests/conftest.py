import os
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

# The test processes already use all cores, so OpenMP threads would oversubscribe them.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# Evaluated before any dataset is loaded: real data is used only where GORTHAUR_DATA points to it.
HAS_REAL_DATA = "GORTHAUR_DATA" in os.environ and Path(os.environ["GORTHAUR_DATA"]).is_dir()
IS_VOWPAL_WABBIT_UNAVAILABLE = sys.version_info >= (3, 15) and find_spec("vowpalwabbit") is None
IS_IMPLICIT_UNAVAILABLE = sys.version_info >= (3, 15) and find_spec("implicit") is None
TESTS_DIRECTORY = Path(__file__).parent
# Every other test has the `kernels` marker. These run no kernels of their own, or spend their time
# in subprocesses, a browser, other libraries' learners or file readers.
NON_KERNEL_PATHS = (
    *("catalog/", "cli/", "core/", "datasets/", "encoding/", "report/", "reproduction/"),
    *("situations/", "tabular/", "agents/adapters/", "agents/core/test_limits.py"),
    *("agents/portfolio/test_target_soak.py", "compiled/test_cache_key.py"),
    *("compiled/test_compiling.py", "envs/test_ids.py", "envs/test_tutorials.py"),
    *("harness/executors/", "harness/grid/", "harness/paper_tables/", "harness/results/"),
    *("harness/tuning/", "harness/test_", "offline/test_replay_logs.py"),
    *("offline/test_slate_files.py", "test_api_reference.py", "test_docs.py", "test_installed.py"),
)


@pytest.fixture(scope="session", autouse=True)
def redirect_sb3_logs(tmp_path_factory):
    """By default, each call of `learn` creates a directory in the system's temporary directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SB3_LOGDIR", str(tmp_path_factory.mktemp("sb3")))
        yield


def pytest_runtest_setup(item):
    if item.get_closest_marker("real_data") and not HAS_REAL_DATA:
        pytest.skip("set GORTHAUR_DATA to a directory with the real datasets")
    if item.get_closest_marker("vowpal_wabbit") and IS_VOWPAL_WABBIT_UNAVAILABLE:
        pytest.skip("Vowpal Wabbit has no build for Python 3.15")
    if item.get_closest_marker("implicit") and IS_IMPLICIT_UNAVAILABLE:
        pytest.skip("implicit has no build for Python 3.15")


def pytest_collection_modifyitems(items):
    for item in items:
        path = item.path.relative_to(TESTS_DIRECTORY, walk_up=True).as_posix()
        if not path.startswith(("../", *NON_KERNEL_PATHS)) and "sb3" not in item.name:
            item.add_marker("kernels")
