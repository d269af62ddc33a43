import subprocess
import sys

import node_calls
import pytest
from native_plugins import require_compiler


def test_every_chain_runs_and_gives_the_right_sums():
    require_compiler()
    command = [sys.executable, node_calls.__file__, "--items", "20", "--rounds", "1"]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    if "tbb_chains" in finished.stderr:
        pytest.skip("install TBB's headers (Debian: libtbb-dev)")
    assert finished.stdout.count("×) |\n") == 8
