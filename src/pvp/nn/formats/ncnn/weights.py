"""A .bin: arrays back to back, whose sizes only the layers know."""

import math
from pathlib import Path

import numpy as np

from pvp.nn.errors import ModelError
from pvp.nn.formats.untrained import random_weights
from pvp.nn.ops import Array

_TAGS = {0: "<f4", 0x0002C056: "<f4", 0x01306B47: "<f2", 0x000D4B38: "i1"}


class WeightFile:
    """What a layer's `read_weights` takes its arrays from, in order."""

    def __init__(self, path: Path | None) -> None:
        self.path, self.position = path, 0
        self.contents = path.read_bytes() if path else b""

    def raw(self, *shape: int) -> Array:
        """float32 values with no header: what ncnn's `load(n, 1)` reads."""
        return self._take("<f4", shape).astype(np.float32)

    def tagged(self, *shape: int) -> Array:
        """Values after a tag that says how they are stored: `load(n, 0)`. They come as float32 or int8."""
        dtype = _TAGS.get(int(self._take("<u4", ())))
        if dtype is None:
            table = self.raw(256)
            return table[self._take("u1", shape)]
        return self._take(dtype, shape).astype(np.int8 if dtype == "i1" else np.float32)

    def check_consumed(self) -> None:
        if left := len(self.contents) - self.position:
            raise ModelError(f"{self.path} has {left:,} bytes that no layer reads, so it is another model's")

    def _take(self, dtype: str, shape: tuple[int, ...]) -> Array:
        if self.path is None:
            raise ModelError("it needs weights: give the model's .bin after its .param")
        if min(shape, default=0) < 0:
            raise ModelError(f"its weights cannot have shape {list(shape)}")
        count, start = math.prod(shape), self.position
        self.position += -(-count * np.dtype(dtype).itemsize // 4) * 4
        if self.position > len(self.contents):
            raise ModelError(f"{self.path} ends before its weights, so it is truncated or another model's")
        return np.frombuffer(self.contents, dtype, count, start).reshape(shape)


class UntrainedWeights(WeightFile):
    def __init__(self, seed: int) -> None:
        super().__init__(None)
        self.random = np.random.default_rng(seed)

    def raw(self, *shape: int) -> Array:
        return random_weights(self.random, shape)

    tagged = raw
