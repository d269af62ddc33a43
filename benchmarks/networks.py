"""The networks of the race, with seeded weights. To add one, write a function under `@network`."""

import sys
from pathlib import Path

import builder
from builder import Blob, Builder

CACHE = Path(__file__).resolve().parent.parent / "build" / "networks"
NETWORKS = {}
TUNED_ON = ["vgg16", "resnet50", "resnet18", "googlenet", "squeezenet", "mobilenet_v1", "mobilenet_v2"]


def network(height=224, width=224):
    def register(describe):
        NETWORKS[describe.__name__] = (describe, height, width)
        return describe

    return register


def build(name: str) -> tuple[Builder, list[Blob]]:
    describe, height, width = NETWORKS[name]
    net = Builder(height, width)
    outputs = describe(net, net.input)
    return net, [outputs] if isinstance(outputs, Blob) else list(outputs)


def model_path(name: str, folder: Path = CACHE) -> Path:
    """The network's ONNX file, with ncnn's .param and .bin beside it, written unless they are up to date."""
    path = folder / f"{name}.onnx"
    edited = max(Path(source).stat().st_mtime for source in (__file__, builder.__file__))
    if not path.exists() or path.stat().st_mtime < edited:
        folder.mkdir(parents=True, exist_ok=True)
        net, outputs = build(name)
        net.write_ncnn(path.with_suffix(".param"), path.with_suffix(".bin"))
        unfinished = path.with_suffix(".part")
        unfinished.write_bytes(net.to_onnx(*outputs).SerializeToString())
        unfinished.replace(path)
    return path


@network()
def vgg16(net, x):
    for channels, depth in [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]:
        for _ in range(depth):
            x = net.conv(x, channels, 3)
        x = net.max_pool(x, 2, 2)
    for _ in range(2):
        x = net.dense(x, 4096, activation="relu")
    return net.dense(x, 1000)


def resnet(net, x, branch, depths):
    x = net.max_pool(net.conv(x, 64, 7, 2), 3, 2, pad=1)
    for stage, depth in enumerate(depths):
        for block in range(depth):
            y = branch(x, 64 << stage, 2 if stage and not block else 1)
            if y.shape != x.shape:
                x = net.conv(x, y.channels, 1, 2 if stage else 1, activation=None)
            x = net.add(y, x, relu=True)
    return net.dense(net.global_average(x), 1000)


@network()
def resnet50(net, x):
    def bottleneck(x, width, stride):
        x = net.conv(net.conv(x, width, 1), width, 3, stride)
        return net.conv(x, 4 * width, 1, activation=None, gain=0.5)

    return resnet(net, x, bottleneck, [3, 4, 6, 3])


@network()
def resnet18(net, x):
    def basic(x, width, stride):
        return net.conv(net.conv(x, width, 3, stride), width, 3, activation=None, gain=0.5)

    return resnet(net, x, basic, [2, 2, 2, 2])


@network()
def googlenet(net, x):
    stages = [
        [(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)],
        [
            (192, 96, 208, 16, 48, 64),
            (160, 112, 224, 24, 64, 64),
            (128, 128, 256, 24, 64, 64),
            (112, 144, 288, 32, 64, 64),
            (256, 160, 320, 32, 128, 128),
        ],
        [(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)],
    ]
    x = net.max_pool(net.conv(x, 64, 7, 2), 3, 2, round_up=True)
    x = net.conv(net.conv(x, 64, 1), 192, 3)
    for stage in stages:
        x = net.max_pool(x, 3, 2, round_up=True)
        for ones, before_threes, threes, before_fives, fives, pooled in stage:
            x = net.concat(
                net.conv(x, ones, 1),
                net.conv(net.conv(x, before_threes, 1), threes, 3),
                net.conv(net.conv(x, before_fives, 1), fives, 5),
                net.conv(net.max_pool(x, 3, 1, pad=1), pooled, 1, gain=0.7),
            )
    return net.dense(net.global_average(x), 1000)


@network(227, 227)
def squeezenet(net, x):
    x = net.conv(x, 64, 3, 2, pad=0)
    for stage in [(16, 16), (32, 32), (48, 48, 64, 64)]:
        x = net.max_pool(x, 3, 2)
        for width in stage:
            x = net.conv(x, width, 1)
            x = net.concat(net.conv(x, 4 * width, 1), net.conv(x, 4 * width, 3))
    return net.global_average(net.conv(x, 1000, 1))


