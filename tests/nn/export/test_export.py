import platform
import re
import shutil
import subprocess
from pathlib import Path

import compiled
import numpy as np
import onnx
import onnxruntime
import pytest
from doc_examples import ROOT, run_page
from emulation import ARM, require_arm, require_tools, run_emulated
from exported_nets import SHAPE, failure, onnx_net, small_net
from model_files import assert_close, caffe_layer, noise
from native_plugins import STRICT
from networks import model_path
from random_graphs import random_input, random_net
from standalone import demo_command, link, run_demo

import pvp.nn
from pvp.errors import PvpError
from pvp.nn import Net
from pvp.nn.backends import Compiler
from pvp.nn.codegen.compiler import compile_object
from pvp.nn.codegen.targets import host_target
from pvp.nn.export import export_net
from pvp.nn.export.machines import _CORES, machine_for
from pvp.plugins.native.build import build_plugin

HERE = Path(__file__).parent
X86 = "x86_64-linux-gnu"
pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="these cross-compile from x86-64")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    require_tools("gcc")
    folder = tmp_path_factory.mktemp("demo")
    export = export_net(small_net(folder), folder)
    link(export, *STRICT, "-std=c99")
    return export


@pytest.mark.parametrize("target", [None, ARM])
@pytest.mark.parametrize("name", ["caffe/mtcnn_det2", "feather/filter", "onnx/yunet_n_dynamic"])
def test_real_models_match_another_engine_on_one_thread_and_two(data, name, target, tmp_path):
    require_arm()
    folder = data / "models" / name
    patterns = ["*.feathermodel"] if "feather" in name else ["*.p*", "*.onnx", "*.caffemodel", "*.bin"]
    files, case = [x for pattern in patterns for x in folder.glob(pattern)], np.load(folder / "case.npz")
    net = pvp.nn.load(*files, layers=[ROOT / "examples/filter/filter.py"])
    inputs = {name: case[f"in:{name}"].astype(np.float32) for name in net.inputs}
    shapes = {name: x.shape for name, x in inputs.items()}
    export = export_net(net, tmp_path, target=target, shapes=shapes, max_threads=2)
    link(export)
    one, two = run_demo(export, inputs, 1), run_demo(export, inputs, 2)
    for name, y in (net.run(inputs) if target is None else one).items():
        assert_close(y, case[f"out:{name}"])
        assert y.tobytes() == one[name].tobytes() == two[name].tobytes()


@pytest.mark.parametrize("name", ["mobilenet_v2", "squeezenet"])
def test_benchmark_networks_are_small_and_match_onnx_runtime_on_arm(name, tmp_path):
    require_arm()
    path, inputs = model_path(name, tmp_path), {"data": noise(1, 3, 67, 67)}
    export = export_net(pvp.nn.load(path), tmp_path, target=ARM, shapes=(1, 3, 67, 67), max_threads=2)
    link(export)
    model = onnx.load(path)
    for axis in model.graph.input[0].type.tensor_type.shape.dim[2:]:
        axis.dim_value = 67
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    for threads in (1, 2):
        assert_close(*run_demo(export, inputs, threads).values(), expected)
    assert (tmp_path / "model.o").stat().st_size < 300_000


@pytest.mark.parametrize(
    ("cpu", "fit", "unfit"),
    [
        ("x86-64", "qemu64", None),
        ("x86-64-v2", "Nehalem", "core2duo"),
        ("x86-64-v3", "Haswell", "SandyBridge"),
        ("znver3", "Haswell", "Haswell,-xsave"),
        ("x86-64-v4", None, "Haswell"),
        ("x86-64-v4", None, "qemu64"),
    ],
)
def test_each_level_of_x86_runs_where_it_can_and_says_where_it_cannot(cpu, fit, unfit, tmp_path):
    require_tools("gcc", "qemu-x86_64")
    net, x = small_net(tmp_path), noise(1, 16, 8, 8)
    export = export_net(net, tmp_path, target=X86, cpu=cpu, shapes=x.shape)
    link(export)
    command = demo_command(export, {"x": x})
    if fit:
        subprocess.run(["qemu-x86_64", "-cpu", fit, *command], check=True, capture_output=True)
        assert_close(np.fromfile(tmp_path / "output", np.float32), net.run(x)["y"].ravel())
    if unfit:
        assert "this CPU lacks instructions" in failure(["qemu-x86_64", "-cpu", unfit, *command])


