import json
import subprocess
import sys

import networks
import numpy as np
import pytest
import race
from builder import Builder

PUBLISHED_GFLOP = {"resnet18": 3.63, "googlenet": 3.17, "mobilenet_v1": 1.14, "mobilenet_v2": 0.6}


@pytest.mark.parametrize(("name", "gflop"), PUBLISHED_GFLOP.items())
def test_networks_have_their_published_size(name, gflop):
    assert networks.build(name)[0].flop / 1e9 == pytest.approx(gflop, abs=0.01)


def test_ncnn_and_onnx_files_are_the_same_network(tmp_path):
    net = Builder(18, 22)
    x = net.conv(net.input, 6, 3, activation="silu")
    small = net.conv(net.max_pool(x, 3, 2, round_up=True), 6, 3, groups=2, activation="relu6")
    y = net.concat(net.add(x, net.upsample(small), relu=True), net.conv(x, 5, 1, activation="sigmoid"))
    outputs = net.dense(net.max_pool(y, 3, 2, pad=1), 7, activation="relu"), net.global_average(y)
    (tmp_path / "net.onnx").write_bytes(net.to_onnx(*outputs).SerializeToString())
    net.write_ncnn(tmp_path / "net.param", tmp_path / "net.bin")

    options = "--engines ncnn --threads 1 --batch 2 --rounds 1 --seconds 0 --json race.json"
    subprocess.run([sys.executable, race.__file__, "net.onnx", *options.split()], cwd=tmp_path, check=True)

    (entry,) = json.loads((tmp_path / "race.json").read_text())
    assert entry["fault"] is None
    assert entry["error"] < 1e-4


@pytest.mark.parametrize("wrong", [np.float32([1.5]), np.float32([np.nan]), np.float32([[1]])])
def test_a_wrong_engine_is_nobodys_rival(wrong):
    right = np.float32([1])
    entries = []
    for engine, seconds, result in [("pvp", 0.002, right), ("slow", 0.003, right), ("wrong", 0.001, wrong)]:
        entries.append(race.Entry("net", 1, engine))
        race.record(entries[-1], [seconds], [result], [right])
    assert "| net | 2.00 | 3.00 | – | 1.50× |" in race.table(entries)


def test_other_bits_at_another_thread_count_are_a_fault():
    entries = [race.Entry("net", threads, "pvp", digest=bits) for threads, bits in enumerate("aab", 1)]
    race.check_bits(entries)
    assert [entry.fault for entry in entries] == [None, None, "its bits differ from those with threads=1"]
