"""Times the MTCNN and classify_boxes examples beside plain OpenCV + ONNX Runtime loops for the same work.

Each side reads JPEGs, runs the same networks, draws and writes JPEGs. A figure is the median of several
rounds, taken in turns after one to warm up. Every round loads its models afresh, on both sides, and the
two must find the same number of things. ONNX Runtime gets one thread or all, whichever is faster.
"""

import argparse
import math
import shutil
import tempfile
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np
from stopwatch import in_turns, print_gaps, real_data

import pvp
from pvp.nn.formats.onnx.writer import to_onnx

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
PHOTOS = ["astronaut.png", "cat.jpg", "chelsea.png", "coffee.png", "fish-bike.jpg", "rocket.jpg"]


def staged(example, data, folder):
    """A copy of an example's folder, with the models of the data folder in its models/."""
    home = Path(shutil.copytree(EXAMPLES / example, folder / example))
    (home / "models").mkdir(exist_ok=True)
    for path in [*data.glob("models/caffe/*/*"), *data.glob("models/onnx/*/*")]:
        if not (home / "models" / path.name).exists():
            (home / "models" / path.name).symlink_to(path)
    return home


@cache
def converted(prototxt):
    (weights,) = prototxt.parent.glob(f"{prototxt.stem}*.caffemodel")
    return to_onnx(pvp.nn.load(prototxt, weights)).SerializeToString()


