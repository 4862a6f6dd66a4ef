import os
from dataclasses import asdict
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

from lumen_store.core.sizes import SIZES

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # No test may ask a real host for credentials.


@pytest.fixture(scope="session")
def data_dir():
    """Real files that can't be shipped with the project: see docs/architecture.md."""
    if not (folder := os.environ.get("LUMEN_STORE_DATA")):
        pytest.skip("LUMEN_STORE_DATA is not set")
    return Path(folder)


@pytest.fixture(autouse=True, scope="session")
def no_waiting_for_the_disk():
    """Only a loss of power would show that a file was not synced, and the tests model that."""
    with mock.patch("os.fsync", lambda descriptor: None):
        yield


@pytest.fixture
def sizes():
    """The sizes at which the library cuts its work into pieces. A test may set them."""
    before = asdict(SIZES)
    yield SIZES
    for name, value in before.items():
        setattr(SIZES, name, value)


@pytest.fixture(params=[".zarr", ".h5"])
def suffix(request):
    return request.param


@pytest.fixture
def path(tmp_path, suffix):
    """Where to put a store, once for each format."""
    return tmp_path / f"store{suffix}"


# Files whose tests fail every system call in turn, or start other processes.
SLOW_FILES = {
    "test_docs.py",
    "test_frameworks.py",
    "test_remote.py",
    "test_resuming.py",
    "test_scattering.py",
    "test_snapshots.py",
    "test_torch.py",
    "test_transaction.py",
    "test_workers.py",
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`-m quick` leaves out the slow files, the property tests, and HDF5 where a test also runs on Zarr."""
    for item in items:
        is_second_format = hasattr(item, "callspec") and item.callspec.params.get("suffix") == ".h5"
        is_generated = getattr(item.obj, "is_hypothesis_test", False)
        if not (
            item.path.name in SLOW_FILES
            or is_second_format
            or is_generated
            or item.get_closest_marker("cuda")
        ):
            item.add_marker(pytest.mark.quick)


def pytest_sessionfinish(session):
    """CI installs every extra and has the data, so there a skipped test is a failure."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("LUMEN_STORE_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
