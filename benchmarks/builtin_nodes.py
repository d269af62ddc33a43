"""Times each built-in node, decoding and encoding, beside the lines that a user would write in their place.

A node is called as a function, on one thread, with a small and a large input. node_calls.py has what a
pipeline adds to each call, and model_nodes.py the nodes that run a network.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import av
import cv2
import numpy as np
from stopwatch import in_turns, photo, print_gaps, print_table

import pvp
from pvp.imagefiles import encode_image, read_image
from pvp.nodes import boxes, counting, drawing, flow, images, tiles, tracking
from pvp.pipeline.budget import keep_freed_frames

# An image's size, and the boxes in it.
INPUTS = {"small": ((333, 251), 6), "large": ((3001, 1999), 300)}


def scattered(count, size, seed=0):
    random = np.random.default_rng(seed)
    corners, sides = random.uniform(0, 0.85, (count, 2)), random.uniform(0.03, 0.15, (count, 2))
    xyxy = np.c_[corners, corners + sides] * (size * 2)
    return pvp.Detections(xyxy, score=random.uniform(0.1, 1, count), label=random.integers(5, size=count))


def image_jobs(image):
    """For each name, the job by hand and the node's."""
    size, gray = image.shape[1::-1], cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    mask, matrix = images.threshold(image), cv2.getRotationMatrix2D((90, 70), 11, 1.1)
    tensor = image.transpose(2, 0, 1).astype("f", order="C")

    def contours():
        outlines, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        return sorted((cv2.contourArea(each), cv2.boundingRect(each)) for each in outlines)

    def tile_and_stitch():
        whole = np.empty_like(image)
        for top, left in itertools.product(range(0, size[1], 1024), range(0, size[0], 1024)):
            whole[top : top + 1024, left : left + 1024] = image[top : top + 1024, left : left + 1024]

    def to_image():
        return (
            ((tensor - tensor.min()) * (255 / np.ptp(tensor))).round().astype("B").transpose(1, 2, 0).copy()
        )

    return {
        "blur": (lambda: cv2.blur(image, (7, 7)), lambda: images.blur(image, ksize=(7, 7))),
        "canny": (lambda: cv2.Canny(gray, 100, 200), lambda: images.canny(gray)),
        "resize": (lambda: cv2.resize(image, None, fx=0.7, fy=0.7), lambda: images.resize(image, scale=0.7)),
        "convert_color": (
            lambda: cv2.cvtColor(image, cv2.COLOR_BGR2HSV),
            lambda: images.convert_color(image, to="hsv"),
        ),
        "threshold": (lambda: cv2.threshold(gray, 0, 255, cv2.THRESH_OTSU), lambda: images.threshold(gray)),
        "morphology": (
            lambda: cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)),
            lambda: images.morphology(mask, operation="open"),
        ),
        "contours": (contours, lambda: images.contours(mask)),
        "warp": (lambda: cv2.warpAffine(image, matrix, size), lambda: images.warp(image, matrix)),
        "to_image": (to_image, lambda: images.to_image(tensor)),
        "tile, stitch": (tile_and_stitch, lambda: tiles.stitch(*tiles.tile(image))),
    }


