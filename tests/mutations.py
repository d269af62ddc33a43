"""Damages small files of our own making, and checks that each gives a result or a clean error.

    python tests/mutations.py FORMAT FIRST_SEED COUNT

It is a program, so that it can cap its own memory and time, and so that a crash is a finding like any other.
"""

import faulthandler
import json
import math
import os
import random
import re
import resource
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from contextlib import chdir, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from model_files import noise, tagged, write_ncnn

import pvp
import pvp.nn

MAX_MEMORY = 3 << 30
MAX_SECONDS = 20
MAX_RUN_ELEMENTS = 1 << 20  # A larger net may be within the limits, and still slow.
NUMBERS = [0, 1, 2, 3, 5, 7, -1, -2, -233, 255, 4096, 65536, 2**31 - 1, -(2**31), 2**32, 2**63 - 1, 10**30]
WORDS = [
    "0.5",
    "-0.5",
    "1e39",
    "1e999",
    "nan",
    "NaN",
    "null",
    "true",
    '""',
    "[]",
    "{}",
    "[[1]]",
    '"\\u0000"',
    "é",
]
_TOKEN = re.compile(rb'"[^"\n]*"|[\w.+-]+|\s+|.', re.DOTALL)


class Sample(NamedTuple):
    files: dict[str, bytes]
    inputs: dict[str, np.ndarray]


def mutated_text(data, pick, others):
    tokens = _TOKEN.findall(data) or [b""]
    at = pick.randrange(len(tokens))
    numbers = [place for place, token in enumerate(tokens) if token[-1:].isdigit()] or [at]
    other = _TOKEN.findall(pick.choice(others))
    start = pick.randrange(len(other))
    match pick.randrange(10):
        case 0 | 1 | 2 | 3:
            tokens[pick.choice(numbers)] = str(pick.choice(NUMBERS)).encode()
        case 4 | 5:
            tokens[pick.choice([at, *numbers])] = pick.choice(WORDS).encode()
        case 6:
            tokens[at] = other[start]
        case 7:
            tokens[at:at] = other[start : start + pick.randint(1, 8)]
        case 8:
            del tokens[at : at + pick.randint(1, 6)]
        case _:
            return mutated_bytes(data, pick)
    return b"".join(tokens)


def mutated_bytes(data, pick):
    at = pick.randrange(len(data) + 1)
    match pick.randrange(8):
        case 0:
            return data[:at]
        case 1:
            return data[:at] + data[pick.randrange(len(data) + 1) :]
        case 2 | 3 | 4:
            at, new = at - at % 4, (pick.choice(NUMBERS) % 2**32).to_bytes(4, "little")
        case _:
            new = bytes([pick.choice([*range(9), 127, 128, 255, pick.randrange(256)])])
    return data[:at] + new + data[at + len(new) :]


def mutated(samples, pick):
    sample = pick.choice(samples)
    files, first = dict(sample.files), next(iter(sample.files))
    for _ in range(pick.choice([1, 1, 2, 3])):
        name = pick.choice([first, first, *files])
        if name.endswith((".prototxt", ".param", ".json", ".yaml")):
            files[name] = mutated_text(files[name], pick, [next(iter(pick.choice(samples).files.values()))])
        else:
            files[name] = mutated_bytes(files[name], pick)
    return Sample(files, sample.inputs)


def sample_of(paths, inputs):
    return Sample({path.name: path.read_bytes() for path in paths if path}, inputs)


def caffe_samples():
    from caffe_cases import CASES

    return [sample_of(*case.write(Path())) for case in CASES.values()]


def converted_samples(suffix):
    from caffe_cases import CASES

    samples = []
    for number, case in enumerate(CASES.values()):
        paths, inputs = case.write(Path())
        with suppress(pvp.PvpError):  # The format lacks that layer.
            samples.append(sample_of([pvp.nn.convert(*paths, to=f"{number}{suffix}").path], inputs))
    return samples


