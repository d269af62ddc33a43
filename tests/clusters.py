"""Ray clusters in a network namespace that has only loopback."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec

import psutil
import pytest

from pvp.cluster.connection import LOOPBACK_ONLY

PVP = [sys.executable, "-m", "pvp"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


@contextmanager
def network():
    """Gives the words that run a command inside it."""
    if not (find_spec("ray") and shutil.which("unshare") and shutil.which("ip")):
        pytest.skip("install the extra `ray`, and unshare and ip (Debian: util-linux, iproute2)")
    as_root = ["--map-root-user"] * bool(os.geteuid())
    hold = ["unshare", *as_root, "--net", "sh", "-c", "ip link set lo up && echo up && cat"]
    with subprocess.Popen(hold, **PIPES) as holder:
        if not holder.stdout.readline():
            pytest.skip("this user may not make a network namespace")
        user = ["--user", "--preserve-credentials"] * len(as_root)
        yield ["nsenter", f"--target={holder.pid}", "--net", *user]


class Cluster(ExitStack):
    """A head and a second machine, with one CPU each. To the second, the folder `private` is empty."""

    def __init__(self, inside, private):
        super().__init__()
        self.inside, self.private = inside, private
        self.env = {**os.environ, **LOOPBACK_ONLY, "RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_MODE": "token"}
        self.env["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
        self.env |= {"RAY_health_check_initial_delay_ms": "0", "RAY_health_check_period_ms": "500"}
        self.address = None
        self._start([])
        self.add_second()

    def add_second(self):
        hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(self.private)]
        self.second = self._start(hide)

    def kill_second(self):
        machine = psutil.Process(self.second.pid)
        for process in [machine, *machine.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def _start(self, wrapper):
        folder = self.enter_context(tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True))
        node = [sys.executable, "-m", "pvp.cluster.machine", folder, "1", *filter(None, [self.address])]
        command = [*self.inside, *wrapper, *node]
        machine = self.enter_context(subprocess.Popen(command, env=self.env, start_new_session=True, **PIPES))
        self.address = machine.stdout.readline().strip()
        assert self.address
        return machine