def session(path, threads):
    """ONNX Runtime's session for a model, as a function from an input and the names of outputs."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Several sessions take turns.
    net = onnxruntime.InferenceSession(converted(path) if path.suffix == ".prototxt" else path, options)
    return lambda blob, *outputs: net.run(list(outputs), {net.get_inputs()[0].name: blob})


def suppressed(boxes, scores, overlap):
    rects = np.c_[boxes[:, :2], boxes[:, 2:4] - boxes[:, :2]]
    return np.array(cv2.dnn.NMSBoxes(rects, scores, 0, overlap), int)


def plain_mtcnn(models, threads):
    """A function from an image to rows of box and score, and their landmarks."""
    pnet, rnet, onet = (session(models / f"det{stage}.prototxt", threads) for stage in (1, 2, 3))

    def blob(images):
        return cv2.dnn.blobFromImages(images, 1 / 128, mean=(127.5,) * 3, swapRB=True).swapaxes(2, 3).copy()

    def moved(boxes, shifts):
        return boxes + shifts * np.tile(boxes[:, 2:] - boxes[:, :2], 2)

    def squares(boxes):
        centres, half = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]).max(1)[:, None] / 2
        return np.c_[centres - half, centres + half].round()

    def patches(image, boxes, side):
        reach = int(max(0, -boxes.min(), *(boxes[:, 2:].max(0) - image.shape[1::-1])))
        padded = cv2.copyMakeBorder(image, *[reach] * 4, cv2.BORDER_CONSTANT)
        corners = (boxes.astype(int) + reach).tolist()
        return blob([cv2.resize(padded[y1:y2, x1:x2], (side, side)) for x1, y1, x2, y2 in corners])

    def find(image):
        nothing = np.empty((0, 5)), np.empty((0, 5, 2))
        height, width = image.shape[:2]
        level, scale, found = image, 12 / 20, [np.empty((0, 9))]
        while min(height, width) * scale >= 12:
            level = cv2.resize(level, (math.ceil(width * scale), math.ceil(height * scale)))
            odds, shifts = pnet(blob([level]), "prob1", "conv4-2")
            x, y = (odds[0, 1] > 0.6).nonzero()
            rows = np.c_[np.c_[x, y, x + 6, y + 6] * 2 / scale, odds[0, 1, x, y], shifts[0, :, x, y]]
            found.append(rows[suppressed(rows, rows[:, 4], 0.5)])
            scale *= 0.709
        rows = np.concatenate(found)
        if not len(rows):
            return nothing
        rows = rows[suppressed(rows, rows[:, 4], 0.7)]
        boxes = squares(moved(rows[:, :4], rows[:, 5:]))
        odds, shifts = rnet(patches(image, boxes, 24), "prob1", "conv5-2")
        rows = np.c_[boxes, odds[:, 1], shifts][odds[:, 1] > 0.7]
        if not len(rows):
            return nothing
        rows = rows[suppressed(rows, rows[:, 4], 0.7)]
        boxes = squares(moved(rows[:, :4], rows[:, 5:]))
        odds, shifts, marks = onet(patches(image, boxes, 48), "prob1", "conv6-2", "conv6-3")
        marks = (
            boxes[:, None, :2]
            + marks.reshape(-1, 2, 5).swapaxes(1, 2) * (boxes[:, 2:] - boxes[:, :2])[:, None]
        )
        boxes, kept = moved(boxes, shifts), []
        areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
        for at in np.argsort(-odds[:, 1]):
            sides = np.minimum(boxes[at, 2:], boxes[kept, 2:]) - np.maximum(boxes[at, :2], boxes[kept, :2])
            if (
                odds[at, 1] > 0.9
                and (sides.clip(0).prod(1) <= 0.7 * np.minimum(areas[at], areas[kept])).all()
            ):
                kept.append(at)
        return np.c_[boxes, odds[:, 1]][kept], marks[kept]

    return find


def plain_yolox(models, threads):
    """A function from an image to rows of box, score and class."""
    net = session(models / "yolox_nano.onnx", threads)
    cells = np.array([(x, y, step) for step in (8, 16, 32) for y, x in np.ndindex(416 // step, 416 // step)])

    def find(image):
        scale = 416 / max(image.shape[:2])
        width, height = size = [round(side * scale) for side in image.shape[1::-1]]
        canvas = np.full((416, 416, 3), 114, np.uint8)
        canvas[:height, :width] = cv2.resize(image, size)
        ((table,),) = net(cv2.dnn.blobFromImage(canvas), "output")
        rows, grid = table[table[:, 4] > 0.3], cells[table[:, 4] > 0.3]
        scores, labels = rows[:, 4] * rows[:, 5:].max(1), rows[:, 5:].argmax(1)
        sizes = np.exp(rows[:, 2:4]) * grid[:, 2:]
        corners = (rows[:, :2] + grid[:, :2]) * grid[:, 2:] - sizes / 2
        kept = np.array(cv2.dnn.NMSBoxesBatched(np.c_[corners, sizes], scores, labels, 0.3, 0.45), int)
        boxes = (np.c_[corners, corners + sizes] / (size * 2)).clip(0, 1) * (image.shape[1::-1] * 2)
        return np.c_[boxes, scores, labels][kept]

    return find


def plain_classifier(models, threads):
    """A function from an image and boxes to the scores of each box."""
    net = session(models / "cifar10_full.prototxt", threads)

    def classify(image, boxes):
        corners = np.c_[np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:4])].astype(int).tolist()
        crops = [image[y1:y2, x1:x2] for x1, y1, x2, y2 in corners]
        if not crops:
            return np.empty((0, 10))
        return net(cv2.dnn.blobFromImages(crops, 1, (32, 32), (125.3, 123.0, 113.9), swapRB=True), "prob")[0]

    return classify


def mtcnn_loop(models, threads):
    find = plain_mtcnn(models, threads)

    def work(image):
        rows, marks = find(image)
        for point in marks.reshape(-1, 2).astype(int).tolist():
            cv2.circle(image, point, 2, (0, 255, 0), cv2.FILLED, cv2.LINE_AA)
        return rows, [f"{row[4]:.2f}" for row in rows]

    return work


def classify_loop(models, threads):
    find, classify = plain_yolox(models, threads), plain_classifier(models, threads)

    def work(image):
        rows = find(image)
        odds = classify(image, rows)
        return rows, [f"{row[5]:.0f} {each.argmax()} {each.max():.2f}" for row, each in zip(rows, odds)]

    return work


def run_loop(loop, home, threads, out):
    work, counts = loop(home / "models", threads), []
    for path in sorted((home / "photos").iterdir()):
        image = cv2.imread(path)
        rows, texts = work(image)
        for (x1, y1, x2, y2), text in zip(rows[:, :4].astype(int).tolist(), texts):
            cv2.rectangle(image, (x1, y1), (x2, y2), (0, 255, 0), 2)
            cv2.putText(image, text, (x1, y1), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (0, 255, 0), 1, cv2.LINE_AA)
        cv2.imwrite(out / path.name, image)
        counts.append(len(rows))
    return counts


def run_pipeline(pipeline, key, threads, out):
    with pipeline.run(out=out, workers=threads) as run:
        return [len(result[key]) for result in run]


JOBS = {
    "mtcnn": ("faces.json5", "faces", mtcnn_loop),
    "classify_boxes": ("classify_boxes.json5", "things", classify_loop),
}


def row(example, data, folder, given):
    config, key, loop = JOBS[example]
    home, counts = staged(example, data, folder), []
    (home / "photos").mkdir()
    for at in range(given.images):
        cv2.imwrite(home / f"photos/{at:05}.jpg", cv2.imread(data / "media" / PHOTOS[at % len(PHOTOS)]))
    sides = [partial(run_pipeline, pvp.load(home / config), key, given.threads)]
    sides += [partial(run_loop, loop, home, threads) for threads in {1, given.threads}]

    def run(side):
        counts.append(side(Path(tempfile.mkdtemp(dir=home))))
        assert counts[-1] == counts[0], (counts[-1], counts[0])

    ours, *theirs = in_turns([partial(run, side) for side in sides], given.rounds)
    return example, min(theirs) / given.images, ours / given.images


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--images", type=int, default=600)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    given = parser.parse_args()
    if data := real_data("the cascades"):
        with tempfile.TemporaryDirectory() as folder:
            print_gaps("an image", "ms", [row(job, data, Path(folder), given) for job in given.jobs])


if __name__ == "__main__":
    main()
