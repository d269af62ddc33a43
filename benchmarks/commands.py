"""Times commands from start to exit: start-up, checking, large graphs, and loading and converting models.

A figure is the median of rounds taken in turns, after one that fills the caches.
"""

import argparse
import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import json5
from networks import model_path
from ruamel.yaml import YAML
from stopwatch import HERE, PVP, chain, in_turns, output_of, print_table, real_data

LIBRARY = """
import pvp

@pvp.node
def add(a: int, *, b: int = 2) -> int:
    return a + b
"""
SESSION = "import sys, onnxruntime; onnxruntime.InferenceSession(sys.argv[1])"


def pipeline_commands(home):
    (home / "mine.py").write_text(LIBRARY)
    source, add = {"type": "int", "source": 10}, {"func": {"library": "mine.py", "name": "add"}}
    large = chain(source, *({**add, "params": {"b": at}} for at in range(1000)))
    (home / "add.json5").write_text(json5.dumps(chain(source, add)))
    (home / "large.json").write_text(json.dumps(large, indent=2))
    (home / "large.json5").write_text(json5.dumps(large, indent=2))
    YAML().dump(json.loads(json.dumps(large)), home / "large.yaml")
    return {
        "Python alone": [sys.executable, "-c", ""],
        "Python, importing NumPy and OpenCV": [sys.executable, "-c", "import cv2"],
        "pvp --help": [PVP, "--help"],
        "pvp nodes": [PVP, "nodes"],
        "pvp check, adding two numbers": [PVP, "check", "add.json5"],
        "pvp run, adding two numbers": [PVP, "run", "add.json5"],
        **{
            f"pvp check, 1,000 nodes, {kind}": [PVP, "check", f"large.{kind}"]
            for kind in ("json", "json5", "yaml")
        },
        "pvp run, 1,000 nodes": [PVP, "run", "large.json5"],
    }


def model_commands(home):
    model = model_path("grouped_resnet")
    commands = {
        "ONNX Runtime, loading a ResNet": [sys.executable, "-c", SESSION, model],
        "pvp model show, that ResNet": [PVP, "model", "show", model],
        "pvp model convert, that ResNet from ncnn": [
            PVP,
            "model",
            "convert",
            *map(model.with_suffix, (".param", ".bin")),
            "-o",
            "a.onnx",
        ],
        "pvp build": [PVP, "build", HERE / "trivial_nodes.cpp", "-o", "libtrivial.so"],
    }
    if data := real_data("Caffe conversion"):
        files = [data / f"models/caffe/mtcnn_det3/det3.{kind}" for kind in ("prototxt", "caffemodel")]
        for kind in ("onnx", "feathermodel"):
            commands[f"pvp model convert, Caffe to {kind}"] = [
                PVP,
                "model",
                "convert",
                *files,
                "-o",
                f"b.{kind}",
            ]
    return commands


GROUPS = {"pipelines": pipeline_commands, "models": model_commands}


def run(command, home):
    if "-o" in command:
        Path(home, command[-1]).unlink(missing_ok=True)
    output_of(*command, cwd=home)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        commands = {name: line for group in given.groups for name, line in GROUPS[group](Path(home)).items()}
        seconds = in_turns([partial(run, command, home) for command in commands.values()], given.rounds)
    print_table(["whole process", "s"], zip(commands, seconds))


if __name__ == "__main__":
    main()
