import psutil
import pytest
from native_plugins import built


@pytest.fixture(scope="session")
def faulty(tmp_path_factory):
    return str(built(tmp_path_factory.mktemp("faulty"), "faulty.cpp", flags=["-O0", "-g"]))


@pytest.fixture(autouse=True)
def no_process_is_left():
    before = psutil.Process().children(recursive=True)
    yield
    assert set(psutil.Process().children(recursive=True)) <= set(before)
