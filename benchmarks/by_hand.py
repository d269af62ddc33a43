"""The scripts that a user would write for folders.py's jobs. Each prints a line for each image.

python benchmarks/by_hand.py classify|edges WORKERS FOLDER MODEL|OUT

With one worker it is a plain loop, and the libraries have all the cores. With more, each call has one.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

MEAN, STD = (123.7, 116.3, 103.5), 57.6


def classify(model, workers):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1 if workers > 1 else cv2.getNumberOfCPUs()
    net = onnxruntime.InferenceSession(model, options)

    def work(path):
        blob = cv2.dnn.blobFromImage(cv2.imread(path), 1 / STD, (224, 224), MEAN, swapRB=True)
        scores = net.run(None, {"data": blob})[0].ravel()
        return [{"class": int(at), "score": float(scores[at])} for at in np.argsort(-scores)[:5]]

    return work


def edges(out, workers):
    Path(out).mkdir(exist_ok=True)

    def work(path):
        saved = f"{out}/{path.stem}.png"
        cv2.imwrite(saved, cv2.Canny(cv2.blur(cv2.imread(path), (5, 5)), 40, 120))
        return saved

    return work


def main(job, workers, folder, argument):
    workers, paths = int(workers), sorted(Path(folder).iterdir())
    work = {"classify": classify, "edges": edges}[job](argument, workers)
    if workers > 1:
        cv2.setNumThreads(1)
    with ThreadPoolExecutor(workers) as pool:
        for path, result in zip(paths, (pool.map if workers > 1 else map)(work, paths)):
            print(json.dumps({"item": str(path), "result": result}))


if __name__ == "__main__":
    main(*sys.argv[1:])