def box_jobs(image, count):
    size = image.shape[1::-1]
    found, crowd = scattered(count, size), scattered(27 * count, size)
    xyxy, score, label = found.columns.values()
    corners, values = xyxy.astype(int).tolist(), list(range(count))
    classes = cv2.resize(np.arange(12, dtype=np.uint8).reshape(3, 4), size, interpolation=cv2.INTER_NEAREST)

    def nms():
        kept = cv2.dnn.NMSBoxes(np.c_[crowd.xyxy[:, :2], crowd.sizes], crowd.score, 0, 0.45)
        return [cells[kept] for cells in crowd.columns.values()]

    def redact():
        canvas = image.copy()
        for x1, y1, x2, y2 in corners:
            patch = canvas[y1:y2, x1:x2]
            patch[:] = cv2.resize(cv2.resize(patch, (4, 4), interpolation=cv2.INTER_AREA), patch.shape[1::-1])

    def draw():
        canvas = image.copy()
        for (x1, y1, x2, y2), name, odds in zip(corners, label, score):
            cv2.rectangle(canvas, (x1, y1), (x2, y2), (0, 255, 0), 2)
            cv2.rectangle(canvas, (x1, y1 - 18), (x1 + 50, y1), (0, 255, 0), cv2.FILLED)
            cv2.putText(canvas, f"{name} {odds:.2f}", (x1, y1), 0, 0.55, (0, 0, 0), 1, cv2.LINE_AA)

    def tint():
        return cv2.addWeighted(image, 0.5, cv2.applyColorMap(classes, cv2.COLORMAP_JET), 0.5, 0)

    return {
        "filter": (
            lambda: [cells[(score > 0.5) & np.isin(label, [1, 2])] for cells in (xyxy, score, label)],
            lambda: boxes.keep(found, labels=[1, 2], min_score=0.5),
        ),
        f"nms of {len(crowd):,}": (nms, lambda: boxes.nms(crowd, per_label=False)),
        "crop": (
            lambda: [cv2.resize(image[y1:y2, x1:x2], (48, 48)) for x1, y1, x2, y2 in corners],
            lambda: boxes.crop(image, found, size=(48, 48)),
        ),
        "attach": (
            lambda: {**found.columns, "n": np.array(values)},
            lambda: boxes.attach(found, values, column="n"),
        ),
        "concat": (
            lambda: [np.concatenate([cells, cells]) for cells in (xyxy, score, label)],
            lambda: boxes.concat(found, found),
        ),
        "redact": (redact, lambda: drawing.redact(image, found, margin=0)),
        "draw boxes": (draw, lambda: drawing.draw(image, found, thickness=2)),
        "draw a mask": (tint, lambda: drawing.draw(image, mask=classes)),
    }


def file_jobs(image, folder):
    jobs = {}
    for suffix in (".jpg", ".png", ".tif"):
        cv2.imwrite(path := folder / f"{len(image)}{suffix}", image)
        jobs[f"decode {suffix}"] = (lambda at=path: cv2.imread(at), lambda at=path: read_image(at))
        jobs[f"encode {suffix}"] = (
            lambda kind=suffix: cv2.imencode(kind, image),
            lambda kind=suffix: encode_image(image, kind),
        )
    return jobs


def unrivalled_jobs(size, count):
    """Nodes that no few lines replace, and those that only pass values on."""
    found, track, line = scattered(count, size), tracking.Track(), counting.CountLine(line=(0, 99, 999, 99))
    items, tracked = (pvp.Item("src", at) for at in itertools.count()), found.replace(track_id=range(count))
    grid = tiles.tile(np.empty(size[::-1], np.uint8)).grid
    return {
        "track": lambda: track.process(found, next(items)),
        "hold_boxes, 7 frames": lambda: tracking.hold_boxes([found] * 7),
        "count_line": lambda: line.process(tracked, next(items)),
        "stitch_boxes": lambda: tiles.stitch_boxes([found] * len(grid["tiles"]), grid),
        "gate, first_of": lambda: flow.first_of(flow.gate(found, True)),
    }


def decoders(folder, rounds):
    cv2.imwrite(path := folder / "720p.jpg", photo(1280, 720), [cv2.IMWRITE_JPEG_QUALITY, 90])
    codec = av.CodecContext.create("mjpeg", "r")
    jobs = {
        "OpenCV": lambda: cv2.imread(path),
        "PyAV": lambda: codec.decode(av.Packet(path.read_bytes()))[0].to_ndarray(format="bgr24", threads=1),
        "pvp (simplejpeg)": lambda: read_image(path),
    }
    seconds = in_turns(jobs.values(), rounds, at_least=0.05)
    print_table(["a 720p JPEG", "ms"], zip(jobs, (1e3 * each for each in seconds)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=INPUTS)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    cv2.setNumThreads(1)
    keep_freed_frames()  # As in a run. It serves both sides.
    with tempfile.TemporaryDirectory() as folder:
        for size, count in map(INPUTS.get, given.inputs):
            image, title = photo(*size), f"{size[0]}×{size[1]}, {count} boxes"
            jobs = image_jobs(image) | box_jobs(image, count) | file_jobs(image, Path(folder))
            rows = [(name, *in_turns(pair, given.rounds, at_least=0.01)) for name, pair in jobs.items()]
            print_gaps(title, "µs", rows)
            alone = unrivalled_jobs(size, count)
            seconds = in_turns(alone.values(), given.rounds, at_least=0.01)
            print_table([title, "µs"], zip(alone, (1e6 * each for each in seconds)))
        decoders(Path(folder), given.rounds)


if __name__ == "__main__":
    main()
