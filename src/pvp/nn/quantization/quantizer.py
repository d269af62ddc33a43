"""The steps of quantising, and the search for the fewest layers to keep in float32."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from functools import cache

import onnx

from pvp.nn.backends import backend_for
from pvp.nn.errors import ModelError
from pvp.nn.inspection.samples import Inputs, given_inputs
from pvp.nn.net import Net
from pvp.nn.quantization import accuracy, qdq
from pvp.nn.quantization.accuracy import Accuracy, Sample
from pvp.nn.quantization.balancing import balanced
from pvp.nn.quantization.calibration import Calibration
from pvp.nn.quantization.network import Network, as_model

_ONE_CHECKED_IN = 4
_SAMPLES_FOR_CHOOSING, _SAMPLES_FOR_RANKING = 32, 8


class Quantizer:
    """Samples are fetched whenever they are needed, and none is kept."""

    def __init__(self, network: Network, samples: Sequence[Inputs], threads: int | None) -> None:
        self._samples, self._threads = samples, threads
        self.checking = range(len(samples))[::-_ONE_CHECKED_IN]
        self.calibrating = [index for index in range(len(samples)) if index not in self.checking]
        self._compared = network.comparable()
        self._exact = self._net(network.proto)
        # Balancing and clipping each help most nets and harm some, so they are tried. Their harm is in
        # what they cut off, which shows only on samples that they have not seen yet.
        trying = self.calibrating[1::_ONE_CHECKED_IN]
        self._trying = _spread(trying, _SAMPLES_FOR_CHOOSING) or self.calibrating
        self._first = [index for index in self.calibrating if index not in self._trying] or self.calibrating
        seen = self._calibration(network, self._exact)
        evened = balanced(network, seen)
        choices = (network, seen), (evened, self._calibration(evened, self._net(evened.proto)))
        recipes = [(*choice, clip) for choice in choices for clip in (False, True)]
        self._network, self._seen, self._clip = min(recipes, key=lambda recipe: self._squared_error(*recipe))
        self._seen.watch(self._fetched(self._trying))

    def model(self, kept: Collection[str]) -> onnx.ModelProto:
        return qdq.to_qdq(self._network, self._seen, kept, clip=self._clip)

    def accuracy(self, kept: Collection[str]) -> dict[str, Accuracy]:
        return accuracy.measure(self._net(self.model(kept)), self._exact, self._fetched(self.checking))

    def losses(self, layers: Sequence[str]) -> dict[str, float]:
        """On the samples that suffer most, since those are what the largest error comes from."""
        kept = {x.layer for x in self._network.products.values()}.difference(layers)
        gaps = accuracy.shares(self._net(self.model(kept)), self._exact, self._fetched(self.checking))
        worst = [index for _, index in sorted(zip(gaps, self.checking), reverse=True)]
        switched = self._net(qdq.with_switches(self._network, self._seen, layers, clip=self._clip))
        return accuracy.losses(switched, layers, self._fetched(worst[:_SAMPLES_FOR_RANKING]))

    def fewest_to_keep(self, kept: Sequence[str], ranked: Sequence[str], max_error: float) -> list[str]:
        """`kept`, and as many of the first of `ranked` as it takes."""

        @cache
        def error(count: int) -> float:
            return max(x.error for x in self.accuracy([*kept, *ranked[:count]]).values())

        count = bisect_left(range(len(ranked)), True, key=lambda count: error(count) <= max_error)
        if count == len(ranked):
            raise ModelError(
                f'no layer can be in int8 within an error of {max_error:g}: "{ranked[-1]}", which loses'
                f" least, gives {error(count - 1):.2g} alone. Allow more, or use float32"
            )
        return [*kept, *ranked[:count]]

    def _calibration(self, network: Network, net: Net) -> Calibration:
        axes = {x.input: -1 for x in network.products.values()}
        axes |= {x.input: 1 for x in network.products.values() if x.node.op_type == "Conv"}
        return Calibration(net, axes, self._fetched(self._first))

    def _squared_error(self, network: Network, seen: Calibration, clip: bool) -> float:
        net = self._net(qdq.to_qdq(network, seen, (), clip=clip))
        found = accuracy.measure(net, self._exact, self._fetched(self._trying))
        return sum(x.error**2 + x.rms_error**2 for x in found.values())

    def _net(self, proto: onnx.ModelProto) -> Net:
        return Net(as_model(proto), backend_for("fp32"), threads=self._threads, outputs=self._compared)

    def _fetched(self, indices: Sequence[int]) -> Iterator[Sample]:
        return (given_inputs(self._exact, self._samples[index]) for index in indices)


def _spread(indices: list[int], most: int) -> list[int]:
    return indices[:: len(indices) // (most + 1) + 1]
