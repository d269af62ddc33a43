"""Expressions on values, with NumPy as the oracle."""

import numpy as np
import onnx
import pytest
from compiled import graph_of
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from onnx_models import model_of, run_in_onnxruntime, saved

import pvp.nn
from pvp.nn import InputError, Layer, LayerError

X = (np.random.default_rng(0).integers(-8, 9, (2, 4, 3, 5)) / 2).astype(np.float32)
MINE = "g (float[2,4,3,5] x) => (float[] y) { y = com.example.Mine(x) }"


def layer_of(function):
    members = {"lower": lambda self, graph, *inputs: function(*inputs)}
    return pvp.nn.layer("Mine", format="onnx")(type("Mine", (Layer,), members))


def formula(text):
    return lambda x: eval(text, {"np": np, "X": X, "x": x, "u": (abs(x) * 60).astype(np.uint8)})


def load(folder, text, model=MINE):
    return pvp.nn.load(saved(model_of(model), folder), layers=[layer_of(formula(text))])


def on_values(function, *arrays):
    graph, feeds = graph_of(layer_of(function)().lower, *arrays)
    return graph.evaluate(feeds)["y0"]


def assert_like_numpy(found, wanted):
    assert found.shape == wanted.shape
    if wanted.dtype.kind == "f":
        assert found.dtype in (wanted.dtype, np.float32)
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)
    else:
        np.testing.assert_array_equal(found, wanted, strict=True)


WORKING = """
x * (x != 1); x == 0; X[::-1] == x; 1 != x; x == x; u == 300; u > -1; (x > 0) * 2; (x > 0) + (x > 1)
(x > 0).sum(1); u.sum(1); u.prod(1); u.mean((2, 3)); (x > 0).mean(); u.cumsum(1); u.max(1)
u + np.arange(5) * 99; x[0, :, [0, 0]]; x[:, 0, ..., [1, 2], :]; x[:, 1, [[0], [2]]]; x[:, []]
x[x[:, 0, 0, 0] > -9]; sum(x); x.reshape(len(x), -1); (x > 0) & (x < 2); (x > 0) | (u > 9); True ^ (x > 0)
~(x > 0); ~u; u & 15; u >> 2; x % 2; 7 % u; u // 7; 2 ** x; u ** (x > 0); np.square(x); np.isinf(1 / x)
np.isfinite(1 / x); np.clip(x, 0, 1); x.clip(max=1); np.clip(u, 0.5, None); np.clip(u, -1, 300)
np.round(x); np.round(x / 3, 2)
np.round(u); np.sum(x, 1); np.mean(x, axis=(2, 3), keepdims=True); np.max(x); np.min(u, -1)
np.var(u, 1, ddof=1); x.std(); np.linalg.norm(x, axis=1); np.argmax(x, 1); x.argmin(keepdims=True); x.any(1)
np.all(x, 0); np.where(x > 0, x, 0); np.where(x, 1, 0.5); np.where(X > 0, u, x); np.dot(x, X[0, 0].T)
np.dot(X[0, 0, 0, :3], x); np.stack([x, X], -1); np.stack(x, 1); np.concatenate([x, u], 1)
np.concatenate([u, [1, 300]], None); np.split(x, 2, 1)[1]; np.split(x, [1, -1], 3)[1]; np.tile(x, 2)
np.tile(u, (2, 1, 1, 2, 1)); np.repeat(x, 2, 2); x.repeat([1, 2], 0); np.pad(x, 1)
np.pad(u, (1, 2), constant_values=7); np.pad(x, [(0, 0), (0, 0), (4, 1), (1, 6)], "reflect")
np.take(x, u // 9); np.take(x, [True, False], 0); np.roll(x, 1, 1); np.roll(x, -7)
np.roll(x, (1, 2), (2, 3)); np.flip(x, 3); np.moveaxis(x, 1, 3); x.swapaxes(0, -1); np.transpose(x)
np.expand_dims(x, (0, -1)); x[:1].squeeze(); x.flatten(); np.broadcast_to(x, (2, *np.shape(x)))
np.zeros_like(u) + u; np.full_like(x, 2) * x
"""


@pytest.mark.parametrize("text", [x.strip() for line in WORKING.split("\n") if line for x in line.split(";")])
def test_a_compiled_expression_gives_numpys_result(tmp_path, text):
    with np.errstate(all="ignore"):
        assert_like_numpy(load(tmp_path, text).run(X)["y"], np.asarray(formula(text)(X)))


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("np.sort(x)", "np.sort needs an array.* `forward`"),
        ("np.fft.fft(x)", "np.fft.fft needs an array"),
        ("np.sum(x, 1, np.int8)", r"np.sum\(a, axis=None, \*, keepdims=False\)"),
        ("np.where(x)", r"np.where\(condition, x, y\)"),
        ("np.array([x, x])", "Join values with np.stack"),
        ("X[u]", "graph.take"),
        ("np.pad(x, 1, 'mean')", '"edge"'),
        ("np.dot(x, X.mT)", "a @ b"),
        ("x // 2", r"np.floor\(a / b\)"),
        ("x.astype(int) ** -1", "astype"),
        ("x[True]", "write None"),
        ("x[[0], [1]]", "one axis at a time"),
        ("x[:0].max()", "empty axis"),
        ("x.__setitem__(0, 1)", "np.where"),
    ],
)
def test_what_values_cannot_do_is_explained(tmp_path, text, advice):
    with pytest.raises((LayerError, InputError), match=advice):
        load(tmp_path, text).run(X)


