"""Links an exported model and runs it: directly, or under qemu-user if it is for another architecture."""

import math
import platform
import subprocess
from pathlib import Path

import numpy as np


def tool(triple, name="gcc"):
    return name if is_native(triple) else f"{triple.split('-')[0]}-linux-gnu-{name}"


def is_native(triple):
    return triple.startswith(platform.machine())


def emulator(triple):
    return [] if is_native(triple) else [f"qemu-{triple.split('-')[0]}"]


def link(export, *more, main="main.c", compiler="gcc") -> Path:
    folder = export.files[0].parent
    sources = ["-I", folder, folder / main, folder / "model.o", *more]
    command = [tool(export.triple, compiler), "-static", *sources, "-lm", "-pthread", "-o", folder / "demo"]
    subprocess.run(command, check=True)
    return folder / "demo"


def demo_command(export, inputs, threads=1):
    folder = export.files[0].parent
    (folder / "input").write_bytes(b"".join(inputs[name].tobytes() for name in export.inputs))
    return [*(folder / name for name in ("demo", "model.weights", "input", "output")), str(threads)]


def run_demo(export, inputs, threads=1):
    """The outputs by name, from the program that `link` made."""
    subprocess.run(emulator(export.triple) + demo_command(export, inputs, threads), check=True)
    with (export.files[0].parent / "output").open("rb") as file:
        return {
            name: np.fromfile(file, dtype, math.prod(shape)).reshape(shape)
            for name, (shape, dtype) in export.outputs.items()
        }
