"""Small Caffe and ncnn files for tests, written without the package's help."""

import struct

import numpy as np


def assert_close(actual, expected, tolerance=1e-4):
    assert actual.shape == expected.shape
    bound = tolerance * np.abs(expected).max(initial=0) + 1e-6
    np.testing.assert_allclose(actual, expected, rtol=0, atol=bound, equal_nan=False)


def noise(*shape, seed=0):
    """From the generator whose stream NumPy has frozen, since recorded outputs depend on it."""
    return np.random.RandomState(seed).standard_normal(shape).astype(np.float32)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    """One field in protobuf's binary format: an integer, or bytes."""
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def blob_shape(shape):
    return field(7, field(1, b"".join(map(varint, shape))))


def blob(array):
    return (
        array
        if isinstance(array, bytes)
        else blob_shape(array.shape) + field(5, array.astype("<f4").tobytes())
    )


def caffemodel(layers):
    """`layers` has each layer's blobs by name: arrays, or BlobProto messages."""
    return b"".join(
        field(100, field(1, name.encode()) + b"".join(field(7, blob(each)) for each in blobs))
        for name, blobs in layers.items()
    )


def caffe_input(name, shape):
    return f'input: "{name}" input_shape {{ {" ".join(f"dim: {size}" for size in shape)} }}\n'


def caffe_layer(type, parameters="", bottoms="x", tops="y", name=None):
    """`bottoms` and `tops` are names with spaces between. The layer is named after its first top."""
    wiring = [f'bottom: "{blob}"' for blob in bottoms.split()] + [f'top: "{blob}"' for blob in tops.split()]
    return f'layer {{ name: "{name or tops.split()[0]}" type: "{type}" {" ".join(wiring)} {parameters} }}\n'


def write_caffe(folder, text, blobs=None):
    """The arguments for `pvp.nn.load`."""
    (folder / "net.prototxt").write_text(text)
    (folder / "net.caffemodel").write_bytes(caffemodel(blobs or {}))
    return folder / "net.prototxt", folder / "net.caffemodel" if blobs else None


def tagged(array, tag=0):
    contents = array.tobytes()
    return struct.pack("<I", tag) + contents + bytes(-len(contents) % 4)


def write_ncnn(folder, lines, weights=b""):
    blobs = sum(int(line.split()[3]) for line in lines)
    (folder / "net.param").write_text("\n".join(["7767517", f"{len(lines)} {blobs}", *lines, ""]))
    (folder / "net.bin").write_bytes(weights)
    return folder / "net.param", folder / "net.bin" if weights else None
