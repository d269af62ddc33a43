"""Each engine at its best settings, as a function from NumPy inputs to NumPy outputs.

A loader takes the ONNX file, the inputs by name, the outputs' names, a thread count and a precision. The
rivals are told the exact input shape beforehand, since they are faster for it. None may report its use to its
makers.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def load_pvp(model, inputs, outputs, threads, precision="fp32"):
    import pvp.nn

    net = pvp.nn.load(model, threads=threads, precision=precision)

    def run():
        results = net.run(inputs)
        return [results[name] for name in outputs]

    return run


def load_onnxruntime(model, inputs, outputs, threads, precision="fp32", *, optimise=True):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
    if optimise:
        for declared in session.get_inputs():
            for axis, size in zip(declared.shape, inputs[declared.name].shape):
                if isinstance(axis, str):
                    options.add_free_dimension_override_by_name(axis, size)
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        session = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda: session.run(outputs, inputs)


def load_openvino(model, inputs, outputs, threads, precision="fp32"):
    # Importing the converter sends a usage event. OpenVINO does without both modules if they are missing.
    sys.modules["openvino.tools.ovc"] = sys.modules["openvino_telemetry"] = None
    import openvino

    core = openvino.Core()
    graph = core.read_model(model)
    graph.reshape({name: list(array.shape) for name, array in inputs.items()})
    settings = {
        "INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,  # Or it takes fewer threads than asked for on a virtual machine.
    }
    request = core.compile_model(graph, "CPU", settings).create_infer_request()

    def run():
        results = request.infer(inputs, share_inputs=True)
        return [results[name] for name in outputs]

    return run


def load_ncnn(model, inputs, outputs, threads, precision="fp32"):
    import ncnn

    param, weights = model.with_suffix(".param"), model.with_suffix(".bin")
    if not param.exists():
        raise FileNotFoundError(f"it does not read ONNX, and there is no {param.name}")
    net = ncnn.Net()
    net.opt.num_threads = threads
    net.opt.use_vulkan_compute = False
    for option in dir(net.opt):
        if option.startswith(("use_fp16", "use_bf16")):
            setattr(net.opt, option, False)
    net.opt.use_bf16_storage = net.opt.use_bf16_packed = precision == "bf16"
    if net.load_param(str(param)) or net.load_model(str(weights)):
        raise ValueError(f"it cannot load {param.name}")

    def run_sample(sample):
        with net.create_extractor() as extractor:
            for name, array in zip(inputs, sample):
                extractor.input(name, ncnn.Mat(array))
            return [np.array(extractor.extract(name)[1]) for name in outputs]

    return lambda: [np.stack(batch) for batch in zip(*map(run_sample, zip(*inputs.values())))]


def load_mnn(model, inputs, outputs, threads, precision="fp32"):
    import _tools  # The converter itself: its wrapper in MNN.tools uploads a log.
    import MNN

    with tempfile.TemporaryDirectory() as folder:
        converted = str(Path(folder) / "model.mnn")
        _tools.mnnconvert(["mnnconvert", "-f", "ONNX", "--modelFile", str(model), "--MNNModel", converted])
        interpreter = MNN.Interpreter(converted)
    session = interpreter.createSession({"backend": "CPU", "numThread": threads, "precision": "high"})
    feeds = {name: interpreter.getSessionInput(session, name) for name in inputs}
    for name, array in inputs.items():
        interpreter.resizeTensor(feeds[name], array.shape)
    interpreter.resizeSession(session)

    def host_tensor(array):
        return MNN.Tensor(array.shape, MNN.Halide_Type_Float, array, MNN.Tensor_DimensionType_Caffe)

    def fetch(name):
        result = interpreter.getSessionOutput(session, name)
        host = host_tensor(np.empty(result.getShape(), np.float32))
        result.copyToHostTensor(host)
        return np.array(host.getNumpyData())

    def run():
        for name, array in inputs.items():
            feeds[name].copyFrom(host_tensor(array))
        interpreter.runSession(session)
        return [fetch(name) for name in outputs]

    return run


ENGINES = {
    "pvp": load_pvp,
    "onnxruntime": load_onnxruntime,
    "openvino": load_openvino,
    "ncnn": load_ncnn,
    "mnn": load_mnn,
}
# Who has each precision on x86. In int8, those who can run the very same file.
STARTERS = {
    "fp32": list(ENGINES),
    "bf16": ["pvp", "openvino", "ncnn"],
    "int8": ["pvp", "onnxruntime", "openvino"],
}
