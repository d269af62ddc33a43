import os
from pathlib import Path

import pytest
from native_plugins import built

from pvp.plugins.native import load_library


def library_fixture(source, **options):
    @pytest.fixture(scope="session")
    def library(tmp_path_factory):
        if sanitized := os.environ.get("PVP_TEST_SANITIZED_PLUGIN"):
            return load_library(Path(sanitized))
        return load_library(built(tmp_path_factory.mktemp("plugin"), source, **options))

    return library


values = library_fixture("values.cpp")
mats = library_fixture("mats.cpp", opencv=True)
plain = library_fixture("plain.c")
