import numpy as np
import pytest

import pvp
from pvp import imagefiles


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_large_images_go_straight_to_and_from_their_files(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(imagefiles, "_LARGE", 1000)
    path = tmp_path / f"größe{suffix}"
    image = np.random.default_rng(0).integers(0, 1 << 16, (200, 300, 3), np.uint16)
    imagefiles.write_image(path, image)
    assert np.array_equal(imagefiles.read_image(path, unchanged=True), image)
    assert imagefiles.read_image(path).dtype == np.uint8
    path.write_bytes(path.read_bytes()[:-3000])
    assert not imagefiles._is_whole(path)
    with pytest.raises(pvp.PvpError, match="cut off"):
        imagefiles.read_image(path, unchanged=True)
