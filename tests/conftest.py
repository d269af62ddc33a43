import os
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# Some mirrors advise a timeout of decades, which overflows as the hub's client connects. A day does as well.
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > 86_400:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "86400"

# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure(config):
    """Keep the tests' kernels out of the user's cache. Parallel workers inherit the folder, and share it."""
    if not hasattr(config, "workerinput"):
        cache = tempfile.TemporaryDirectory(prefix="pvp-test-cache-")
        config.add_cleanup(cache.cleanup)
        os.environ["PVP_CACHE_DIR"] = cache.name


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_skip_in_ci((yield))


def fail_skip_in_ci(report):
    """.ci/run provides all that tests need, so there a skip means that something went untested."""
    if report.skipped and os.environ.get("PVP_TEST_NO_SKIPS") and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"No test may skip in CI. {report.longrepr[2]}"
    return report


@pytest.fixture
def opencv_5():
    if pytest.importorskip("cv2").getVersionMajor() < 5:
        pytest.skip("its oracle is the dnn of OpenCV 5")


@pytest.fixture(scope="session")
def data():
    """The folder of real models and media, which is not part of the project."""
    if "PVP_TEST_DATA" not in os.environ:
        pytest.skip("set PVP_TEST_DATA to the folder that holds data/ and seeds/")
    return Path(os.environ["PVP_TEST_DATA"]).resolve() / "data"
