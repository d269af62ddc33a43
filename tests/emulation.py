"""Runs generated code for another architecture: exported, linked statically, and under qemu-user."""

import shutil
import tempfile
from pathlib import Path

import pytest
from standalone import link, run_demo

from pvp.nn.export.bundle import Bundle
from pvp.nn.export.exporting import write_bundle
from pvp.nn.export.machines import Machine

ARM = "aarch64-linux-gnu"


def require_tools(*names):
    for name in names:
        if not shutil.which(name):
            pytest.skip(f"install {name} (.ci/run lists Debian's packages)")


def require_arm():
    require_tools(f"{ARM}-g++", "qemu-aarch64")


def run_emulated(graph, feeds, backend, thread_counts):
    require_arm()
    with tempfile.TemporaryDirectory() as folder:
        machine = Machine(backend.target, "linux", "generic")
        export = write_bundle(Bundle(graph, backend, thread_counts), machine, Path(folder))
        link(export)
        return [run_demo(export, feeds, threads) for threads in thread_counts]
