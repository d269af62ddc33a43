"""Times pvp beside OpenCV 4's dnn on Caffe models, on one thread.

python benchmarks/caffe_race.py PYTHON_WITH_OPENCV_4 FOLDER...

Each folder holds a .prototxt, a .caffemodel and a case.npz with the inputs. OpenCV 5 cannot read them.
"""

import json
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
from stopwatch import print_gaps, timed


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
        times.append(timed(run))
    return times


def race(rival_python, folders):
    rows = []
    for folder in folders:
        times = {"pvp": [], "opencv": []}
        for engine, python in [("pvp", sys.executable), ("opencv", rival_python)] * 2:
            times[engine] += json.loads(subprocess.check_output([python, __file__, "--turn", engine, folder]))
        ours, theirs = map(statistics.median, times.values())
        rows.append((Path(folder).name, theirs, ours))
    print_gaps("a run", "ms", rows, rival="OpenCV 4")


if __name__ == "__main__":
    if sys.argv[1] == "--turn":
        print(json.dumps(take_turn(sys.argv[2], Path(sys.argv[3]))))
    else:
        race(sys.argv[1], sys.argv[2:])
