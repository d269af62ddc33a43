"""Times the nodes that run a trained network, beside OpenCV + ONNX Runtime by hand, on one thread.

A figure is the time for one image that is already decoded, once the model is loaded and warm.
"""

import argparse
import statistics
import time
from functools import partial
from itertools import pairwise

import cv2
import numpy as np
from cascades import plain_yolox, session
from stopwatch import chain, medians, photo, print_gaps, real_data

import pvp

SIZES = {"small": (333, 251), "large": (3001, 1999)}


def detect(models):
    """A job is the node, and a function that does its work by hand."""
    params = {"model": models / "yolox_nano/yolox_nano.onnx", "decoder": "yolox"}
    return {"func": "detect", "params": params}, plain_yolox(models / "yolox_nano", 1)


def infer(models):
    model = models / "espcn_super_resolution/super_resolution.onnx"
    net = session(model, 1)

    def by_hand(image):
        return net(
            cv2.dnn.blobFromImage(cv2.cvtColor(cv2.resize(image, (224, 224)), cv2.COLOR_BGR2GRAY), 1 / 255)
        )

    return {"func": "infer", "params": {"model": model, "size": 224, "std": 255}}, by_hand


def segment(models):
    """By hand the classes are enlarged, which is less work than pvp's smooth borders."""
    model = models / "deeplabv3_mnv2/deeplab_v3_1_default_1.onnx"
    net = session(model, 1)

    def by_hand(image):
        ((scores,),) = net(cv2.resize(image, (257, 257))[None, ..., ::-1].astype(np.float32) / 127.5 - 1)
        return cv2.resize(
            scores.argmax(2).astype(np.uint8), image.shape[1::-1], interpolation=cv2.INTER_NEAREST
        )

    return {
        "func": "segment",
        "params": {"model": model, "mean": 127.5, "std": 127.5, "layout": "nhwc"},
    }, by_hand


def follow(models):
    """By hand it is OpenCV's own tracker. Both start on a box in the middle, and then stay near it."""
    model = models / "vittrack/vitTracker.onnx"
    settings = cv2.TrackerVit_Params()
    settings.net, settings.tracking_score_threshold = str(model), 0
    tracker, started = cv2.TrackerVit_create(settings), []

    def by_hand(image):
        if not started:
            ((left, top, right, bottom),) = middle(image).xyxy.astype(int).tolist()
            started.append(tracker.init(image, (left, top, right - left, bottom - top)))
        return tracker.update(image)

    return {"func": "follow", "params": {"model": model, "threshold": 0}}, by_hand


@pvp.node
def middle(image: pvp.Image) -> pvp.Detections:
    return pvp.Detections([np.tile(image.shape[1::-1], 2) * (0.4, 0.4, 0.6, 0.6)])


def pace(results):
    """The median time between results, after the first two."""
    stamps = [time.perf_counter() for _ in results]
    return statistics.median(after - before for before, after in pairwise(stamps[1:]))


def row(job, models, size, given):
    node, by_hand = job(models)
    images = [photo(*SIZES[size], 1 + 4 * seed) for seed in range(given.images)]  # Each shows a person.
    config = chain({"type": "image"}, node, max_in_flight=1)
    if job is follow:
        images = images[:1] * len(images)
        config["nodes"].append({"name": "start", "func": middle})
        config["edges"].append("src -> start -> n0")
    pipeline = pvp.load(config)
    for image in images:
        image.flags.writeable = False

    def ours():
        with pipeline.run({"src": images}, workers=1) as run:
            return pace(dict(result) for result in run)

    name = "{}, {}×{}".format(job.__name__, *SIZES[size])
    return name, *medians([lambda: pace(map(by_hand, images)), ours], given.rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--images", type=int, default=12)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    cv2.setNumThreads(1)
    if data := real_data("the model nodes"):
        timed = partial(row, models=data / "models/onnx", given=given)
        print_gaps(
            "an image",
            "ms",
            [timed(job, size=size) for job in (infer, detect, segment, follow) for size in given.sizes],
        )


if __name__ == "__main__":
    main()
