import numpy as np

import pvp.nn


@pvp.nn.layer("Filter")
class Filter(pvp.nn.Layer):
    num_output: int  # From the layer's filter_param block.

    def init(self, weights):
        self.kept = np.flatnonzero(weights[0])
        if not np.isin(weights[0], (0, 1)).all() or len(self.kept) != self.num_output:
            raise ValueError(f"the mask must have {self.num_output} ones, and zeros for the rest")

    def output_shapes(self, shape):
        return [(shape[0], self.num_output, *shape[2:])]

    def forward(self, x):
        return x[:, self.kept]

    def lower(self, graph, x):
        return x[:, self.kept]
