"""Nodes that write files."""

import os
from pathlib import PurePath
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

import pvp
from pvp.outputs import file_name

_FIELDS = {"stream": "", "stem": "", "frame": 0, "element": ""}


def _template(text: str) -> str:
    try:
        text.format(**_FIELDS)
    except LookupError, ValueError, AttributeError, TypeError:
        raise ValueError("a name may use {stream}, {stem}, {frame} and {element}, as in {frame:06}") from None
    if PurePath(text).anchor or ".." in PurePath(text).parts:
        raise ValueError('a name must stay inside "folder"')
    return text


@pvp.node(parallel=True, sink=True, output="path")
class WriteImages:
    """Save each image in `folder`, which is the node's name unless given.

    A file keeps its source's relative path and format. `format` changes the format, and `name` is a
    template with {stream}, {stem}, {frame} and {element}. `quality` is for JPEG.
    """

    def __init__(
        self,
        *,
        context: pvp.Context,
        folder: str | None = None,
        name: Annotated[str, AfterValidator(_template)] | None = None,
        format: Literal["png", "jpg", "tif", "bmp", "webp"] | None = None,
        quality: Annotated[int, Field(ge=1, le=100)] = 95,
    ) -> None:
        from pvp import imagefiles  # Here, so that write_jsonl does not load OpenCV.

        self._codecs = imagefiles
        self._files = context.files
        self._folder = f"./{context.node}" if folder is None else folder
        self._template = name
        self._suffix = format and f".{format}"
        self._quality = quality

    def process(self, image: pvp.Image, item: pvp.Item) -> str:
        own = PurePath(item.relative or "").suffix
        suffix = self._suffix or (own if own.lower() in self._codecs.WRITABLE else ".png")
        name = (
            self._from_template(self._template, item, suffix) if self._template else file_name(item, suffix)
        )
        path = self._files.locate(self._folder, name)
        with self._files.creating(path) as partial:
            self._codecs.write_image(partial, image, self._quality)
        return str(path)

    def _from_template(self, template: str, item: pvp.Item, suffix: str) -> str:
        stem = PurePath(item.path).stem if item.path else f"{item.index:06}"
        element = "_".join(map(str, item.element))
        name = template.format(stream=item.stream, stem=stem, frame=item.index, element=element)
        return name if PurePath(template).suffix.lower() in self._codecs.WRITABLE else name + suffix


@pvp.node(shared=True, stateless=True, sink=True)
class WriteJsonl:
    """Write a line of JSON for each item, with all that is wired to it, in the form that `pvp run` prints.

    `path` is the node's name with .jsonl unless given. Images and tensors are saved in a folder beside it.
    """

    def __init__(self, *, context: pvp.Context, path: str | None = None) -> None:
        path = path or f"./{context.node}.jsonl"
        self._files = context.files
        self._folder = f"{os.path.splitext(path)[0]}_files"  # noqa: PTH122  Path() drops a leading "./".
        self._file = self._files.open(self._files.locate(path))

    def process(self, result: pvp.Result) -> None:
        self._file.write(result.to_json(self._files, self._folder).encode() + b"\n")

    def close(self) -> None:
        self._file.close()
