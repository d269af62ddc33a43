"""One-layer Caffe nets, whose expected outputs are recorded from other engines.

To record them anew, with a Python that has BVLC Caffe 1.0 (conda-forge's `caffe`) and one that has OpenCV 4:

    python tests/caffe_cases.py CAFFE_PYTHON OPENCV4_PYTHON
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from model_files import caffe_input, caffe_layer, noise, write_caffe

RECORDED = Path(__file__).with_suffix(".npz")
IMAGE = (2, 4, 6, 7)


class Case(NamedTuple):
    """Inputs and blobs are arrays, or shapes to fill with noise."""

    type: str
    parameters: str = ""
    inputs: tuple = (IMAGE,)
    blobs: tuple = ()
    tops: int = 1
    oracle: str = "caffe"

    def write(self, folder):
        """The arguments for `pvp.nn.load`, and the inputs."""
        arrays = [
            noise(*x, seed=i) if isinstance(x, tuple) else x for i, x in enumerate(self.inputs + self.blobs)
        ]
        inputs = {f"x{i}": np.float32(x) for i, x in enumerate(arrays[: len(self.inputs)])}
        text = "".join(caffe_input(name, x.shape) for name, x in inputs.items())
        text += caffe_layer(self.type, self.parameters, " ".join(inputs), " ".join(self.outputs))
        return write_caffe(folder, text, {"y0": arrays[len(inputs) :]} if self.blobs else None), inputs

    @property
    def outputs(self):
        return [f"y{i}" for i in range(self.tops)]


def convolution(fields, *blobs, type="Convolution", **rest):
    return Case(type, f"convolution_param {{ {fields} }}", blobs=blobs, **rest)


def pooling(fields, **rest):
    return Case("Pooling", f"pooling_param {{ {fields} }}", **rest)


def detection(fields, classes=1):
    corners = np.random.RandomState(1).uniform(0, 0.4, (300, 2))
    priors = np.stack([np.hstack([corners, corners + 0.3]), np.tile([0.1, 0.1, 0.2, 0.2], (300, 1))])
    scores = np.random.RandomState(2).uniform(size=(1, 300 * 3))
    inputs = (noise(1, 1200 * classes) / 2, scores, priors.reshape(1, 2, -1))
    return Case(
        "DetectionOutput", f"detection_output_param {{ num_classes: 3 {fields} }}", inputs, oracle="opencv"
    )


POSITIVE = np.abs(noise(*IMAGE)) + 0.5
TIED = np.round(noise(*IMAGE))
STATISTICS = ((4,), np.abs(noise(4)), np.array([3.0]))
FLAGS = np.array([[0, 0], [1, 1], [1, 0], [1, 1]])
NMS = "confidence_threshold: 0.3 nms_param { nms_threshold: 0.45 top_k: 150 }"
MAP_AND_IMAGE = ((1, 2, 3, 4), (1, 3, 30, 50))

CASES = {
    "conv": convolution("num_output: 3 kernel_size: 3 pad: 1 stride: 2", (3, 4, 3, 3), (3,)),
    "conv pad_h alone": convolution("num_output: 2 kernel_h: 3 kernel_w: 1 pad_h: 2", (2, 4, 3, 1), (2,)),
    "conv by axis": convolution(
        "num_output: 6 group: 2 kernel_size: [2, 3] dilation: 2 dilation: 1 bias_term: false", (6, 2, 2, 3)
    ),
    "conv two bottoms": convolution(
        "num_output: 1 kernel_size: 1", (1, 4, 1, 1), (1,), inputs=(IMAGE, IMAGE), tops=2
    ),
    "conv 1-d": convolution("num_output: 2 kernel_size: 3", (2, 3, 3), (2,), inputs=((2, 3, 9),)),
    "conv 3-d": convolution("num_output: 2 kernel_size: 2", (2, 3, 2, 2, 2), (2,), inputs=((1, 3, 3, 4, 5),)),
    "deconv": convolution(
        "num_output: 2 group: 2 kernel_size: 3 stride: 2 pad: 1 dilation: 2",
        (4, 1, 3, 3),
        (2,),
        type="Deconvolution",
    ),
    "deconv bilinear": convolution(
        'num_output: 4 group: 4 kernel_size: 4 bias_term: false weight_filler { type: "bilinear" }',
        type="Deconvolution",
        inputs=((1, 4, 2, 3),),
    ),
    "im2col": convolution("kernel_size: 2 stride: 3 pad: 1", type="Im2col"),
    "max pool rounds up": pooling("kernel_size: 3 stride: 2"),
    "max pool drops a window": pooling("kernel_size: 2 stride: 2 pad: 1"),
    "max pool mask": pooling("kernel_size: 3 stride: 2 pad: 1", inputs=(TIED,), tops=2),
    "max pool window past the end": pooling("kernel_size: 1 stride: 2"),
    "max pool wider than the input": pooling("kernel_size: 7 stride: 2"),
    "max pool padded on one axis": pooling("kernel_h: 1 kernel_w: 3 stride: 2 pad_h: 0 pad_w: 1"),
    "average pool": pooling("pool: AVE kernel_size: 3 stride: 2 pad: 1"),
    "average pool by number": pooling("pool: 1 kernel_h: 4 kernel_w: 2 stride_h: 3 stride_w: 2"),
    "global average": pooling("pool: AVE global_pooling: true"),
    "global max": pooling("global_pooling: true"),
    "pool ceil_mode": pooling("kernel_size: 3 stride: 2 pad: 1 ceil_mode: false", oracle="opencv"),
    "spp": Case("SPP", "spp_param { pyramid_height: 3 }", ((2, 2, 9, 12),)),
    "spp one level": Case("SPP", "spp_param { pyramid_height: 1 pool: AVE }"),
    "dense": Case("InnerProduct", "inner_product_param { num_output: 3 }", blobs=((3, 168), (3,))),
    "dense transposed": Case(
        "InnerProduct",
        "inner_product_param { num_output: 3 axis: -2 transpose: true bias_term: false }",
        blobs=((42, 3),),
    ),
    "embed": Case("Embed", "embed_param { num_output: 3 input_dim: 2 }", (FLAGS,), ((2, 3), (3,))),
    "batch norm": Case("BatchNorm", "batch_norm_param { eps: 0.1 }", blobs=STATISTICS),
    "batch norm never trained": Case("BatchNorm", blobs=(*STATISTICS[:2], np.zeros(1))),
    "batch norm of the batch": Case(
        "BatchNorm", "batch_norm_param { use_global_stats: false }", blobs=STATISTICS
    ),
    "scale": Case("Scale", "scale_param { bias_term: true }", blobs=((4,), (4,))),
    "scale the rest": Case("Scale", "scale_param { axis: -2 num_axes: -1 }", blobs=((6, 7),)),
    "scale by a scalar": Case("Scale", "scale_param { num_axes: 0 }", blobs=((),)),
    "scale by a gate": Case("Scale", "scale_param { axis: 0 bias_term: true }", (IMAGE, (2, 4)), ((2, 4),)),
    "bias": Case("Bias", "bias_param { num_axes: 2 }", blobs=((4, 6),)),
    "bias from a bottom": Case("Bias", "bias_param { axis: 2 }", (IMAGE, (6,))),
    "sum": Case("Eltwise", "eltwise_param { coeff: 1 coeff: -2 coeff: .5 }", (IMAGE,) * 3),
    "product": Case("Eltwise", "eltwise_param { operation: PROD }", (IMAGE,) * 2),
    "maximum": Case("Eltwise", "eltwise_param { operation: MAX }", (IMAGE,) * 3),
    "lrn": Case("LRN", "lrn_param { local_size: 3 alpha: 2 k: 3 }"),
    "lrn within": Case("LRN", "lrn_param { norm_region: WITHIN_CHANNEL beta: 0.6 k: 3 }"),
    "mvn": Case("MVN", "mvn_param { eps: 0.1 across_channels: true }"),
    "mvn mean only": Case("MVN", "mvn_param { normalize_variance: false }"),
    "softmax": Case("Softmax"),
    "softmax last": Case("Softmax", "softmax_param { axis: -1 }"),
    **{type: Case(type) for type in ("AbsVal", "BNLL", "Dropout", "ELU", "Exp", "ReLU", "Sigmoid", "TanH")},
    "leaky": Case("ReLU", "relu_param { negative_slope: 0.1 engine: CAFFE }"),
    "prelu": Case("PReLU", blobs=((4,),)),
    "prelu shared": Case("PReLU", "prelu_param { channel_shared: true }", blobs=((),)),
    "threshold": Case("Threshold", "threshold_param { threshold: 1 }", (TIED,)),
    "cube": Case("Power", "power_param { power: 3 scale: 2 shift: -1 }"),
    "root": Case("Power", "power_param { power: -1.5 }", (POSITIVE,)),
    "exp base": Case("Exp", "exp_param { base: 2 scale: 0.5 shift: 1 }"),
    "log base": Case("Log", "log_param { base: 10 scale: 2 shift: 1 }", (POSITIVE,)),
    **{
        f"reduction {name}": Case(
            "Reduction", f"reduction_param {{ operation: {name} axis: {axis} coeff: 2 }}"
        )
        for axis, name in enumerate(["SUM", "ASUM", "SUMSQ", "MEAN"])
    },
    "argmax": Case("ArgMax", "argmax_param { axis: 1 }", (TIED,)),
    "argmax flat": Case("ArgMax", "argmax_param { top_k: 5 out_max_val: true }", (TIED,)),
    "argmax of rows": Case("ArgMax", "", ((3, 5),)),
    "argmax values": Case("ArgMax", "argmax_param { axis: -1 top_k: 2 out_max_val: true }"),
    "concat": Case("Concat", "concat_param { concat_dim: 2 }", (IMAGE, (2, 4, 1, 7))),
    "slice evenly": Case("Slice", tops=2),
    "slice at points": Case("Slice", "slice_param { axis: -1 slice_point: 1 slice_point: 5 }", tops=3),
    "split": Case("Split", tops=2),
    "flatten": Case("Flatten", "flatten_param { axis: 0 end_axis: -2 }"),
    "reshape": Case("Reshape", "reshape_param { shape { dim: 0 dim: -1 dim: 3 } axis: 1 num_axes: 2 }"),
    "reshape appending": Case("Reshape", "reshape_param { shape { dim: 1 } axis: -1 }"),
    "crop": Case("Crop", "crop_param { offset: 2 }", (IMAGE, (1, 1, 3, 4))),
    "crop channels": Case("Crop", "crop_param { axis: 1 offset: [1, 0, 3] }", (IMAGE, (1, 2, 3, 4))),
    "tile": Case("Tile", "tile_param { axis: 2 tiles: 2 }"),
    "reindex": Case("BatchReindex", "", (IMAGE, np.array([1, 1, 0]))),
    "lstm": Case("LSTM", "recurrent_param { num_output: 3 }", ((4, 2, 5), FLAGS), ((12, 5), (12,), (12, 3))),
    "rnn": Case(
        "RNN", "recurrent_param { num_output: 3 }", ((4, 2, 5), FLAGS), ((3, 5), (3,), (3, 3), (3, 3), (3,))
    ),
    "relu6": Case("ReLU6", inputs=(noise(*IMAGE) * 5,), oracle="opencv"),
    "swish": Case("Swish", oracle="opencv"),
    "mish": Case("Mish", oracle="opencv"),
    "permute": Case("Permute", "permute_param { order: [0, 2, 3, 1] }", oracle="opencv"),
    "shuffle": Case("ShuffleChannel", "shuffle_channel_param { group: 2 }", ((2, 6, 2, 3),), oracle="opencv"),
    "normalize": Case(
        "Normalize",
        "norm_param { across_spatial: false channel_shared: false }",
        blobs=((4,),),
        oracle="opencv",
    ),
    "normalize all": Case("Normalize", blobs=((1,),), oracle="opencv"),
    "interp": Case("Interp", "interp_param { height: 9 width: 4 }", oracle="opencv"),
    "interp zoom": Case("Interp", "interp_param { zoom_factor: 2 }", ((1, 2, 3, 4),), oracle="opencv"),
    "roi pooling": Case(
        "ROIPooling",
        "roi_pooling_param { pooled_h: 2 pooled_w: 3 spatial_scale: 0.5 }",
        (IMAGE, np.array([[0, 0, 0, 12, 10], [1, 2, 4, 8, 6], [1, 4, 4, 4, 4]])),
        oracle="opencv",
    ),
    "position-sensitive pooling": Case(
        "PSROIPooling",
        "psroi_pooling_param { spatial_scale: 0.5 output_dim: 2 group_size: 2 }",
        ((2, 8, 6, 7), np.array([[0, 0, 0, 12, 10], [1, 2.6, 4, 8, 7], [1, 9, 4, 30, 4]])),
        oracle="opencv",
    ),
    "proposals": Case(
        "Proposal",
        "proposal_param { feat_stride: 16 base_size: 16 min_size: 0 ratio: [0.5, 1] scale: [2, 4]"
        " pre_nms_topn: 100 post_nms_topn: 30 nms_thresh: 0.6 }",
        (np.abs(noise(1, 8, 6, 7)), noise(1, 16, 6, 7) / 4, np.array([[96, 112, 1]])),
        oracle="opencv",
    ),
    "priors": Case(
        "PriorBox",
        "prior_box_param { min_size: 9 max_size: 20 aspect_ratio: [2, 3] clip: true variance: 0.1 }",
        MAP_AND_IMAGE,
        oracle="opencv",
    ),
    "priors by step": Case(
        "PriorBox",
        "prior_box_param { min_size: [8, 12] aspect_ratio: 2 flip: false clip: false step: 8 offset: 0.25"
        " variance: [0.1, 0.1, 0.2, 0.2] }",
        MAP_AND_IMAGE,
        oracle="opencv",
    ),
    "detections": detection(
        f"{NMS} share_location: true background_label_id: 0 code_type: CENTER_SIZE keep_top_k: 20"
    ),
    "detections by class": detection(
        f"{NMS} share_location: false background_label_id: 1 code_type: CORNER keep_top_k: 500", classes=3
    ),
}

RUN_ORACLE = """
import os, sys, numpy as np
oracle, *folders = sys.argv[1:]
for folder in folders:
    os.chdir(folder)
    inputs = np.load("inputs.npz")
    if oracle == "caffe":
        import caffe
        net = caffe.Net("net.prototxt", caffe.TEST, weights="net.caffemodel")
        for name, array in inputs.items():
            net.blobs[name].data[...] = array
        results = net.forward()
    else:
        import cv2
        weights = "net.caffemodel" if os.path.getsize("net.caffemodel") else ""
        net = cv2.dnn.readNetFromCaffe("net.prototxt", weights)
        for name, array in inputs.items():
            net.setInput(array, name)
        results = {"y0": net.forward()}
    np.savez("outputs.npz", **results)
"""


def record(pythons):
    with tempfile.TemporaryDirectory() as root:
        folders = {name: Path(root, name) for name in CASES}
        for name, folder in folders.items():
            folder.mkdir()
            np.savez(folder / "inputs.npz", **CASES[name].write(folder)[1])
        for oracle, python in pythons.items():
            own = [folders[name] for name, case in CASES.items() if case.oracle == oracle]
            subprocess.run(
                [python, "-c", RUN_ORACLE, oracle, *own], check=True, env={"GLOG_minloglevel": "2"}
            )
        outputs = {name: np.load(folder / "outputs.npz") for name, folder in folders.items()}
        np.savez_compressed(RECORDED, **{f"{name}:{top}": x[top] for name, x in outputs.items() for top in x})


if __name__ == "__main__":
    record({"caffe": sys.argv[1], "opencv": sys.argv[2]})