@network()
def mobilenet_v1(net, x):
    x = net.conv(x, 32, 3, 2)
    for channels, depth, stride in [(64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2)]:
        for block in range(depth):
            x = net.conv(x, x.channels, 3, 1 if block else stride, groups=x.channels)
            x = net.conv(x, channels, 1)
    return net.dense(net.global_average(x), 1000)


@network()
def mobilenet_v2(net, x):
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    x = net.conv(x, 32, 3, 2, activation="relu6")
    for stage, (channels, depth, stride) in enumerate(stages):
        for block in range(depth):
            y = net.conv(x, 6 * x.channels, 1, activation="relu6") if stage else x
            y = net.conv(y, y.channels, 3, 1 if block else stride, groups=y.channels, activation="relu6")
            y = net.conv(y, channels, 1, activation=None, gain=0.5 if block else 1.0)
            x = net.add(x, y) if block else y
    x = net.conv(x, 1280, 1, activation="relu6")
    return net.dense(net.global_average(x), 1000)


# The rest were written after the engine was tuned, to see whether its speed carries over.


@network(352, 608)
def silu_detector(net, x):
    def conv(x, channels, size, stride=1):
        return net.conv(x, channels, size, stride, activation="silu")

    def stage(x, channels):
        parts = [conv(x, channels // 2, 1), conv(x, channels // 2, 1)]
        parts.append(net.add(parts[-1], conv(conv(parts[-1], channels // 2, 3), channels // 2, 3)))
        return conv(net.concat(*parts), channels, 1)

    levels = [conv(x, 24, 3, 2)]
    for channels in (48, 96, 192, 384):
        levels.append(stage(conv(levels[-1], channels, 3, 2), channels))
    merged = [conv(net.concat(levels[-1], net.max_pool(levels[-1], 5, 1, pad=2)), 384, 1)]
    for level in levels[-2:1:-1]:
        merged.append(stage(net.concat(net.upsample(merged[-1]), level), level.channels))
    return [net.conv(conv(conv(level, 80, 3), 80, 3), 85, 1, activation=None) for level in merged]


@network(176, 304)
def odd_unet(net, x):
    skips = []
    for channels in (21, 43, 87):
        skips.append(net.conv(net.conv(x, channels, 3), channels, 3))
        x = net.max_pool(skips[-1], 2, 2)
    x = net.conv(x, 171, 3)
    for skip in reversed(skips):
        x = net.conv(net.conv(net.concat(net.upsample(x), skip), skip.channels, 3), skip.channels, 3)
    return net.conv(x, 5, 1, activation="sigmoid")


@network(192, 288)
def grouped_resnet(net, x):
    def branch(x, channels, stride):
        y = net.conv(net.conv(x, 2 * channels, 1), 2 * channels, 3, stride, groups=16)
        return net.conv(y, 3 * channels, 1, activation=None, gain=0.5)

    return resnet(net, x, branch, (2, 2, 3, 2))


@network(240, 320)
def silu_mobile(net, x):
    x = net.conv(x, 32, 3, 2, activation="silu")
    stages = [(24, 3, 2, 2), (40, 5, 2, 2), (88, 3, 2, 3), (120, 5, 1, 2), (208, 5, 2, 3)]
    for channels, size, stride, depth in stages:
        for block in range(depth):
            y = net.conv(x, 4 * x.channels, 1, activation="silu")
            y = net.conv(y, y.channels, size, 1 if block else stride, groups=y.channels, activation="silu")
            y = net.conv(y, channels, 1, activation=None)
            x = net.add(y, x) if block else y
    return net.dense(net.global_average(net.conv(x, 1000, 1, activation="silu")), 365)


@network(200, 136)
def dense_blocks(net, x):
    x = net.conv(x, 50, 5, 2)
    for depth in (4, 6, 8):
        for _ in range(depth):
            x = net.concat(x, net.conv(net.conv(x, 100, 1), 26, 3))
        x = net.max_pool(net.conv(x, x.channels // 2, 1), 2, 2)
    return net.dense(net.global_average(x), 102)


if __name__ == "__main__":
    for name in sys.argv[1:] or NETWORKS:
        print(model_path(name))
