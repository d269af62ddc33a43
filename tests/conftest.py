import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real models and media, which is not part of the project."""
    if "PVP_TEST_DATA" not in os.environ:
        pytest.skip("set PVP_TEST_DATA to the folder that holds data/ and seeds/")
    return Path(os.environ["PVP_TEST_DATA"]).resolve() / "data"
