"""Files that Pillow writes, against what Pillow reads back."""

import numpy as np
import PIL.Image
import pytest
from PIL.ImageOps import exif_transpose

import pvp
from pvp.imagefiles import read_image

_Y, _X = np.mgrid[:48, :64]
PHOTO = PIL.Image.fromarray(np.dstack([_X * 3, _Y * 5, 255 - _X - _Y]).astype(np.uint8))
MODES = {
    "png": "1 L LA P RGB RGBA",
    "JPG": "L RGB CMYK",
    "tif": "1 L P RGB RGBA CMYK",
    "bmp": "1 L P RGB",
    **dict.fromkeys(["webp", "avif", "jp2", "gif", "ppm"], "L RGB"),
}


def assert_as_in_pillow(path, **options):
    with PIL.Image.open(path) as opened:
        expected = np.asarray(exif_transpose(opened).convert("RGB"), int)[..., ::-1]
    image = read_image(path, **options)
    assert image.dtype == np.uint8 and image.shape == expected.shape
    assert np.abs(image - expected).mean() < 2


@pytest.mark.parametrize(("suffix", "mode"), [(key, mode) for key in MODES for mode in MODES[key].split()])
def test_every_kind_is_read_as_bgr_and_half_of_it_is_refused(tmp_path, suffix, mode):
    PHOTO.convert(mode).save(path := tmp_path / f"é 猫.{suffix}")
    assert_as_in_pillow(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(pvp.PvpError, match="cannot be decoded"):
        read_image(path)


@pytest.mark.parametrize("unchanged", [False, True])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_avif_is_upright(tmp_path, orientation, unchanged):
    exif = PIL.Image.Exif()
    exif.update({PIL.ExifTags.Base.Orientation: orientation, PIL.ExifTags.Base.Make: "camera"})
    PHOTO.save(tmp_path / "a.avif", exif=exif, speed=10)
    assert_as_in_pillow(tmp_path / "a.avif", unchanged=unchanged)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_sixteen_bits_are_scaled_to_eight(tmp_path, suffix):
    PIL.Image.fromarray((_X * 4 * 257).astype(np.uint16)).save(path := tmp_path / f"a.{suffix}")
    assert np.array_equal(read_image(path), np.dstack([_X * 4] * 3))


def test_floats_are_not_taken_for_damage(tmp_path):
    PIL.Image.fromarray(np.float32(_X / 64)).save(path := tmp_path / "depth.tif")
    with pytest.raises(pvp.PvpError, match=r'float32.*"read": "unchanged"'):
        read_image(path)
    assert np.array_equal(read_image(path, unchanged=True), _X / 64)


@pytest.mark.parametrize("options", [{}, {"big_tiff": True}, {"compression": "tiff_lzw"}], ids=str)
@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_a_semi_transparent_tiff_keeps_its_colours(tmp_path, mode, options):
    picture = PIL.Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 7, 4), np.uint8)).convert(
        mode
    )
    picture.save(path := tmp_path / "a.tif", **options)
    saved, expected = path.read_bytes(), np.array(picture.convert("RGBA"))[..., [2, 1, 0, 3]]
    assert np.array_equal(read_image(path), expected[..., :3])
    assert mode == "LA" or np.array_equal(read_image(path, unchanged=True), expected)
    assert path.read_bytes() == saved