@pytest.mark.filterwarnings("ignore:this CPU has no bf16")
@pytest.mark.parametrize(("precision", "features"), [("fp32", ()), ("bf16", ("bf16",))])
def test_an_arm_core_is_asked_only_for_the_instructions_in_use(precision, features, tmp_path):
    require_arm()
    net, x = small_net(tmp_path, precision=precision), noise(1, 16, 8, 8)
    export = export_net(net, tmp_path, target=ARM, cpu="neoverse-v1", shapes=x.shape)
    link(export)
    assert export.features == features
    assert_close(run_demo(export, {"x": x})["y"], small_net(tmp_path).run(x)["y"], 2e-2)
    on_old_core = ["qemu-aarch64", "-cpu", "cortex-a53", *demo_command(export, {"x": x})]
    finished = subprocess.run(on_old_core, capture_output=True, text=True)
    assert (finished.returncode, "exported for (bf16)" in finished.stderr) == (len(features), bool(features))


@pytest.mark.parametrize("seed", range(6))
def test_bf16_on_arm_is_near_float32_with_the_same_bits_at_any_threads(seed):
    graph, feeds = compiled.graph_of(random_net(seed), random_input(seed))
    one, three = run_emulated(graph, feeds, Compiler(machine_for(ARM, "neoverse-v1").target, "bf16"), [1, 3])
    compiled.assert_close(one, graph.evaluate(feeds), tolerance=2e-2)
    compiled.assert_close(three, one, tolerance=0)


def test_bf16_is_refused_for_a_cpu_without_it(tmp_path):
    net = Net(small_net(tmp_path).model, Compiler(machine_for(ARM, "neoverse-v1").target, "bf16"))
    with pytest.raises(PvpError, match='"cortex-a76" has no bf16'):
        export_net(net, tmp_path, target=ARM, cpu="cortex-a76")


def test_int8_on_arm_has_the_results_of_this_machine(tmp_path):
    require_arm()
    weights = ", ".join(str(n % 11 - 5) for n in range(64))
    text = f"""net (float[3, 8] x) => (float[3, 8] y) <float s = {{0.05}}, uint8 z = {{120}},
        int8[8, 8] w = {{{weights}}}>
        {{ q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)
           v = DequantizeLinear(w, s) y = MatMul(d, v) }}"""
    net, inputs = onnx_net(tmp_path, text), {"x": noise(3, 8)}
    export = export_net(net, tmp_path, target=ARM, cpu="cortex-a76")
    link(export)
    assert_close(run_demo(export, inputs)["y"], net.run(inputs)["y"])
    assert "(dotprod)" in failure(["qemu-aarch64", "-cpu", "cortex-a53", *demo_command(export, inputs)])


def flipped(contents, at):
    return contents[:at] + bytes([contents[at] ^ 1]) + contents[at + 1 :]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda x: b"", "cut off"),
        (lambda x: x[:10], "cut off"),
        (lambda x: x[: len(x) // 2], "cut off"),
        (lambda x: x[:-1], "cut off"),
        (lambda x: x + b"\n", "damaged"),
        (lambda x: flipped(x, 1000), "damaged"),
        (lambda x: flipped(x, len(x) - 1), "damaged"),
        (lambda x: x[:640] + x[704:768] + x[640:704] + x[768:], "damaged"),
        (lambda x: bytes(len(x)), "not the ones"),
    ],
)
def test_spoilt_weights_are_an_error(demo, damage, message, tmp_path):
    program, weights, *rest = demo_command(demo, {"x": noise(*SHAPE)})
    (tmp_path / "weights").write_bytes(damage(weights.read_bytes()))
    assert message in failure([program, tmp_path / "weights", *rest])


