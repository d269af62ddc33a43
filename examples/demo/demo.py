"""Gathers what demo.json5 needs, runs it, and prints what it found."""

import argparse
import os
import shutil
import sys
from importlib.resources import files
from pathlib import Path

import json5
import resnet18

import pvp

CONFIG = Path(__file__).resolve().with_name("demo.json5")
PHOTOS = ("chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg")


def fetch_model(model: Path, classes: Path) -> bool:
    if model.exists() and classes.exists():
        return True
    print(f"Fetching {resnet18.WEIGHTS} (47 MB) from Hugging Face.", file=sys.stderr)
    try:
        resnet18.download(model, classes)
    except Exception as error:  # The hub's client has errors of many unrelated classes.
        print(
            f"The photographs get no labels: ResNet-18 ({resnet18.WEIGHTS}) and its class names "
            f"({resnet18.CLASS_NAMES}) could not be fetched ({type(error).__name__}). "
            "The edges are found all the same. Run this again when Hugging Face can be reached.",
            file=sys.stderr,
        )
        return False
    return True


def without_labels() -> dict:
    config = json5.loads(CONFIG.read_text(encoding="utf-8"))
    config["nodes"] = [node for node in config["nodes"] if node["name"] != "label"]
    config["edges"].remove("photos -> label")
    return config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=CONFIG.parents[2] / "build" / "demo")
    folder = parser.parse_args().folder

    photos, model, classes = folder / "photos", folder / "resnet18.onnx", folder / "classes.txt"
    photos.mkdir(parents=True, exist_ok=True)
    for name in PHOTOS:
        shutil.copyfile(files("skimage.data") / name, photos / name)

    if labelled := fetch_model(model, classes):
        pipeline = pvp.load(
            CONFIG, set={"photos.source": photos, "label.model": model, "label.labels": classes}
        )
    else:
        pipeline = pvp.load(without_labels(), set={"photos.source": photos})

    with pipeline.run(out=folder / "out", overwrite=True) as run:
        for result in run:
            guesses = result["label.labels"] if labelled else []
            said = "; ".join(f"{guess['label']} ({guess['score']:.0%})" for guess in guesses)
            print(f"{result.item.relative:21}{said}".rstrip())
    print(f"\nThe edges are in {os.path.relpath(folder / 'out' / 'edges')}.")
    print(f"The pipeline is {os.path.relpath(CONFIG)}: change it, and give it to `pvp run`.")


if __name__ == "__main__":
    main()
