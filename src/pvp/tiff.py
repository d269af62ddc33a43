"""Keeps OpenCV from darkening the semi-transparent pixels of a TIFF."""

import struct
from mmap import mmap

SUFFIXES = (".tif", ".tiff")
# By signature: the first directory's offset, its number of entries, and an entry up to its first short value.
_LAYOUTS = {
    b"II*\0": ("<4xI", "<H", "<HHIH2x"),
    b"MM\0*": (">4xI", ">H", ">HHIH2x"),
    b"II+\0": ("<8xQ", "<Q", "<HHQH6x"),
    b"MM\0+": (">8xQ", ">Q", ">HHQH6x"),
}
_EXTRA_SAMPLES, _SHORT = 338, 3
_MULTIPLIED, _STRAIGHT = 1, 2


def keep_colours(data: mmap) -> bool:
    """libtiff multiplies colours by their alpha unless the file says that they are already, so this says so.

    Returns whether it changed `data`.
    """
    if not (layout := _LAYOUTS.get(data[:4])):
        return False
    header, counter, entry = map(struct.Struct, layout)
    try:
        (directory,) = header.unpack_from(data)
        first, (count,) = directory + counter.size, counter.unpack_from(data, directory)
        for at in range(first, first + count * entry.size, entry.size):
            tag, *value = entry.unpack_from(data, at)
            if tag == _EXTRA_SAMPLES and value == [_SHORT, 1, _STRAIGHT]:
                entry.pack_into(data, at, tag, _SHORT, 1, _MULTIPLIED)
                return True
    except struct.error, OverflowError:  # It is damaged, as the decoder will say.
        pass
    return False
