"""Writes timm's trained ResNet-18 (Apache-2.0) as an ONNX file, without PyTorch."""

import json
from pathlib import Path

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from onnx import ModelProto, TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

WEIGHTS = "timm/resnet18.a1_in1k"
CLASS_NAMES = "microsoft/resnet-50"


def download(model: Path, classes: Path) -> None:
    weights = load_file(fetch(WEIGHTS, "model.safetensors"))
    names = json.loads(fetch(CLASS_NAMES, "config.json").read_bytes())["id2label"]
    classes.write_text("".join(f"{names[str(index)]}\n" for index in range(len(names))), encoding="utf-8")
    unfinished = model.with_suffix(".part")
    unfinished.write_bytes(to_onnx(weights).SerializeToString())
    unfinished.replace(model)


def fetch(repository: str, name: str) -> Path:
    if isinstance(cached := try_to_load_from_cache(repository, name), str):
        return Path(cached)
    get_hf_file_metadata(hf_hub_url(repository, name))  # Offline this fails at once; a download would retry.
    return Path(hf_hub_download(repository, name))


def to_onnx(weights: dict) -> ModelProto:
    nodes = []

    def add(op, *inputs, **attributes):
        name = f"{op.lower()}{len(nodes)}"
        nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def conv_norm(x, conv, norm, stride):
        size = weights[f"{conv}.weight"].shape[-1]
        x = add("Conv", x, f"{conv}.weight", strides=[stride] * 2, pads=[size // 2] * 4)
        statistics = (f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))
        return add("BatchNormalization", x, *statistics)

    x = add("Relu", conv_norm("image", "conv1", "bn1", 2))
    x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = add("Relu", conv_norm(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1))
        y = conv_norm(y, f"{block}.conv2", f"{block}.bn2", 1)
        if shrinks:
            x = conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = add("Relu", add("Add", x, y))
    x = add("Flatten", add("GlobalAveragePool", x))
    nodes.append(helper.make_node("Gemm", [x, "fc.weight", "fc.bias"], ["logits"], "fc", transB=1))

    used = {name for node in nodes for name in node.input}
    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, "height", "width"])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 1000])],
        [numpy_helper.from_array(array, name) for name, array in weights.items() if name in used],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
