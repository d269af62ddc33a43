import json
import os
import subprocess
import sys

import mutations
import pytest

COUNT = 300


@pytest.mark.parametrize("format", mutations.SAMPLES)
def test_a_damaged_file_gives_a_result_or_a_clean_error(format):
    command = [sys.executable, mutations.__file__, format, "0", str(COUNT)]
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # Each thread's buffers count against the cap.
    finished = subprocess.run(command, env=one_thread, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr[-3000:]
    outcomes = json.loads(finished.stdout)
    assert "faults" not in outcomes, finished.stderr
    assert min(outcomes["worked"], outcomes["refused"]) > COUNT // 30
