"""Each row of docs/limits.md that no format's own tests cover."""

import io
import json
import os
import struct

import PIL.Image
import pytest

import pvp
from pvp.imagefiles import read_image


@pytest.mark.parametrize("unchanged", [False, True])
def test_an_image_with_too_many_pixels_is_refused_by_its_header(tmp_path, unchanged):
    PIL.Image.new("RGB", (8, 8)).save(stream := io.BytesIO(), "JPEG")
    data = bytearray(stream.getvalue())
    struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, 40_000, 40_000)
    (tmp_path / "huge.jpg").write_bytes(data)
    with pytest.raises(pvp.PvpError, match=r"huge\.jpg\" is over the limit"):
        read_image(tmp_path / "huge.jpg", unchanged=unchanged)


@pytest.mark.parametrize(
    ("load", "name", "size", "words"),
    [
        (pvp.load, "a.json", 5 << 20, "over 4 MB"),
        (pvp.nn.load, "a.prototxt", 65 << 20, "over 64 MiB"),
        (pvp.nn.load, "a.param", 65 << 20, "over 64 MiB"),
        (pvp.nn.load, "a.feathermodel", 9 << 30, "over 8 GiB"),
    ],
)
def test_a_file_that_is_too_large_is_refused_unread(tmp_path, load, name, size, words):
    (tmp_path / name).touch()
    os.truncate(tmp_path / name, size)
    with pytest.raises(pvp.PvpError, match=words):
        load(tmp_path / name)


@pytest.mark.parametrize(
    ("depth", "uses", "last", "words"),
    [
        (20, "a", "blur", "over 16 deep"),
        (15, "abc", "blur", "over 1,000 times"),
        (2, "a", "0.json", "itself"),
    ],
)
def test_subgraphs_cannot_grow_without_end(tmp_path, depth, uses, last, words):
    for level in range(depth):
        inner = f"{level + 1}.json" if level + 1 < depth else last
        func = {"library": inner} if inner.endswith(".json") else inner
        config = {
            "inputs": {"image": "image"},
            "outputs": {"image": uses[-1]},
            "nodes": [{"name": name, "func": func} for name in uses],
            "edges": [" -> ".join(["image", *uses])],
        }
        (tmp_path / f"{level}.json").write_text(json.dumps(config))
    with pytest.raises(pvp.ConfigError, match=words):
        pvp.load(tmp_path / "0.json")