def test_the_demo_names_a_missing_file_and_an_input_of_another_size(demo, tmp_path):
    program, _, *rest = demo_command(demo, {"x": noise(*SHAPE)})
    for path in (tmp_path / "absent", tmp_path):
        assert "cannot be read" in failure([program, path, *rest])
    assert "has fewer" in failure(demo_command(demo, {"x": noise(5)}))
    assert "has more" in failure(demo_command(demo, {"x": noise(2, *SHAPE)}))


def test_two_models_share_a_program_and_leave_nothing_behind(tmp_path):
    require_tools("g++")
    nets = {name: small_net(tmp_path, seed) for seed, name in enumerate(["first", "second"])}
    for name, net in nets.items():
        export_net(net, tmp_path / name, prefix=name, max_threads=4)
    objects, weights = ([tmp_path / name / file for name in nets] for file in ("model.o", "model.weights"))
    sources = ["-I", tmp_path, "-xc++", HERE / "api.c", "-xnone", *objects]
    subprocess.run(["g++", *STRICT, *sources, "-pthread", "-o", tmp_path / "both"], check=True)
    x = np.arange(np.prod(SHAPE), dtype=np.float32).reshape(SHAPE) % 7
    expected = b"".join(net.run(x)["y"].tobytes() for net in nets.values())
    assert subprocess.check_output([tmp_path / "both", *weights], timeout=60) == expected


def test_several_tensors_with_awkward_names_and_types(tmp_path):
    require_tools("gcc")
    text = """net (float[2, 3] a, uint8[3] b) => (float[2, 3] c, bool[2, 3] d, float e, float[2, 3] a)
        { f = Cast<to = 1>(b) c = Add(a, f) d = Less(a, f) e = ReduceSum<keepdims = 0>(a) }"""
    onnx_net(tmp_path, text)
    model, names = onnx.load(tmp_path / "net.onnx"), {"a": "0", "b": '*/ "\\??/\n$p', "c": "é.y", "d": "ü.y"}
    for node in model.graph.node:
        node.input[:], node.output[:] = (
            [names.get(x, x) for x in side] for side in (node.input, node.output)
        )
    for value in (*model.graph.input, *model.graph.output):
        value.name = names.get(value.name, value.name)
    onnx.save(model, tmp_path / "net.onnx")
    net, inputs = pvp.nn.load(tmp_path / "net.onnx"), {"0": noise(2, 3), names["b"]: np.uint8([0, 1, 200])}
    export = export_net(net, tmp_path)
    link(export, *STRICT, "-std=c99")
    np.testing.assert_equal(run_demo(export, inputs), net.run(inputs))
    build_plugin([tmp_path / "node.c"], tmp_path / "libmodel.so", [*STRICT, str(tmp_path / "model.o")])


@pytest.mark.parametrize(
    ("target", "linker"),
    [
        ("aarch64-linux-android24", "ld.lld"),
        ("aarch64-unknown-linux-musl", "ld.lld"),
        ("arm64-apple-darwin", "ld64.lld"),
        ("aarch64-apple-ios15", "ld64.lld"),
    ],
)
@pytest.mark.filterwarnings("ignore:this CPU has no bf16")
def test_other_systems_get_an_object_that_needs_only_libc(target, linker, tmp_path):
    require_tools("ld.lld")
    export_net(small_net(tmp_path, precision="bf16"), tmp_path, target=target, cpu="apple-m2")
    flavour, system = ["-flavor", "gnu", "-shared", "-z", "defs"], "ios" if "ios" in target else "macos"
    if linker == "ld64.lld":
        flavour = ["-flavor", "darwin", "-dylib", "-arch", "arm64", "-platform_version", system, "15", "15"]
    command = ["lld", *flavour, "--error-limit=0", tmp_path / "model.o", "-o", tmp_path / "library"]
    errors = [line for line in failure(command).splitlines() if "error" in line]
    needed = {re.sub(r".*undefined symbol: _?", "", line) for line in errors}
    assert {name for name in needed if not name.startswith("pthread_")} == {
        *("open", "lseek", "close", "mmap", "munmap", "memcmp", "strcmp", "sched_yield"),
        *(["sysctlbyname"] if "apple" in target else ["getauxval", "madvise"]),
    }


