"""How often the demo's trained ResNet-18 keeps float32's top answer in bf16 and in int8.

The crops come from real photographs. Half of the photographs calibrate, and only the other half are counted,
and of those only the crops where float32 is confident. The exit status is 1 if a share is below its floor.
"""

import argparse
import sys
import tempfile
from importlib.resources import files
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np

import pvp
from pvp.imagefiles import read_image

MODEL = Path(__file__).resolve().parent.parent / "build" / "demo" / "resnet18.onnx"
PHOTOS = "astronaut.png chelsea.png camera.png coffee.png coins.png motorcycle_left.png brick.png rocket.jpg"
NORMALIZING = {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]}
FLOORS = {"bf16": 0.98, "int8": 0.95}
CONFIDENT = 0.5


def crops(paths, seed):
    random = np.random.default_rng(seed)
    for photo in cycle([read_image(path) for path in paths]):
        side = int(min(photo.shape[:2]) * random.uniform(0.4, 1))
        top, left = (random.integers(size - side + 1) for size in photo.shape[:2])
        crop = photo[top : top + side, left : left + side][:, :: random.choice([1, -1])]
        yield cv2.resize(crop, (224, 224), interpolation=cv2.INTER_AREA)


def scores(net, crop):
    logits = net.run(crop[None])["logits"][0]
    powers = np.exp(logits - logits.max())
    return powers / powers.sum()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="*", type=Path, help="by default, eight of scikit-image's")
    parser.add_argument("--crops", type=int, default=500, help="confident ones to count")
    arguments = parser.parse_args()
    if not MODEL.exists():
        parser.error("`make demo` fetches the model")
    paths = arguments.photos or [Path(str(files("skimage.data") / name)) for name in PHOTOS.split()]

    with tempfile.TemporaryDirectory() as folder:
        quantized = Path(folder, "int8.onnx")
        pvp.quantize(MODEL, images=list(islice(crops(paths[::2], 0), 200)), to=quantized, **NORMALIZING)
        nets = {
            precision: pvp.nn.load(model, precision=precision).for_images(**NORMALIZING)
            for precision, model in {"fp32": MODEL, "bf16": MODEL, "int8": quantized}.items()
        }
    same = {precision: [] for precision in FLOORS}
    for crop in islice(crops(paths[1::2], 1), 20 * arguments.crops):
        if (expected := scores(nets["fp32"], crop)).max() >= CONFIDENT:
            for precision, outcomes in same.items():
                outcomes.append(scores(nets[precision], crop).argmax() == expected.argmax())
        if len(same["int8"]) == arguments.crops:
            break
    for precision, outcomes in same.items():
        print(f"{precision}: the same top answer on {sum(outcomes)} of {len(outcomes)} crops")
    return int(not all(np.mean(same[precision]) >= floor for precision, floor in FLOORS.items()))


if __name__ == "__main__":
    sys.exit(main())
