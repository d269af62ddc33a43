"""How far a quantised net's results are from float32's, over many inputs."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from pvp.nn.net import Net
from pvp.nn.ops import Array
from pvp.nn.quantization.qdq import SWITCHES

Sample = dict[str, Array]


@dataclass(frozen=True)
class Accuracy:
    """Of one output, over all the inputs."""

    error: float  # The largest difference, as a share of float32's largest value.
    rms_error: float  # The differences' root mean square, as a share of that of float32's values.
    same_top: float | None  # For one row of scores: the share of inputs for which the same one is highest.


class _Totals:
    def __init__(self) -> None:
        self.largest, self.squares, self.same_top = np.zeros(2), np.zeros(2), list[bool]()

    def add(self, actual: Array, expected: Array) -> None:
        finite = np.isfinite(expected)
        wanted = expected[finite].astype(np.float64)
        pair = np.abs([np.nan_to_num(actual[finite] - wanted, nan=np.inf, posinf=np.inf), wanted])
        self.largest = np.maximum(self.largest, pair.max(1, initial=0))
        self.squares += np.square(pair).sum(1)
        if expected.size > 1 and expected.size in expected.shape[:2]:
            self.same_top.append(bool(actual.argmax() == expected.argmax()))

    def accuracy(self) -> Accuracy:
        error, squared = (float(gap / (size or 1)) for gap, size in (self.largest, self.squares))
        return Accuracy(error, math.sqrt(squared), float(np.mean(self.same_top)) if self.same_top else None)


def _compared(net: Net, exact: Net, samples: Iterable[Sample]) -> dict[str, _Totals]:
    totals = {name: _Totals() for name in exact.outputs}
    for sample in samples:
        actual = net.run(sample)
        for name, expected in exact.run(sample).items():
            totals[name].add(actual[name], expected)
    return totals


def measure(net: Net, exact: Net, samples: Iterable[Sample]) -> dict[str, Accuracy]:
    return {name: total.accuracy() for name, total in _compared(net, exact, samples).items()}


def shares(net: Net, exact: Net, samples: Iterable[Sample]) -> list[float]:
    """Each sample's error, as a share of the largest value that any gives in the same output."""
    largest = [[total.largest for total in _compared(net, exact, [sample]).values()] for sample in samples]
    gaps, sizes = np.moveaxis(np.array(largest), 2, 0)
    return list((gaps / np.maximum(sizes.max(0), 1e-30)).max(1))


def losses(switched: Net, layers: Sequence[str], samples: Iterable[Sample]) -> dict[str, float]:
    """For each layer, the error of the worst output if it alone is in int8. The worst layer is first."""
    totals = {layer: {name: _Totals() for name in switched.outputs} for layer in layers}
    for sample in samples:
        expected = switched.run(sample | {SWITCHES: np.zeros(len(layers), np.float32)})
        for layer, switches in zip(layers, np.eye(len(layers), dtype=np.float32)):
            for name, actual in switched.run(sample | {SWITCHES: switches}).items():
                totals[layer][name].add(actual, expected[name])
    worst = {layer: max(x.accuracy().error for x in each.values()) for layer, each in totals.items()}
    return dict(sorted(worst.items(), key=lambda item: -item[1]))
