"""Times pvp beside OpenCV 4's dnn on Caffe models, on one thread.

python benchmarks/caffe_race.py PYTHON_WITH_OPENCV_4 FOLDER...

Each folder holds a .prototxt, a .caffemodel and a case.npz with the inputs. OpenCV 5 cannot read them.
"""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np


def load_pvp(definition, weights, inputs, outputs):
    import pvp.nn

    net = pvp.nn.load(definition, weights, threads=1, outputs=outputs)
    return lambda: net.run(inputs)


def load_opencv(definition, weights, inputs, outputs):
    import cv2

    cv2.setNumThreads(1)
    net = cv2.dnn.readNetFromCaffe(str(definition), str(weights))

    def run():
        for name, array in inputs.items():
            net.setInput(array, name)
        return net.forward(net.getUnconnectedOutLayersNames())

    return run


def take_turn(engine, folder):
    case = np.load(folder / "case.npz")
    inputs = {key[3:]: np.ascontiguousarray(case[key], np.float32) for key in case if key.startswith("in:")}
    outputs = [key.partition(":")[2] for key in case if key.startswith("out")]
    files = (next(folder.glob(pattern)) for pattern in ("*.prototxt", "*.caffemodel"))
    run, times = {"pvp": load_pvp, "opencv": load_opencv}[engine](*files, inputs, outputs), []
    run()
    while sum(times) < 0.2:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return times


def race(rival_python, folders):
    print("| network | pvp | OpenCV 4 | pvp's speed ÷ OpenCV's |\n| --- | ---: | ---: | ---: |")
    for folder in folders:
        times = {"pvp": [], "opencv": []}
        for engine, python in [("pvp", sys.executable), ("opencv", rival_python)] * 2:
            times[engine] += json.loads(subprocess.check_output([python, __file__, "--turn", engine, folder]))
        ours, theirs = (1e3 * statistics.median(each) for each in times.values())
        print(f"| {Path(folder).name} | {ours:.3f} | {theirs:.3f} | {theirs / ours:.1f}× |")


if __name__ == "__main__":
    if sys.argv[1] == "--turn":
        print(json.dumps(take_turn(sys.argv[2], Path(sys.argv[3]))))
    else:
        race(sys.argv[1], sys.argv[2:])
