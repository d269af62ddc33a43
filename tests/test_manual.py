"""The manual as a whole, and the page that belongs to no one part of the code."""

import re

import cv2
import numpy as np
import pytest
from builder import Builder
from doc_examples import ROOT, other_blocks, run_page

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def prose(page):
    return re.sub(r"(?ms)^```.*?^```$", "", page.read_text(encoding="utf-8"))


def links(page):
    targets = (link.partition("#") for link in re.findall(r"\]\((?!https?:)(.+?)\)", prose(page)))
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in targets]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in links(page):
        assert target.exists(), target
        assert not anchor or anchor in anchors(target), f"{target}#{anchor}"


def test_every_block_is_run():
    """These three have tests of their own."""
    left = [(page.name, language) for page in PAGES[1:] for language, _ in other_blocks(f"docs/{page.name}")]
    assert left == [("layers.md", "toml"), ("python.md", "toml"), ("view.md", "text")]


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) <= {target for target, _ in links(PAGES[0])}


def test_the_list_of_examples_is_whole():
    listed = {target.relative_to(ROOT).parts[:2] for target, _ in links(ROOT / "docs/examples.md")}
    assert {("examples", folder.name) for folder in ROOT.glob("examples/[a-z]*/")} <= listed


def test_the_architecture_names_every_folder_and_only_real_files():
    package = ROOT / "src/pvp"
    named = set(re.findall(r"`([\w/]+(?:/|\.py))`", prose(ROOT / "docs/architecture.md")))
    homes = (ROOT, package, package / "nn")
    assert [name for name in named if not any((home / name).exists() for home in homes)] == []
    folders = {file.parent.name for home in homes[1:] for file in home.glob("*/__init__.py")}
    assert folders <= {part for name in named for part in name.split("/")}


def test_coming_from_opencv(tmp_path):
    (tmp_path / "photos").mkdir()
    pixels = np.random.default_rng(0).integers(0, 256, (150, 200, 3), np.uint8) // np.uint8([1, 2, 4])
    cv2.imwrite(tmp_path / "photos/cat.png", pixels)
    net = Builder(224, 224)
    model = net.to_onnx(net.global_average(net.conv(net.input, 8, 3)))
    (tmp_path / "net.onnx").write_bytes(model.SerializeToString())
    assert np.ptp(run_page("docs/from-opencv.md", tmp_path)["expected"]) > 0.1
