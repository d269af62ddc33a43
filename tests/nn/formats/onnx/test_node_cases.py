"""The onnx package's own test cases, for every operator that we claim."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases
from onnx_models import run_in_onnxruntime, saved

import pvp.nn
from pvp.nn.formats.onnx import LAYERS
from pvp.nn.formats.onnx.writer import to_onnx

OPERATORS = sorted(name for _, name in LAYERS if "." not in name)  # Other domains have no cases here.
WITHOUT_CASES = {
    "GlobalLpPool",
    "MaxRoiPool",
    "SequenceAt",
    "SplitToSequence",
}  # Or only with sequence outputs.

# The cases that are refused, by name, and what the message must say. The manual lists the same.
REFUSED = {
    "(?i)float8|float4|float6|e4m3|e5m2|e8m0|int4|int2|string|bf16|bfloat16|complex": "element type",
    "identity_(sequence|opt)": "is not a tensor",
    "attention.*(past|padded_kv|nonpad|qk_matmul|window)": "takes at most 4|gives 1|qk_matmul|window_size",
    "training": "training.mode",
    "linear_blocked": "block_size",
    "tf_crop_and_resize": "tf_crop_and_resize",
    "scatter.*mean": "reduction",
    "scan_sum$": "opset",
}


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        return [case for case in collect_testcases(None) if "_expanded" not in case.name]


def arrays(values, tensors):
    plain = (onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in tensors)
    return {value.name: np.asarray(x) for value, x in zip(values, plain)}


def types_in(graph):
    for node in graph.node:
        yield f"{node.domain}{node.op_type}"
        for attribute in node.attribute:
            yield from types_in(attribute.g)


def check(case, run):
    for inputs, outputs in case.data_sets:
        results = run(arrays(case.model.graph.input, inputs))
        for name, expected in arrays(case.model.graph.output, outputs).items():
            np.testing.assert_allclose(
                results[name], expected, case.rtol, case.atol, err_msg=case.name, strict=True
            )


@pytest.mark.parametrize("operator", sorted(set(OPERATORS) - WITHOUT_CASES))
def test_cases_pass_or_are_refused_for_a_listed_reason(cases, operator, tmp_path):
    passed = 0
    for case in cases:
        if case.model.graph.node[-1].op_type != operator or not set(types_in(case.model.graph)) <= {
            *OPERATORS
        }:
            continue
        try:
            check(case, pvp.nn.load(saved(case.model, tmp_path)).run)
            passed += 1
        except pvp.nn.ModelError as error:
            reasons = [reason for names, reason in REFUSED.items() if re.search(names, case.name)]
            assert any(re.search(reason, str(error)) for reason in reasons), f"{case.name}: {error}"
    assert passed


def test_the_first_case_of_each_operator_survives_being_written(cases, tmp_path):
    first = {}
    for case in cases:
        graph = case.model.graph
        if any(re.search(names, case.name) for names in REFUSED):
            continue
        if graph.input and graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            first.setdefault(graph.node[-1].op_type, case)
    for operator in sorted(first.keys() & {*OPERATORS} - WITHOUT_CASES - {"Compress", "Range", "Unique"}):
        case, model = first[operator], onnx.ModelProto()
        model.CopyFrom(case.model)
        (kept, x), *others = arrays(model.graph.input, case.data_sets[0][0]).items()
        model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in others)
        written = to_onnx(pvp.nn.load(saved(model, tmp_path)))
        onnx.checker.check_model(written, full_check=True)
        results = run_in_onnxruntime(written, {kept: x} if written.graph.input else {})
        for name, expected in arrays(model.graph.output, case.data_sets[0][1]).items():
            np.testing.assert_allclose(results[name], expected, 1e-3, 1e-4, err_msg=case.name, strict=True)
