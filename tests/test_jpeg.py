import io

import cv2
import numpy as np
import pytest
from PIL import Image

import pvp
from pvp.imagefiles import read_image

PIXELS = cv2.resize(np.random.default_rng(0).integers(0, 256, (9, 12, 3), np.uint8), (131, 77))
KINDS = {
    "usual": {},
    "full colour": {"subsampling": 0},
    "progressive": {"progressive": True},
    "restarts": {"restart_marker_blocks": 4},
    "gray": {"mode": "L"},
    "cmyk": {"mode": "CMYK"},
}
QUIRKS = {
    "none": lambda data: data,
    "bytes between segments": lambda data: data.replace(b"\xff\xdb", b"ab\xff\xdb", 1),
    "a later JFIF": lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\2"),
    "a trailer": lambda data: data + b"a phone's notes \xff\xd9 and more",
}


def encoded(mode="RGB", **options):
    Image.fromarray(PIXELS).convert(mode).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


@pytest.mark.parametrize("quirk", QUIRKS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_whole_file_reads_as_in_opencv_and_a_cut_one_is_refused(tmp_path, kind, quirk):
    path, data = tmp_path / "photo.jpg", encoded(**KINDS[kind])
    for whole in (data, data[:-2] + bytes(40) + data[-2:]):  # Webcams pad their frames.
        path.write_bytes(QUIRKS[quirk](whole))
        assert np.array_equal(read_image(path), cv2.imread(path))
        assert np.array_equal(read_image(path, unchanged=True), cv2.imread(path, cv2.IMREAD_UNCHANGED))
    for kept in (0.55, 0.7, 0.95):
        for end in (b"", b"\xff\xd9"):
            path.write_bytes(QUIRKS[quirk](data[: int(kept * len(data))] + end))
            with pytest.raises(pvp.PvpError, match="cut off"):
                read_image(path)


@pytest.mark.parametrize("quirk", QUIRKS)
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_upright(tmp_path, orientation, quirk):
    exif, path = Image.Exif(), tmp_path / "photo.jpg"
    exif[0x112] = orientation
    path.write_bytes(QUIRKS[quirk](encoded(exif=exif)))
    assert np.array_equal(read_image(path), cv2.imread(path))
