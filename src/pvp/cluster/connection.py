"""Joins a Ray cluster, or starts one on this machine. Ray reads its settings as it is imported."""

import logging
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

from pvp.cores import available_cores
from pvp.errors import PvpError

LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""On Linux too, this is what keeps Ray from trading 127.0.0.1 for the address that routes to 8.8.8.8."""
_ANSWER_SECONDS = 5


@contextmanager
def connected(address: str) -> Iterator[None]:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    with ExitStack() as stack:
        if address == "local":
            # Without a token, any user of this machine could run code through the cluster's ports.
            os.environ.update(LOOPBACK_ONLY, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
            address = stack.enter_context(_own_cluster())
        elif address != "auto" and _answering_host(address) in ("localhost", "127.0.0.1", "::1"):
            os.environ.update(LOOPBACK_ONLY)
        import ray

        stack.callback(ray.shutdown)
        on_sigterm = signal.getsignal(signal.SIGTERM)
        try:
            ray.init(address, logging_level=logging.ERROR)
        except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            advice = "Run pvp on one of the cluster's machines, with the same Python and Ray."
            raise PvpError(f'The Ray cluster at "{address}" cannot be joined. {advice}\n{error}') from None
        finally:
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray's own would exit in the middle of a commit.
        yield


def _answering_host(address: str) -> str:
    """Ray itself would go on trying for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port:
        raise PvpError(f'--ray {address}: Give the head\'s HOST:PORT, or "auto", or "local".')
    try:
        socket.create_connection((host, port), _ANSWER_SECONDS).close()
    except OSError as error:
        raise PvpError(f'No Ray cluster answers at "{address}": {error.strerror or error}.') from None
    return host


@contextmanager
def _own_cluster() -> Iterator[str]:
    """It has a session of its own, so that Ctrl-C leaves the workers time to finish their files."""
    folder = tempfile.mkdtemp(prefix="pvp-")  # Short, since sockets go in it.
    command = [sys.executable, "-P", "-m", "pvp.cluster.machine", folder, str(available_cores())]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, start_new_session=True) as machine:
        import ray  # noqa: F401  It takes a while, and so does the machine.

        assert machine.stdout
        if not (address := machine.stdout.readline().strip()):
            raise PvpError(f'Ray did not start. Its logs are in "{folder}".')
        yield address
