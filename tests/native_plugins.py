"""Builds the tests' plug-ins, and opens their nodes without a pipeline."""

import shutil
from pathlib import Path

import pytest

from pvp.datatypes import JSON, parse_type
from pvp.plugins.contract import Declared, Param, Port
from pvp.plugins.native.build import build_plugin, find_opencv

SOURCES = Path(__file__).parent / "plugins" / "native" / "sources"
STRICT = ["-O0", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]


def require_compiler(*, opencv=False):
    if not shutil.which("c++"):
        pytest.skip("install a C++ compiler (Debian: g++)")
    if opencv and not find_opencv().link:
        pytest.skip("install OpenCV's headers (Debian: libopencv-core-dev, libopencv-imgproc-dev)")


def built(folder, *names, flags=STRICT, opencv=False):
    require_compiler(opencv=opencv)
    library = folder / f"lib{Path(names[0]).stem}.so"
    build_plugin([SOURCES / name for name in names], library, flags, opencv=opencv)
    return library


def declare(inputs, outputs, params=(), parallel=None):
    ports = (tuple(Port(name, parse_type(kind)) for name, kind in side.items()) for side in (inputs, outputs))
    return Declared(*ports, tuple(Param(name, JSON) for name in params), parallel)


def opened(library, name, inputs, outputs, parallel=None, **params):
    """The `process` of a function whose ports the config declares."""
    return library.describe(name, declare(inputs, outputs, params, parallel)).open(params, None).process