def test_llvm_knows_every_core_in_the_table(capfd):
    for cpu, target in _CORES.items():
        machine = machine_for(target.triple, cpu)
        compile_object(f"define void @f(){machine.attributes} {{ ret void }}", machine.target)
    assert not capfd.readouterr().err


def test_this_machine_is_the_default_only_for_its_own_triple():
    assert machine_for(None, None) == machine_for("x86_64-pc-linux-gnu", None)
    assert machine_for(None, None).target.l2_bytes == host_target().l2_bytes
    assert machine_for("x86_64-linux-android", None).target.name == "sse"
    assert machine_for(ARM, None).target.dots == ()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "armv7-linux-gnueabihf"}, "cannot export for"),
        ({"target": "x86_64-pc-windows-msvc"}, "cannot export for"),
        ({"target": ARM, "cpu": "cortex_a76"}, 'Did you mean "cortex-a76"'),
        ({"target": ARM, "cpu": "znver4"}, 'no CPU "znver4"'),
        ({"target": ARM, "cpu": "native"}, 'no CPU "native"'),
        ({"prefix": "my-net"}, "must be a letter"),
        ({"prefix": "pthread"}, "belongs to a library"),
        ({"max_threads": 0}, "1 to 64 threads"),
        ({"shapes": (1, 3, 8, 8)}, 'layer "y"'),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(options, message, tmp_path):
    with pytest.raises(PvpError, match=message):
        export_net(small_net(tmp_path), tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_free_size_must_be_given(tmp_path):
    net = onnx_net(tmp_path, "net (float[N, W] x) => (float[N, W] y) { y = Relu(x) }")
    with pytest.raises(PvpError, match="give --shape"):
        export_net(net, tmp_path)


def test_an_edited_file_is_kept_unless_it_may_be_overwritten(tmp_path):
    net = small_net(tmp_path)
    export_net(net, tmp_path)
    before = [path.read_bytes() for path in export_net(net, tmp_path, prefix="again").files]
    (tmp_path / "main.c").write_bytes(b"// Mine\n" + before[3])
    with pytest.raises(PvpError, match=r"main\.c is not as pvp wrote it"):
        export_net(net, tmp_path)
    assert (tmp_path / "model.o").read_bytes() == before[0]
    assert [x.read_bytes() for x in export_net(net, tmp_path, prefix="again", overwrite=True).files] == before


def test_every_layer_that_needs_python_is_named(tmp_path):
    @pvp.nn.layer("Sort")
    class Sort(pvp.nn.Layer):
        def forward(self, x):
            return np.sort(x)

    more = caffe_layer("Sort", bottoms="y", tops="a") + caffe_layer("Sort", bottoms="a", tops="b")
    with pytest.raises(
        PvpError, match=r'(?s)"a" \(Sort\): it exists only in NumPy.*"b" \(Sort\).*--outputs y$'
    ):
        export_net(small_net(tmp_path, more=more, layers=[Sort]), tmp_path)


def test_a_size_that_depends_on_the_data_is_refused(tmp_path):
    text = "net (float[4] x) => (float[1, N] y) { r = Relu(x) i = NonZero(r) y = Cast<to = 1>(i) }"
    with pytest.raises(PvpError, match=r"(?s)NonZero\): the size of its result depends.*--outputs r$"):
        export_net(onnx_net(tmp_path, text), tmp_path)


def test_the_page(tmp_path):
    require_arm()
    shutil.copytree(ROOT / "examples/filter", tmp_path, dirs_exist_ok=True)
    run_page("docs/export.md", tmp_path)
