"""Each layer beside ncnn itself."""

import struct

import ncnn
import numpy as np
import pytest
from model_files import assert_close, noise, tagged, write_ncnn

import pvp.nn

IMAGE = (4, 6, 7)
POSITIVE = np.abs(noise(*IMAGE)) + 0.5
PROBABILITIES = np.random.RandomState(2).dirichlet([1, 1, 1], 200).ravel()
CORNERS = np.random.RandomState(1).uniform(0, 0.4, (200, 2))
PRIORS = np.stack([np.hstack([CORNERS, CORNERS + 0.3]), np.tile([0.1, 0.1, 0.2, 0.2], (200, 1))]).reshape(
    2, -1
)


def raw(*counts):
    return b"".join((np.abs(noise(count, seed=i)) + 0.5).tobytes() for i, count in enumerate(counts))


def weights(count, *vectors):
    return tagged(noise(count)) + raw(*vectors)


def int8(count, *scales):
    return tagged((noise(count) * 30).astype(np.int8), 0x000D4B38) + np.float32(scales).tobytes()


def case(layer, *inputs, bin=b"", outputs=1):
    return pytest.param(layer, inputs or [IMAGE], bin, outputs, id=layer)


CASES = [
    case("Convolution 0=3 1=3 11=2 3=2 13=1 4=1 14=2 15=0 5=1 6=72", bin=weights(72, 3)),
    case("Convolution 0=3 1=3 2=2 4=2 18=0.5 6=108", bin=tagged(noise(108).astype(np.float16), 0x01306B47)),
    case("Convolution 0=1 1=1 6=5", (5, 2, 2), bin=struct.pack("<I", 1) + raw(256) + bytes(range(8))),
    case("Convolution 0=3 1=1 5=1 6=12 9=1", (4,), bin=weights(12, 3)),
    case("Convolution 0=2 1=3 6=72 8=1", bin=int8(72, 50, 70, 40)),
    case("ConvolutionDepthWise 0=4 1=3 6=36 7=4 8=1", bin=int8(36, 50, 60, 70, 80, 40)),
    *(case(f"Convolution 0=2 1=3 3=2 4={pad} 6=72", bin=weights(72)) for pad in (-233, -234)),
    *(
        case(f"Convolution 0=2 1=1 6=8 9={activation}", bin=weights(8))
        for activation in ("1", "2 -23310=1,0.1", "3 10=-0.5,1.0", "4", "5", "6 -23310=2,0.2,0.5")
    ),
    case("ConvolutionDepthWise 0=6 1=3 4=1 5=1 6=108 7=2", bin=weights(108, 6)),
    case("Deconvolution 0=3 1=3 3=2 4=1 18=1 19=0 5=1 6=108 9=1", bin=weights(108, 3)),
    case("Deconvolution 0=3 1=2 3=2 18=1 5=1 6=48", bin=weights(48, 3)),
    *(case(f"Deconvolution 0=1 1=3 3=2 4={pad} 20=14 21=12 6=36", bin=weights(36)) for pad in (-233, -234)),
    case("DeconvolutionDepthWise 0=6 1=2 2=2 6=48 7=2", bin=weights(48)),
    case("InnerProduct 0=3 1=1 2=504 9=4", bin=weights(504, 3)),
    case("InnerProduct 0=3 1=1 2=15", (2, 5), bin=weights(15, 3)),
    case("InnerProduct 0=2 2=336 8=2", bin=int8(336, 50, 70, 40)),
    *(
        case(f"Pooling 0={kind} 1=3 2=2 3={int(mode < 2)} 5={mode} 6={counting}")
        for kind, counting in ((0, 0), (1, 0), (1, 1))
        for mode in range(4)
    ),
    case("Pooling 1=2 11=3 2=2 12=1 3=1 13=0 14=0 15=2"),
    *(case(f"Pooling 0={kind} {rest}") for kind in (0, 1) for rest in ("4=1", "7=1 8=3 18=2")),
    case("BatchNorm 0=4 1=0.1", bin=raw(4, 4, 4, 4)),
    case("Scale 0=4 1=1", (4, 3), bin=raw(4, 4)),
    case("Scale 0=-233", IMAGE, (4,)),
    case("Bias 0=4", bin=raw(4)),
    case("InstanceNorm 0=4", bin=raw(4, 4)),
    *(case(f"LayerNorm 0={size}", bin=raw(size, size)) for size in (7, 42)),
    *(case(f"PReLU 0={count}", bin=raw(count)) for count in (1, 4)),
    *map(
        case,
        ["AbsVal", "BNLL", "ELU", "Flatten", "GELU", "GELU 0=1", "HardSigmoid", "HardSwish 0=0.3", "Mish"],
    ),
    *map(
        case,
        [
            "Noop",
            "ReLU",
            "ReLU 0=0.1",
            "Sigmoid",
            "Softplus",
            "Swish",
            "TanH",
            "Clip 0=-0.5",
            "Dropout 0=0.5",
        ],
    ),
    *map(
        case, ["Softmax", "Softmax 0=-1 1=1", "LRN 1=3 4=2.0", "LRN 0=1 1=3 3=0.6 4=2.0", "Power 0=2.0 2=1.0"]
    ),
    *(case(f"UnaryOp 0={op}", POSITIVE.clip(0, 1.5) * 0.9) for op in (*range(12), *range(15, 20))),
    *(case(f"BinaryOp 0={op}", POSITIVE, POSITIVE[::-1] + 0.1) for op in (*range(10), 12, 13)),
    *(case(f"BinaryOp 0={op} 1=1 2=1.5", POSITIVE) for op in (1, 6, 8)),
    *(case("BinaryOp 0=1", IMAGE, other) for other in [(4,), (7,), (1,), (4, 6), (4, 1, 1), (1, 6, 7)]),
    case("BinaryOp 0=1", (3,), (3, 3)),
    *(case(f"Eltwise 0={op}", IMAGE, IMAGE, IMAGE) for op in ("0", "1 -23301=3,1.0,-2.0,0.5", "2")),
    case("MatMul 0=1", IMAGE, (4, 2, 7)),
    *(case(f"Reduction 0={op} 1=0 2=0.5 -23303=2,0,-1 4={op % 2} 5=1") for op in range(9)),
    case("Reduction 0=3"),
    *(case(f"Normalize {how} 2=0.5 3=4", bin=raw(4)) for how in ("4=1", "0=1 4=0 9=1", "0=1 1=1 4=1 9=2")),
    case("Concat 0=-2", IMAGE, (4, 1, 7)),
    case("Split", outputs=2),
    *(
        case(f"Slice {how} 1=2", outputs=3)
        for how in ("-23300=3,2,-233,-233", "-23300=3,1,2,4", "-23302=2,1,-2")
    ),
    *map(case, ["Reshape 0=-1", "Reshape 0=0 1=-1", "Reshape 0=2 1=-1 2=0", "Reshape 0=7 1=3 11=2 2=-1"]),
    case("Squeeze 0=1 1=1", (1, 3, 1)),
    case("Squeeze -23303=1,0", (1, 3, 1)),
    case("ExpandDims -23303=2,0,-1", (3,)),
    case("Permute 0=1", (2, 3)),
    *(case(f"Permute 0={order}") for order in range(6)),
    *(case(f"Permute 0={order}", (2, 3, 4, 5)) for order in (1, 8, 15, 22)),
    *(case(f"ShuffleChannel 0=2 1={reverse}", (6, 2, 3)) for reverse in (0, 1)),
    *(case(f"{type} 0=2 1={mode}", (8, 4, 5)) for type in ("PixelShuffle", "Reorg") for mode in (0, 1)),
    *(case(f"Interp 0={kind} {size}") for kind in (1, 2, 3) for size in ("1=2.0 2=1.5", "3=4 4=23 6=1")),
    case("Interp 0=1 3=82 4=94", (1, 2, 2)),
    case("Interp 0=2 5=1", IMAGE, (1, 9, 5)),
    case("Interp 0=1 3=2 4=3", (4,)),
    case("Interp 0=2 2=2.0", (3, 4)),
    case("Crop 0=1 1=2 2=1 3=3 4=-233 5=-233 7=1"),
    case("Crop -23309=2,1,-3 -23310=2,-1,2147483647 -23311=2,0,2"),
    case("Crop 0=1 1=2", IMAGE, (2, 3, 4)),
    *(case(f"Padding 0=1 1=2 2=3 4={mode} 5=0.5") for mode in range(3)),
    case("Padding 7=1 8=2"),
    case("Padding 0=1 3=2 6=4", bin=raw(4)),
    case("Padding 2=1 3=2", (5,)),
    case(
        "PriorBox -23300=2,9.5,12.0 -23301=2,20.0,25.0 -23302=2,2.0,3.0 8=1 9=-233 10=-233 13=0.5",
        (2, 3, 4),
        (3, 30, 50),
    ),
    case("DetectionOutput 0=3 1=0.45 2=100 3=25 4=0.3", (800,), PROBABILITIES, PRIORS),
    case(
        "Yolov3DetectionOutput 0=3 1=2 2=0.3 -23304=8,9.0,14.0,23.0,27.0,37.0,58.0,81.0,82.0"
        " -23305=4,2.0,3.0,0.0,1.0 -23306=2,32.0,16.0",
        (16, 3, 4),
        (16, 6, 8),
    ),
]


