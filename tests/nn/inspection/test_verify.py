from dataclasses import replace

import numpy as np
import pytest
from model_files import caffe_input, caffe_layer, noise, write_caffe

import pvp.nn
from pvp.nn import ops
from pvp.nn.graph import Graph
from pvp.nn.net import Net

CONVOLUTION = "convolution_param { num_output: 4 kernel_size: 3 bias_term: false }"
WEIGHTS = noise(4, 3, 3, 3)


def load(folder, middle="TanH", weights=WEIGHTS, end="AbsVal", **options):
    text = caffe_input("x", (1, 3, 10, 10)) + caffe_layer("Convolution", CONVOLUTION, tops="first")
    text += caffe_layer(middle, "", "first", "middle") + caffe_layer(end, "", "middle", "last")
    return pvp.nn.load(*write_caffe(folder, text, {"first": [weights]}), **options)


def verified(folder, **methods):
    mine = pvp.nn.layer("Mine")(type("Mine", (pvp.nn.Layer,), {"__module__": "users", **methods}))
    return pvp.nn.verify(load(folder, "Mine", layers=mine), (1, 3, 10, 10))


class Faulty:
    """A backend that computes tanh as `wrong`, always or only where its result is not asked for."""

    def __init__(self, *, when_fused, wrong="sin"):
        self.when_fused, self.wrong = when_fused, ops.Elementwise(wrong)

    def prepare(self, graph, threads):
        is_right = self.when_fused and "first" in graph.outputs
        nodes = [
            replace(node, op=self.wrong) if node.op == ops.Elementwise("tanh") and not is_right else node
            for node in graph.nodes
        ]
        return Graph(graph.inputs, nodes, graph.outputs).evaluate


def test_a_sound_net_passes(tmp_path):
    result = pvp.nn.verify(load(tmp_path))
    assert result.passed
    assert list(result.layer_errors) == ["first", "middle", "last"]
    assert 0 < result.output_errors["last"] < 1e-5


@pytest.mark.parametrize("when_fused", [False, True])
def test_the_first_layer_that_differs_is_named(tmp_path, when_fused):
    (fault,) = pvp.nn.verify(Net(load(tmp_path).model, Faulty(when_fused=when_fused))).faults
    assert fault.layer == "middle"
    assert "differs from the reference" in fault.message
    assert ("right alone" in fault.message) == when_fused


@pytest.mark.parametrize(
    ("middle", "weights", "culprit"),
    [("Log", WEIGHTS, "middle"), ("TanH", np.where(WEIGHTS > 2, np.inf, WEIGHTS), "first")],
)
def test_the_first_layer_that_is_not_finite_is_named(tmp_path, middle, weights, culprit):
    (fault,) = pvp.nn.verify(load(tmp_path, middle, weights)).faults
    assert (fault.layer, fault.message[:13]) == (culprit, "is not finite")


def test_a_fault_in_one_branch_is_not_put_on_the_layer_that_joins_it(tmp_path):
    text = (
        caffe_input("x", (1, 9))
        + caffe_layer("AbsVal", tops="first")
        + caffe_layer("TanH", "", "first", "bad")
    )
    text += "".join(caffe_layer("Sigmoid", "", f"s{i - 1}" if i else "x", f"s{i}") for i in range(5))
    model = pvp.nn.load(*write_caffe(tmp_path, text + caffe_layer("Eltwise", "", "bad s4"))).model
    assert [fault.layer for fault in pvp.nn.verify(Net(model, Faulty(when_fused=True))).faults] == ["bad"]


def test_a_near_tie_is_a_note(tmp_path):
    class Rounding:
        def prepare(self, graph, threads):
            return lambda feeds: graph.evaluate({"x": feeds["x"] + np.float32([0, 1e-6])})

    text = caffe_input("x", (1, 2)) + caffe_layer("Power", tops="a", parameters="power_param { scale: 2 }")
    model = pvp.nn.load(*write_caffe(tmp_path, text + caffe_layer("ArgMax", bottoms="a"))).model
    result = pvp.nn.verify(Net(model, Rounding()), inputs=np.float32([[1, 1 - 5e-7]]))
    assert result.passed
    assert [note.layer for note in result.notes] == ["y"]


def test_a_layer_whose_parts_agree_is_tried_at_batches_and_odd_sizes(tmp_path):
    result = verified(
        tmp_path,
        forward=lambda self, x: x[..., ::2] * 2,
        lower=lambda self, graph, x: (x + x)[..., ::2],
        output_shapes=lambda self, shape: [(*shape[:3], (shape[3] + 1) // 2)],
    )
    (check,) = result.users_layers
    assert result.passed
    assert check.parts == ["forward", "lower", "output_shapes"]
    assert {shapes[0][0] for shapes in check.agreed} == {1, 2, 3}
    assert {(shapes[0][2] % 2, shapes[0][3] % 2) for shapes in check.agreed} >= {(0, 0), (1, 1), (1, 0)}


def identity(self, x):
    return x


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"forward": identity, "lower": lambda self, graph, x: abs(x)}, "lower and forward differ"),
        (
            {"forward": lambda self, x: x - x.mean(), "lower": lambda self, graph, x: x - x[0].mean()},
            "given [2,",
        ),
        ({"forward": lambda self, x: x[:1]}, "given [2, 4, 8, 8]: forward returned shape [1, 4, 8, 8]"),
        ({"forward": lambda self, x: x.reshape(1, *x.shape[1:])}, "cannot reshape"),
        ({"forward": lambda self, x: x.swapaxes(2, 3)}, "given [1, 4, 9, 11]"),
        ({"forward": lambda self, x: x.tolist(), "lower": lambda self, graph, x: x}, "NumPy arrays"),
        (
            {"forward": lambda self, x: 1 / 0, "lower": lambda self, graph, x: x},
            "forward fails, though lower",
        ),
        ({"forward": lambda self, x: x.astype(int), "lower": lambda self, graph, x: x}, "not int64"),
        (
            {
                "lower": lambda self, graph, x: x[..., ::2],
                "output_shapes": lambda self, shape: [(*shape[:3], shape[3] // 2)],
            },
            'lower gives "middle" the shape [1, 4, 9, 6], but output_shapes is [1, 4, 9, 5]',
        ),
    ],
)
def test_a_layer_whose_parts_disagree_is_named(tmp_path, methods, message):
    (fault,) = verified(tmp_path, **methods).faults
    assert fault.layer == "middle"
    assert message in fault.message


def test_a_layer_may_refuse_sizes_and_by_output_shapes_batches(tmp_path):
    def output_shapes(self, shape):
        assert shape[0] == 1
        return [shape]

    result = verified(tmp_path, forward=lambda self, x: x * noise(8, 8), output_shapes=output_shapes)
    assert result.passed
    assert result.users_layers[0].agreed == [[(1, 4, 8, 8)]]
    assert len(result.users_layers[0].refused) == 6
