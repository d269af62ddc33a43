"""Runs the examples on the pages about pipelines."""

import re

import cv2
import numpy as np
from doc_examples import ROOT, run_page

from pvp.nodes import BUILT_IN


def test_the_examples(tmp_path):
    (tmp_path / "photos").mkdir()
    for seed, name in enumerate(["cat.jpg", "dog.jpg"]):
        pixels = np.random.default_rng(seed).integers(0, 256, (20, 30, 3), np.uint8)
        cv2.imwrite(tmp_path / "photos" / name, pixels)
    for page in ("config", "commands", "nodes", "python", "long-runs"):  # Later pages use the first's config.
        run_page(f"docs/{page}.md", tmp_path)
    assert (tmp_path / "softer/edges/dog.png").exists()


def test_the_table_of_nodes_is_whole():
    table = (ROOT / "docs/nodes.md").read_text(encoding="utf-8").partition("\n## ")[0]
    assert re.findall(r"^\| `(\w+)`", table, re.MULTILINE) == list(BUILT_IN.names())