def run_ncnn(param, inputs, outputs):
    net = ncnn.Net()
    net.opt.num_threads = 1
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_bf16_storage = False
    assert net.load_param(str(param)) == net.load_model(str(param.with_suffix(".bin"))) == 0
    with net.create_extractor() as extractor:
        for name, x in inputs.items():
            extractor.input(name, ncnn.Mat(x).clone())
        results = {name: extractor.extract(name)[1] for name in outputs}
        return {name: mat.numpy().copy() for name, mat in results.items()}


@pytest.mark.parametrize(("layer", "inputs", "bin", "outputs"), CASES)
def test_layer_matches_ncnn(tmp_path, layer, inputs, bin, outputs):
    feeds = {
        f"x{i}": noise(*x, seed=i) if isinstance(x, tuple) else np.float32(x) for i, x in enumerate(inputs)
    }
    type, *parameters = layer.split()
    tops = [f"y{i}" for i in range(outputs)]
    line = " ".join([type, "it", str(len(feeds)), str(outputs), *feeds, *tops, *parameters])
    files = write_ncnn(tmp_path, [*(f"Input {name} 0 1 {name}" for name in feeds), line], bin)
    results = pvp.nn.load(*files).run(feeds)
    for name, expected in run_ncnn(files[0], feeds, tops).items():
        assert_close(results[name], expected)


@pytest.mark.parametrize("storage", [0, 1])
def test_constants_come_from_the_bin(tmp_path, storage):
    lines = ["Input x 0 1 x", f"MemoryData k 0 1 k 0=1 1=1 2=4 21={storage}", "BinaryOp y 2 1 x k y 0=2"]
    files, x = write_ncnn(tmp_path, lines, raw(4) if storage else weights(4)), noise(*IMAGE)
    assert_close(pvp.nn.load(*files).run(x)["y"], run_ncnn(files[0], {"x": x}, ["y"])["y"])
