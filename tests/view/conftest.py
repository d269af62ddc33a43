import json
from contextlib import ExitStack, closing

import cv2
import numpy as np
import pytest

from pvp.view.preview import Preview


@pytest.fixture
def write_config(tmp_path):
    """The folder also has photos/0.png to 2.png, and mine.py if there is `code`."""
    (tmp_path / "photos").mkdir()
    for seed in range(3):
        pixels = np.random.default_rng(seed).integers(0, 256, (48, 64, 3), np.uint8)
        cv2.imwrite(tmp_path / f"photos/{seed}.png", pixels)

    def write(nodes, *edges, code=None):
        if code:
            (tmp_path / "mine.py").write_text(f"import pathlib\nimport numpy as np\nimport pvp\n{code}")
        (tmp_path / "config.json").write_text(json.dumps({"nodes": nodes, "edges": edges}))
        return tmp_path / "config.json"

    return write


@pytest.fixture
def preview_of(write_config):
    with ExitStack() as stack:

        def make(nodes, *edges, code=None, history=30):
            config = write_config(nodes, *edges, code=code)
            return stack.enter_context(closing(Preview(config, history=history)))

        yield make