SMALL = st.integers(-2, 1)
BOUNDS = st.none() | st.integers(-5, 5)
PLAIN = (
    SMALL
    | st.sampled_from([None, slice(None)])
    | st.builds(slice, BOUNDS, BOUNDS, st.sampled_from([1, 2, -1]))
)
PICKS = st.lists(SMALL, max_size=3) | st.sampled_from([np.array(1), [[0, 1, 0]], [True, False, True]])


@settings(max_examples=400)
@given(st.lists(PLAIN, max_size=3), st.lists(PICKS, max_size=1), st.booleans(), st.data())
def test_indexing_is_numpys(plain, picks, gap, data):
    index = tuple(data.draw(st.permutations([*plain, *picks, *[...] * gap])))
    try:
        wanted = X[index]
    except IndexError:
        with pytest.raises(ValueError):
            on_values(lambda x: x[index], X)
    else:
        assert_like_numpy(on_values(lambda x: x[index], X), np.asarray(wanted))


# Halves and small integers are exact in float32, so rounding cannot tip a comparison.
ARRAYS = {"f": X[0, 0], "b": X[0, 1] > 0, "u": (abs(X[0, 2]) * 60).astype("u1"), "i": X[0, 3].astype("i4")}
OPERATORS = ["+", "-", "*", "%", "//", "&", "|", "^", "==", "!=", "<", ">="]
FORMS = ["-{}", "~{}", "abs({})", "np.square({})", "np.clip({}, 1, 3)", "np.cumsum({}, 0)"]
FORMS += [f"np.{kind}({{}}, 0, keepdims=True)" for kind in ("sum", "max", "any", "argmin")]
LOOSE = st.sampled_from(["2", "-3", "0.5", "True", "np.int16(300)", "np.arange(5)", "[1, 0, 2, 0, 3]"])


def grown(inner):
    other, operator = inner | LOOSE, st.sampled_from(OPERATORS)
    return st.one_of(
        st.builds("({} {} {})".format, inner, operator, other),
        st.builds("({} {} {})".format, other, operator, inner),
        st.builds("np.where({}, {}, {})".format, inner, inner, inner),
        st.builds(lambda form, x: f"({form.format(x)})", st.sampled_from(FORMS), inner),
    )


@settings(max_examples=500)
@given(
    st.sampled_from(["{}", "{} / 3", "{}.mean(0)", "{}.sum()", "np.stack([{}[0], u[0]])"]),
    st.recursive(st.sampled_from(list(ARRAYS)), grown, max_leaves=3),
)
def test_expressions_are_numpys(last, inner):
    def function(*operands):
        return eval(last.format(inner), {"np": np, **dict(zip(ARRAYS, operands))})

    try:
        with np.errstate(all="ignore"):
            wanted = np.asarray(function(*ARRAYS.values()))
    except TypeError, OverflowError:
        with pytest.raises((TypeError, ValueError, OverflowError)):
            on_values(function, *ARRAYS.values())
        return
    assume(wanted.dtype.kind != "f" or not np.any(abs(wanted) > 2**24))
    try:
        found = on_values(function, *ARRAYS.values())
    except TypeError as error:
        assert "np.floor(a / b)" in str(error)
    else:
        assert_like_numpy(found, wanted)


def test_a_layer_follows_numpy_in_a_branch_and_when_converted(tmp_path):
    model = """g (float[2,4,3,5] x) => (float[] y) {
        c = Constant<value = bool {1}>()
        y = If(c) <then_branch = a () => (float[] t) { t = com.example.Mine(x) },
                   else_branch = b () => (float[] e) { e = Neg(x) }>
    }"""
    text = "np.clip(x, 0, 2) * (x != 1) + ((x > 0) & (u < 200)).sum(1, keepdims=True)"
    assert_like_numpy(load(tmp_path, text, model).run(X)["y"], formula(text)(X))
    pvp.nn.convert(tmp_path / "net.onnx", to=tmp_path / "out.onnx", layers=[layer_of(formula(text))])
    assert_like_numpy(pvp.nn.load(tmp_path / "out.onnx").run(X)["y"], formula(text)(X))


def test_a_widened_sum_runs_in_onnx_runtime(tmp_path):
    load(tmp_path, text := "u.sum(1).astype(np.float32)")
    pvp.nn.convert(tmp_path / "net.onnx", to=tmp_path / "out.onnx", layers=[layer_of(formula(text))])
    assert_like_numpy(run_in_onnxruntime(onnx.load(tmp_path / "out.onnx"), {"x": X})["y"], formula(text)(X))


@pytest.mark.parametrize("node", ["ReduceSum(m)", 'Einsum<equation = "abcd->ab">(m)', "Pow(m, two)"])
def test_built_in_layers_keep_their_types_after_a_users_layer(tmp_path, node):
    rest = f"two = Constant<value = int64 {{2}}>() y = {node} }}"
    head = "g (float[2,4,3,5] x) => (int32[] y) {"
    found = load(tmp_path, "x.astype(np.int32)", f"{head} m = com.example.Mine(x) {rest}").run(X)
    wanted = run_in_onnxruntime(model_of(f"{head} m = Cast<to = 6>(x) {rest}"), {"x": X})
    assert_like_numpy(found["y"], wanted["y"])


def test_the_passes_tell_values_apart_by_identity(tmp_path):
    graph = load(tmp_path, "np.concatenate([x == 1, x == 1])").stage({"x": X.shape}).graph
    first, second = graph.nodes[-1].inputs
    assert (first != second) is True
    assert [first, second].index(second) == 1


def test_a_value_is_not_an_omitted_input_and_is_a_key():
    assert_like_numpy(on_values(lambda x: {x: x, -x: 0}[x] * (None not in (x, -x)), X), X)
