"""Stands in for training: writes seeded weights, an input text and a picture into the current folder."""

from pathlib import Path

import cv2
import numpy as np


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, contents):
    """A length-delimited field of protobuf. The numbers below are those of caffe.proto."""
    return varint(number << 3 | 2) + varint(len(contents)) + contents


def blob(array):
    shape = field(1, b"".join(map(varint, array.shape)))
    return field(7, shape) + field(5, array.astype("<f4").tobytes())


def layer(name, *blobs):
    return field(100, field(1, name.encode()) + b"".join(field(7, blob(each)) for each in blobs))


random = np.random.default_rng(0)
features = layer("features", random.normal(size=(16, 3, 5, 5)) / 8, random.normal(size=16))
Path("net.caffemodel").write_bytes(features + layer("chosen", np.arange(16) % 3 == 0))
np.savetxt("input.txt", random.random((1, 3 * 224 * 224)), "%.3f")
cv2.imwrite("picture.png", random.integers(0, 256, (240, 320, 3), np.uint8))