def ncnn_samples():
    def weights(*counts):
        return tagged(noise(counts[0])) + b"".join(abs(noise(count)).tobytes() for count in counts[1:])

    layers = {
        "Convolution 0=3 1=3 2=1 3=2 4=1 5=1 6=108 9=2 -23310=1,0.1": weights(108, 3),
        "ConvolutionDepthWise 0=4 1=3 3=1 4=1 14=1 5=1 6=36 7=4": weights(36, 4),
        "Deconvolution 0=3 1=3 2=1 3=2 4=1 18=1 5=1 6=108 20=0": weights(108, 3),
        "InnerProduct 0=2 1=1 2=336 9=1": weights(336, 2),
        "BatchNorm 0=4 1=0.001": abs(noise(16)).tobytes(),
        "PReLU 0=4": noise(4).tobytes(),
    } | dict.fromkeys(
        [
            "Pooling 0=1 1=3 2=2 3=1 4=0 5=0 6=1",
            "Pooling 0=0 7=1 8=3 18=2",
            "Interp 0=2 1=2.0 2=2.0 3=0 4=0 6=0",
            "Padding 0=1 1=2 2=1 3=0 4=2 5=0.5 7=0 8=0",
            "Crop -23309=1,1 -23310=1,5 -23311=1,1",
            "Reshape 0=-1 1=2 2=4",
            "Permute 0=3",
            "Softmax 0=1 1=1",
            "LRN 0=0 1=3 2=0.1 3=0.75",
            "ShuffleChannel 0=2 1=0",
            "PixelShuffle 0=2 1=0",
            "Reduction 0=3 1=0 -23303=1,1 4=1 5=1",
            "BinaryOp 0=2 1=1 2=0.5",
        ],
        b"",
    )
    lines = {text: ["Input x 0 1 x 0=7 1=6 2=4", text.replace(" ", " y 1 1 x y ", 1)] for text in layers}
    return [
        sample_of(write_ncnn(Path(), lines[text], layers[text]), {"x": noise(4, 6, 7)}) for text in layers
    ]


def config_samples():
    config = {
        "version": 1,
        "max_in_flight": 5,
        "nodes": [
            {"name": "src", "data": {"type": "image", "source": "."}},
            {"name": "on", "type": "source", "data": [{"type": "bool", "source": True}]},
            {"name": "soft", "func": "blur", "params": [{"name": "ksize", "type": "size", "value": [3, 5]}]},
            {"name": "both", "type": "join", "number_of_source": 2},
            {"name": "some", "func": {"name": "gate"}, "parallel": False, "batch": 2, "timeout": 1.5},
            {"name": "each", "func": {"library": "inner.yaml"}, "params": {"level": 3}, "for_each": "image"},
        ],
        "edges": [
            "src -> soft",
            "soft, on -> both -> some",
            {"source": ["soft"], "receiver": "each.image", "window": [-1, 1]},
        ],
    }
    inner = (
        b"inputs: {image: image}\noutputs: {lines: b.image}\nparams: {level: 1}\nnodes:\n"
        b"  - &a {name: a, func: canny, params: {threshold1: $level}}\n  - {<<: *a, name: b}\n"
        b"edges:\n  - image -> a -> b\n"
    )
    outer = json.dumps(config).encode()
    return [Sample({name: outer, "inner.yaml": inner}, {}) for name in ("outer.json", "outer.yaml")]


SAMPLES = {
    "config": config_samples,
    "caffe": caffe_samples,
    "ncnn": ncnn_samples,
    "feathermodel": lambda: converted_samples(".feathermodel"),
    "onnx": lambda: converted_samples(".onnx"),
}


def outcome(sample):
    """Any exception but a PvpError goes on to the caller."""
    for name, data in sample.files.items():
        Path(name).write_bytes(data)
    try:
        if "inner.yaml" in sample.files:
            pvp.load(next(iter(sample.files))).streams()
            return "worked"
        net = pvp.nn.load(*sample.files, threads=1)
        inputs = {name: sample.inputs.get(name, noise(1, 4, 6, 7)) for name in net.inputs}
        types = net.stage({name: x.shape for name, x in inputs.items()}).types
        if any(math.prod(x.shape) > MAX_RUN_ELEMENTS for x in types.values()):
            return "large"
        net.run(inputs)
    except pvp.PvpError as error:
        if isinstance(error.__cause__, MemoryError):
            raise
        return "refused"
    return "worked"


def main(format, first, count):
    resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY, MAX_MEMORY))
    faulthandler.enable()
    warnings.simplefilter("ignore")
    samples, outcomes = SAMPLES[format](), Counter()
    Path("a.png").touch()
    for seed in range(first, first + count):
        os.write(2, f"\rseed {seed} ".encode())
        faulthandler.dump_traceback_later(MAX_SECONDS, exit=True)
        try:
            outcomes[outcome(mutated(samples, random.Random(seed)))] += 1
        except Exception:
            print(f"\n{traceback.format_exc(-2)}", file=sys.stderr)
            outcomes["faults"] += 1
    print(json.dumps(outcomes))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        main(sys.argv[1], *map(int, sys.argv[2:]))
