"""Watching tensors over many inputs in fixed memory, and choosing the range that their 256 steps cover."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from pvp.nn.builder import Builder
from pvp.nn.errors import ModelError
from pvp.nn.graph import Value
from pvp.nn.layer import Layer
from pvp.nn.model import LayerCall
from pvp.nn.net import Net
from pvp.nn.ops import Array, Op, TensorType

# A value's bin is its sign, exponent and first five bits, so no range need be known beforehand.
_DROPPED_BITS = 18
_BINS = 1 << 32 - _DROPPED_BITS
_CENTRES = ((np.arange(_BINS, dtype=np.uint32) * 2 + 1) << _DROPPED_BITS - 1).view(np.float32)
_CHUNK = 1 << 20
_SHARES_TRIED = np.geomspace(1, 1 / 16, 48)


class Steps(NamedTuple):
    """Of uint8: x = (q - zero) · scale."""

    scale: float
    zero: int

    @property
    def ends(self) -> tuple[float, float]:
        return -self.zero * self.scale, (255 - self.zero) * self.scale

    @classmethod
    def over(cls, low: float, high: float) -> Steps:
        scale = float(np.float32((high - low) / 255 if high - low > 1e-12 else 1 / 255))
        return cls(scale, round(-low / scale))


@dataclass
class _Seen:
    """What one tensor held. Its range takes in 0, which padding needs exactly."""

    low: float = 0.0
    high: float = 0.0
    counts: Array = field(default_factory=lambda: np.zeros(_BINS))
    means: Array = field(default_factory=lambda: np.zeros(()))  # For each channel, summed over the inputs.
    peaks: Array = field(default_factory=lambda: np.zeros(()))  # Each channel's largest magnitude.

    def add(self, counts: Array, lows: Array, highs: Array, means: Array) -> None:
        self.low, self.high = min(self.low, float(lows.min())), max(self.high, float(highs.max()))
        self.counts, self.means = self.counts + counts, self.means + means
        self.peaks = np.maximum(self.peaks, np.maximum(highs, -lows))


@dataclass(frozen=True)
class _Tally(Op):
    """The share of the values in each bin, then the channels' least, greatest and mean values."""

    axis: int

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType((_BINS + 3 * inputs[0].shape[self.axis],))

    def reference(self, *inputs: Array) -> Array:
        (x,) = inputs
        bits, counts = x.ravel("K").view(np.uint32), np.zeros(_BINS)
        for start in range(0, x.size, _CHUNK):
            counts += np.bincount(bits[start : start + _CHUNK] >> _DROPPED_BITS, minlength=_BINS)
        others = tuple(axis for axis in range(x.ndim) if axis != self.axis % x.ndim)
        means = x.sum(others) * (x.shape[self.axis] / max(x.size, 1))
        ends = x.min(others, initial=0), x.max(others, initial=0)
        return np.concatenate([counts / max(x.size, 1), *ends, means], dtype=np.float32)


class _Watch(Layer):
    axis: int

    def lower(self, graph: Builder, x: Value) -> Value:
        return graph.apply(_Tally(self.axis), x)


class Calibration:
    def __init__(self, net: Net, axes: Mapping[str, int], samples: Iterable[dict[str, Array]]) -> None:
        """`axes` names the tensors to watch, with the axis of their channels."""
        self._seen = {name: _Seen() for name in axes}
        self._inputs, self._net = 0, _watching(net, axes)
        self.watch(samples)

    def watch(self, samples: Iterable[dict[str, Array]]) -> None:
        for sample in samples:
            self._inputs += 1
            for (name, seen), tally in zip(self._seen.items(), self._net.run(sample).values()):
                if not np.isfinite(tally).all():
                    raise ModelError(f'"{name}" is not finite in float32. Check how the inputs are scaled')
                seen.add(tally[:_BINS], *tally[_BINS:].reshape(3, -1))

    def peaks(self, name: str) -> Array:
        return self._seen[name].peaks

    def means(self, name: str) -> Array:
        return self._seen[name].means / self._inputs

    def steps(self, names: Iterable[str], *, clip: bool) -> Steps:
        """For tensors that share them. With `clip`, rare values give way if that lowers the squared error."""
        seen = [self._seen[name] for name in names]
        low, high = min(x.low for x in seen), max(x.high for x in seen)
        if not clip:
            return Steps.over(low, high)
        counts = np.sum([x.counts for x in seen], axis=0)
        values, counts = _CENTRES[counts > 0].astype(np.float64).clip(low, high), counts[counts > 0]

        def squared_error(ends: tuple[float, float]) -> float:
            clipped = values.clip(*ends)
            rounding = np.minimum(((ends[1] - ends[0]) / 255) ** 2 / 12, clipped**2)
            return float(counts @ ((values - clipped) ** 2 + rounding))

        high = min((high * share for share in _SHARES_TRIED), key=lambda end: squared_error((low, end)))
        low = min((low * share for share in _SHARES_TRIED), key=lambda end: squared_error((end, high)))
        return Steps.over(low, high)


def _watching(net: Net, axes: Mapping[str, int]) -> Net:
    """Each tensor is tallied as soon as it is made, so the net needs no more memory than it always does."""
    watches = {
        name: LayerCall(_Watch.create(name, "Watch", {"axis": axis}, [], 1), (name,), (f"{name}:tally",))
        for name, axis in axes.items()
    }
    layers = [watches[name] for name in net.model.inputs if name in watches]
    for call in net.model.layers:
        layers += [call, *(watches[name] for name in call.outputs if name in watches)]
    outputs = [call.outputs[0] for call in watches.values()]
    return Net(replace(net.model, layers=layers), net.backend, threads=net.threads, outputs=outputs)
