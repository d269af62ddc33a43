import onnxruntime
import pytest
from compiled import BEST, TARGETS, assert_close, check, cramped
from random_graphs import random_input, random_net

from pvp.nn.backends import Compiler
from pvp.nn.formats.onnx.writer import to_onnx
from pvp.nn.layer import Layer
from pvp.nn.model import InputSpec, LayerCall, Model
from pvp.nn.net import Net
from pvp.nn.plan import schedule


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
@pytest.mark.parametrize("seed", range(40))
def test_matches_the_reference_with_the_same_bits_at_any_threads_and_batch(seed, target, monkeypatch):
    monkeypatch.setattr(schedule, "_SHARING_CYCLES", 50)
    seed, target = 100 * seed + target.lanes, cramped(target) if seed % 3 else target
    batch = random_input(seed)
    together = check(random_net(seed), batch, target=target)
    alone = check(random_net(seed), batch[-1:], target=target, threads=())
    assert_close({name: y[-1:] for name, y in together.items()}, alone, tolerance=0)


@pytest.mark.parametrize("seed", range(40))
def test_matches_onnx_runtime(seed):
    class RandomNet(Layer):
        def lower(self, graph, x):
            return random_net(seed)(graph, x)[0]

    x = random_input(seed)
    call = LayerCall(RandomNet.create("random", "RandomNet", {}, [], 1), ("x",), ("y",))
    net = Net(Model("onnx", {"x": InputSpec(x.shape)}, [call], ("y",)), Compiler(BEST))
    (expected,) = onnxruntime.InferenceSession(to_onnx(net).SerializeToString()).run(None, {"x": x})
    assert_close(net.run(x), {"y": expected})
