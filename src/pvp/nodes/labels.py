"""The names of a model's classes."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import ValidatorFunctionWrapHandler, WrapValidator

import pvp
from pvp.paths import read_text

_COCO = (
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,stop sign,"
    "parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,backpack,umbrella,handbag,"
    "tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,baseball glove,skateboard,surfboard,"
    "tennis racket,bottle,wine glass,cup,fork,knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,"
    "hot dog,pizza,donut,cake,chair,couch,potted plant,bed,dining table,toilet,tv,laptop,mouse,remote,"
    "keyboard,cell phone,microwave,oven,toaster,sink,refrigerator,book,clock,vase,scissors,teddy bear,"
    "hair drier,toothbrush"
)


def _names_or_file(value: Any, as_file: ValidatorFunctionWrapHandler) -> Any:
    if isinstance(value, list | tuple):
        return [str(name) for name in value]
    return value if value == "coco" else as_file(value)


Labels = Annotated[pvp.InputFile, WrapValidator(_names_or_file)]
"""A text file with a name on each line, a list of names, or "coco"."""


def names_of(labels: Path | str | list[str] | None) -> list[str] | None:
    if not isinstance(labels, Path):
        return _COCO.split(",") if isinstance(labels, str) else labels
    names = [line.strip() for line in read_text(labels).splitlines() if line.strip()]
    if not names:
        raise pvp.PvpError(f'"{labels}" has no labels. Put one name on each line.')
    return names


def check_count(names: list[str] | None, classes: int) -> None:
    if names and len(names) != classes:
        raise pvp.PvpError(f'The model has {classes} classes, but "labels" has {len(names)}.')
