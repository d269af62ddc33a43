"""Times the blur_faces example beside a plain PyAV + ONNX Runtime loop, and two branches beside one.

Both sides decode, run YuNet at full size, hold boxes for three frames each way, blur, and encode with the
same settings and threads. ONNX Runtime gets one thread or all, whichever is faster. A figure is the best of
several rounds, taken in turns.
"""

import argparse
import tempfile
import time
from pathlib import Path

import av
import cv2
import numpy as np
from cascades import session, staged, suppressed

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


def plain_loop(home, threads):
    net = session(home / "models/yunet_n_dynamic.onnx", threads)
    with av.open(home / "clip.mp4") as source, av.open(home / "plain.mp4", "w") as output:
        source.streams.video[0].thread_type = "AUTO"
        options = {"preset": "veryfast", "crf": "20", "bf": "0"}
        stream = output.add_stream("libx264", 25, options, width=1280, height=720, thread_type="FRAME")
        waiting, found = [], []

        def write(at):
            image = waiting.pop(0)
            for x1, y1, x2, y2 in np.concatenate(found[max(0, at - 3) : at + 4]).clip(0).astype(int):
                patch = image[y1:y2, x1:x2]
                patch[:] = cv2.resize(cv2.resize(patch, (4, 4)), patch.shape[1::-1])
            output.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))

        for frame in source.decode(video=0):
            waiting.append(frame.to_ndarray(format="bgr24"))
            found.append(find_faces(net, waiting[-1]))
            if len(waiting) > 3:
                write(len(found) - len(waiting))
        while waiting:
            write(len(found) - len(waiting))
        output.mux(stream.encode(None))


def branches(count):
    nodes = [{"name": "src", "data": {"type": "image"}}]
    nodes += [{"name": f"b{at}", "func": median} for at in range(count)]
    return pvp.load({"nodes": nodes, "edges": [f"src -> b{at}" for at in range(count)]})


@pvp.node
def median(image: pvp.Image) -> float:
    return float(np.sort(image, axis=None, kind="stable")[image.size // 2])  # On one thread.


def best_times(jobs, rounds):
    def timed(job):
        start = time.perf_counter()
        job()
        return time.perf_counter() - start

    return np.min([[timed(job) for job in jobs] for _ in range(rounds)], axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds models/ and media/")
    parser.add_argument("--frames", type=int, default=300)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    data, threads, frames = arguments.data.resolve(), arguments.threads, arguments.frames
    with tempfile.TemporaryDirectory() as folder:
        home = staged("blur_faces", data, Path(folder))
        make_clip(home / "clip.mp4", cv2.imread(data / "media/astronaut.png"), frames)
        pipeline = pvp.load(home / "blur_faces.json5")
        jobs = [lambda: pipeline.run(out=folder, workers=threads, overwrite=True).wait()]
        jobs += [lambda count=count: plain_loop(home, count) for count in {1, threads}]
        ours, *plain = frames / best_times(jobs, arguments.rounds)
    print(
        f"blur_faces, 720p frames a second: plain {max(plain):.1f}, pvp {ours:.1f}, {ours / max(plain):.2f}×"
    )
    inputs = {"src": np.random.default_rng(0).random((1000, 1000), np.float32)}
    jobs = [lambda graph=branches(count): graph.run(inputs, workers=2).wait() for count in (1, 2)]  # noqa: B008
    one, two = 1000 * best_times(jobs, arguments.rounds)
    print(f"One item: one branch {one:.0f} ms, two branches {two:.0f} ms")


if __name__ == "__main__":
    main()
