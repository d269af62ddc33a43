"""Made-up weights, for a network that is only to be shown or timed."""

import math

import numpy as np

from pvp.nn.model import InputSpec
from pvp.nn.ops import Array, Shape


def random_weights(random: np.random.Generator, shape: Shape) -> Array:
    """Scaled so that activations neither vanish nor overflow. Vectors are positive, as a variance must be."""
    InputSpec(shape).check("a layer's weights")
    weights = random.random(shape, np.float32)
    if len(shape) < 2:
        return np.asarray(weights * 0.2 + 0.5)
    weights -= 0.5
    weights *= math.sqrt(12 / max(math.prod(shape[1:]), 1))
    return weights
