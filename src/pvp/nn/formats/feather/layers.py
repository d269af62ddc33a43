"""The one layer that FeatherCNN has and Caffe lacks."""

import numpy as np
from pydantic import PositiveInt

from pvp.nn.builder import Builder
from pvp.nn.formats.caffe.layers.base import Weighted
from pvp.nn.formats.recipes import check
from pvp.nn.graph import Value
from pvp.nn.layer import layer, layers_in
from pvp.nn.ops import Array
from pvp.nn.ops.base import require


def is_near(mask: Array, number: int) -> Array:
    """By FeatherCNN's own margin."""
    return np.asarray(np.abs(mask.ravel() - number) < 1e-5)


@layer("Filter")
class Filter(Weighted):
    refuses = "A mask that is not 0s and 1s, or does not add up to `num_output`."

    num_output: PositiveInt

    def init(self, weights: list[Array]) -> None:
        check(len(weights) == 1, f"it takes one blob, its mask, but has {len(weights)}")
        mask = weights[0].ravel()
        self.channels, self.kept = mask.size, np.flatnonzero(is_near(mask, 1))
        if len(others := np.flatnonzero(~is_near(mask, 0) & ~is_near(mask, 1))):
            check(False, f"its mask must be 0s and 1s, but has {mask[others[0]]:g} for channel {others[0]}")
        check(
            len(self.kept) == self.num_output,
            f"its mask keeps {len(self.kept)} channels, but num_output is {self.num_output}",
        )

    def lower(self, graph: Builder, x: Value) -> Value:
        require(x.shape[1:2] == (self.channels,), f"its mask is for {self.channels} channels")
        return x[:, self.kept]


LAYERS = layers_in(globals())
