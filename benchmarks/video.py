"""Times decoding, encoding and the blur_faces example beside plain loops, and two branches beside one.

To blur faces, both sides decode, run YuNet at full size, hold boxes for three frames each way, blur, and
encode with the same settings and threads. ONNX Runtime gets one thread or all, whichever is faster. A figure
is the median of several rounds, taken in turns.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import av
import cv2
import numpy as np
import skimage.data
from cascades import session, staged, suppressed
from stopwatch import chain, in_turns, print_gaps, print_table, real_data

import pvp

STRIDES = (8, 16, 32)


def make_clip(path, photo, count):
    scene = cv2.resize(photo, (1600, 1600))
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", 25, {"preset": "veryfast"}, width=1280, height=720)
        for at in range(count):
            image = scene[:720, at % 300 : at % 300 + 1280].copy()
            file.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        file.mux(stream.encode(None))


def find_faces(net, image):
    padded = cv2.copyMakeBorder(image, 0, -image.shape[0] % 32, 0, -image.shape[1] % 32, cv2.BORDER_CONSTANT)
    names = [f"{kind}_{stride}" for stride in STRIDES for kind in ("cls", "obj", "bbox")]
    outputs, rows = net(cv2.dnn.blobFromImage(padded), *names), []
    for at, stride in enumerate(STRIDES):
        (face,), (thing,), (boxes,) = outputs[3 * at : 3 * at + 3]
        scores = np.sqrt(face * thing)[:, 0]
        cells = np.flatnonzero(scores > 0.6)
        centres = (np.c_[divmod(cells, padded.shape[1] // stride)[::-1]] + boxes[cells, :2]) * stride
        half = np.exp(boxes[cells, 2:]) * stride / 2
        rows.append(np.c_[centres - half, centres + half, scores[cells]])
    rows = np.concatenate(rows)
    return rows[suppressed(rows, rows[:, 4], 0.3), :4]


def decoded(path):
    with av.open(path) as source:
        source.streams.video[0].codec_context.thread_type = "AUTO"
        for frame in source.decode(video=0):
            yield frame.to_ndarray(format="bgr24")


def encode(path, images):
    with av.open(path, "w") as output:
        options = {"preset": "veryfast", "crf": "20", "bf": "0"}
        stream = output.add_stream("libx264", 25, options, width=1280, height=720, thread_type="FRAME")
        for image in images:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        output.mux(stream.encode(None))


def blurred(home, threads):
    net, waiting, found = session(home / "models/yunet_n_dynamic.onnx", threads), [], []

    def oldest():
        at, image = len(found) - len(waiting), waiting.pop(0)
        for x1, y1, x2, y2 in np.concatenate(found[max(0, at - 3) : at + 4]).clip(0).astype(int):
            patch = image[y1:y2, x1:x2]
            patch[:] = cv2.resize(cv2.resize(patch, (4, 4)), patch.shape[1::-1])
        return image

    for image in decoded(home / "clip.mp4"):
        waiting.append(image)
        found.append(find_faces(net, image))
        if len(waiting) > 3:
            yield oldest()
    while waiting:
        yield oldest()


@pvp.node
def corner(image: pvp.Image) -> int:
    return image[0, 0, 0]


def jobs_in(home, threads):
    """For each name, pvp's config and the loops that it is timed beside."""
    clip, out = home / "clip.mp4", home / "plain.mp4"
    source = {"type": "video", "source": str(clip)}
    return {
        "decode": (chain(source, {"func": corner}), [lambda: list(map(corner, decoded(clip)))]),
        "encode": (chain(source, {"func": "write_video"}), [lambda: encode(out, decoded(clip))]),
        "blur_faces": (
            home / "blur_faces.json5",
            [lambda count=count: encode(out, blurred(home, count)) for count in {1, threads}],
        ),
    }


def branches(count):
    nodes = [{"name": "src", "data": {"type": "image"}}]
    nodes += [{"name": f"b{at}", "func": median} for at in range(count)]
    return pvp.load({"nodes": nodes, "edges": [f"src -> b{at}" for at in range(count)]})


@pvp.node
def median(image: pvp.Image) -> float:
    return float(np.sort(image, axis=None, kind="stable")[image.size // 2])  # On one thread.


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    names = ["decode", "encode", "blur_faces"]
    parser.add_argument("--jobs", nargs="+", choices=names, default=names)
    parser.add_argument("--frames", type=int, default=300)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    given, data, rows = parser.parse_args(), real_data("blur_faces"), []
    with tempfile.TemporaryDirectory() as folder:
        home = staged("blur_faces", data, Path(folder)) if data else Path(folder)
        make_clip(home / "clip.mp4", skimage.data.astronaut()[..., ::-1], given.frames)
        for name in (name for name in given.jobs if data or name != "blur_faces"):
            config, loops = jobs_in(home, given.threads)[name]
            start = partial(pvp.load(config).run, out=home / name, workers=given.threads, overwrite=True)
            start().wait()
            ours, *plain = in_turns([lambda start=start: start().wait(), *loops], given.rounds, warm=False)
            rows.append((name, min(plain) / given.frames, ours / given.frames))
    print_gaps("a 720p frame", "ms", rows)
    inputs = {"src": np.random.default_rng(0).random((1000, 1000), np.float32)}
    jobs = [lambda graph=graph: graph.run(inputs, workers=2).wait() for graph in map(branches, (1, 2))]
    print_table(
        ["branches of one item", "ms"], enumerate((1e3 * each for each in in_turns(jobs, given.rounds)), 1)
    )


if __name__ == "__main__":
    main()
