"""`python -m pvp.cluster.machine FOLDER CPUS [HEAD]`: one Ray node that keeps to this machine.

It prints the cluster's address, and runs until its stdin closes. So it ends with the process that started it,
however that ends. Start it in a session of its own.
"""

import os
import shutil
import signal
import sys
from typing import Any

from ray._private.accelerators import get_all_accelerator_resource_names
from ray._private.node import Node
from ray._private.parameter import RayParams

_OBJECT_STORE_BYTES = 128 << 20  # Only messages pass through it. Ray would take 30% of the memory.


class _QuietNode(Node):
    def start_api_server(self, **_: Any) -> None:
        """Even with the dashboard and usage statistics off, this would ask the clouds' metadata addresses."""


def main(folder: str, cpus: str, head: str | None = None) -> None:
    params = RayParams(
        gcs_address=head,
        node_ip_address="127.0.0.1",
        temp_dir=folder,
        num_cpus=int(cpus),
        num_gpus=0,
        # Ray looks for each accelerator whose count it is not told, and asks Google about TPUs.
        resources=dict.fromkeys(get_all_accelerator_resource_names() - {"GPU"}, 0),
        object_store_memory=_OBJECT_STORE_BYTES,
        include_dashboard=False,
        no_monitor=True,
    )
    node = _QuietNode(params, head=head is None)
    try:
        print(node.gcs_address, flush=True)
        sys.stdin.read()
    finally:
        node.kill_all_processes(check_alive=False, allow_graceful=False, wait=True)
        shutil.rmtree(folder, ignore_errors=True)
        os.killpg(os.getpid(), signal.SIGKILL)  # Ray's agents would outlive it by a minute.


if __name__ == "__main__":
    main(*sys.argv[1:])
