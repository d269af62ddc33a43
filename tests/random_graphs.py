"""Seeded random networks over everything that has a kernel. Their weights do not depend on the batch."""

import random

import numpy as np
from compiled import normal, weights

from pvp.nn import ops

CHANNELS = [1, 2, 3, 5, 8, 16, 17, 24, 32, 40, 64, 70, 96, 128]


def random_input(seed, batch=None):
    pick = random.Random(seed)
    shape = pick.choice([1, 1, 2, 3]), pick.choice(CHANNELS), pick.randint(1, 40), pick.randint(1, 40)
    return normal(batch or shape[0], *shape[1:], seed=seed)


def random_net(seed):
    def build(graph, x):
        pick, values = random.Random(seed), [x]
        for _ in range(pick.randint(2, 7)):
            source = values[-1] if pick.random() < 0.8 else pick.choice(values)
            layer = pick.choice([conv] * 6 + [depthwise] * 2 + LAYERS)
            values.append(layer(graph, pick, source, values))
        return [values[-1], *pick.sample(values[1:], pick.random() < 0.2)]

    return build


def window(pick, x, sizes):
    kernel = pick.choice(sizes)
    stride, dilation = pick.choice([1, 1, 1, 1, 2, 2, 3]), pick.choice([1] * 7 + [2, 4])
    pads = []
    for taps, size in zip(kernel, x.shape[2:]):
        extent = (taps - 1) * dilation + 1
        before = pick.choice([extent // 2, extent // 2, 0, pick.randrange(extent)])
        pads.append((before, max(pick.choice([before, extent // 2]), extent - size - before)))
    return kernel, {"strides": stride, "dilations": dilation, "pads": pads}


def finish(graph, pick, y, earlier):
    y = y + graph.per_channel(y, normal(y.shape[1]))
    if pick.random() < 0.3:
        y = y * graph.per_channel(y, normal(y.shape[1], seed=2)) - 0.25
    if (alike := [x for x in earlier if x.shape == y.shape]) and pick.random() < 0.7:
        y = y + pick.choice(alike)
    slope = graph.per_channel(y, normal(y.shape[1], seed=3))
    options = [graph.relu(y)] * 4 + [y, graph.clip(y, 0, 6), y * graph.sigmoid(y), graph.prelu(y, slope)]
    return pick.choice(options)


def conv(graph, pick, x, earlier):
    kernel, settings = window(pick, x, [(1, 1)] * 3 + [(3, 3)] * 4 + [(2, 2), (5, 5), (7, 7), (1, 7), (3, 1)])
    groups = pick.choice([g for g in (1, 1, 1, 1, 1, 2, 4, x.shape[1]) if x.shape[1] % g == 0])
    outputs = max(pick.choice([*CHANNELS, x.shape[1]]) // groups, 1) * groups
    y = graph.conv(x, weights(outputs, x.shape[1] // groups, *kernel), groups=groups, **settings)
    return finish(graph, pick, y, earlier)


def depthwise(graph, pick, x, earlier):
    kernel, settings = window(pick, x, [(3, 3), (3, 3), (5, 5), (1, 3), (2, 2)])
    return finish(
        graph, pick, graph.conv(x, weights(x.shape[1], 1, *kernel), groups=x.shape[1], **settings), earlier
    )


def transposed_conv(graph, pick, x, earlier):
    size, stride, groups = pick.randint(2, 4), pick.randint(1, 3), pick.choice([1, 1, x.shape[1]])
    weight = weights(x.shape[1], pick.choice(CHANNELS[:6]) if groups == 1 else 1, size, size)
    pad = pick.randint(0, (size - 1) // 2)
    y = graph.conv(x[:, :, :20, :20], weight, strides=stride, pads=pad, groups=groups, transposed=True)
    return finish(graph, pick, y, earlier)


def pool(graph, pick, x, earlier):
    kernel, settings = window(pick, x, [(2, 2), (3, 3), (3, 3), (5, 5)])
    if settings["dilations"] > 1 or any(max(pad) >= taps for pad, taps in zip(settings["pads"], kernel)):
        return x.mean((2, 3), keepdims=True)
    flags = {"ceil": pick.random() < 0.5, "count_pads": pick.random() < 0.5}
    return graph.pool(pick.choice(["max", "average"]), x, kernel, **settings, **flags)


def resize(graph, pick, x, earlier):
    size = [pick.choice([min(2 * n, 48), pick.randint(1, 40)]) for n in x.shape[2:]]
    return graph.resize(
        x, size, pick.choice(["nearest", "linear", "cubic"]), coordinates="asymmetric", rounding="floor"
    )


def branches(graph, pick, x, earlier):
    sides = [
        graph.relu(graph.conv(x, weights(pick.choice(CHANNELS), x.shape[1], k, k), pads=k // 2))
        for k in (1, 3, 1)
    ]
    return graph.concat(pick.choice([sides, [x, sides[0]]]), 1)


def concat(graph, pick, x, earlier):
    axis = pick.randint(1, 3)
    rest = [i for i in range(4) if i != axis]
    return graph.concat(
        [x, pick.choice([y for y in earlier if all(y.shape[i] == x.shape[i] for i in rest)])], axis
    )


def crop(graph, pick, x, earlier):
    return x[:, *(slice(pick.randrange(n) // 2, None, pick.choice([1, 1, 2, -1])) for n in x.shape[1:])]


def pad(graph, pick, x, earlier):
    pads = [0, 0, *((pick.randrange(min(n, 3)), pick.randrange(min(n, 3))) for n in x.shape[2:])]
    return graph.pad(x, pads, pick.choice(["constant", "edge", "reflect"]))


def shuffle(graph, pick, x, earlier):
    groups = pick.choice([g for g in (1, 2, 3, 4) if x.shape[1] % g == 0])
    mixed = x.reshape(x.shape[0], groups, -1, *x.shape[2:]).transpose(0, 2, 1, 3, 4).reshape(x.shape)
    return pick.choice(
        [mixed, x.transpose(0, 1, 3, 2), x.transpose(0, 2, 3, 1), x[:, [0, -1, x.shape[1] // 2]]]
    )


def gate(graph, pick, x, earlier):
    return x * graph.sigmoid(graph.conv(x.mean((2, 3), keepdims=True), weights(x.shape[1], x.shape[1], 1, 1)))


def normalize(graph, pick, x, earlier):
    axis = pick.randint(1, 3)
    centred = x - x.mean(pick.choice([axis, (2, 3), (1, 3)]), keepdims=True)
    return pick.choice(
        [graph.softmax(x, axis), centred / graph.sqrt((centred**2).mean(axis, keepdims=True) + 1)]
    )


def attention(graph, pick, x, earlier):
    tokens = x[:, :, :8, :9].transpose(0, 2, 3, 1)
    query = tokens @ weights(pick.choice(CHANNELS), x.shape[1]).T + 1
    return (graph.softmax(query @ query.transpose(0, 1, 3, 2) * np.float32(0.01), -1) @ tokens).transpose(
        0, 3, 1, 2
    )


def dense(graph, pick, x, earlier):
    flat = x[:, :, :5, :5].reshape(x.shape[0], -1)
    return graph.relu(flat @ weights(pick.choice(CHANNELS), flat.shape[1]).T + 0.5)[:, :, None, None]


LAYERS = [
    transposed_conv,
    pool,
    pool,
    resize,
    branches,
    concat,
    crop,
    pad,
    shuffle,
    gate,
    normalize,
    attention,
    dense,
]


def quantized_net(seed):
    """Scales are powers of two, so every sum is exact in float32 and only one result is right."""

    def build(graph, x):
        pick, numbers = random.Random(seed), np.random.default_rng(seed)
        dtype = np.dtype(pick.choice([np.uint8, np.int8]))

        def stepped(y, scale=1 / 32):
            zero = pick.choice([0, 100, 131]) + np.iinfo(dtype).min
            return graph.apply(ops.Dequantize(scale, zero), graph.apply(ops.Quantize(scale, zero, dtype), y))

        def whole_weights(*shape):
            spread = 2.0 ** -round(np.log2(np.sqrt(np.prod(shape[1:]))) + 6)
            steps = numbers.integers(-127, 128, shape) * 2.0 ** numbers.integers(-1, 1, (shape[0], 1, 1, 1))
            return np.float32(steps * spread)

        def convolved(x, sizes, groups=1, outputs=None):
            kernel, settings = window(pick, x, sizes)
            weight = whole_weights(outputs or pick.choice(CHANNELS) * groups, x.shape[1] // groups, *kernel)
            return graph.conv(x, weight, numbers.integers(-8, 8, len(weight)) / 8, groups=groups, **settings)

        x = stepped(x)
        for _ in range(pick.randint(2, 5)):
            channels = x.shape[1]
            match pick.choice(
                ["conv", "conv", "grouped", "depthwise", "residual", "concat", "pool", "dense"]
            ):
                case "conv":
                    y = graph.relu(convolved(x, [(1, 1), (3, 3), (3, 3), (5, 2)]))
                case "grouped":
                    y = convolved(x, [(1, 1), (3, 3)], groups=2 - channels % 2)
                case "depthwise":
                    y = convolved(x, [(3, 3), (5, 5)], groups=channels, outputs=channels)
                case "residual":
                    y = stepped(graph.conv(x, whole_weights(channels, channels, 1, 1))) + x
                case "concat":
                    y = graph.concat([x, graph.conv(x, whole_weights(24, channels, 1, 1))], 1)
                case "pool":
                    y = graph.pool("max", x, 3, strides=2, pads=1)
                case "dense":
                    flat = x[:, :, :1, :2].reshape(x.shape[0], -1)
                    y = (stepped(flat) @ whole_weights(40, flat.shape[1], 1, 1)[:, :, 0, 0].T)[
                        :, :, None, None
                    ]
            x = stepped(y, pick.choice([1 / 32, 1 / 16]))
        return x

    return build
