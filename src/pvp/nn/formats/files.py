"""Finding a model's files, and telling what each one is."""

import os
import re
from pathlib import Path
from typing import Literal

from pvp.nn.errors import ModelError
from pvp.paths import as_path

Kind = Literal["onnx", "prototxt", "caffemodel", "param", "bin", "feathermodel"]
Location = str | os.PathLike[str]

NCNN_MAGIC = "7767517"
MAX_FILE_BYTES = 8 << 30
MAX_TEXT_BYTES = 64 << 20
_SUFFIXES: dict[str, Kind] = {
    ".onnx": "onnx",
    ".prototxt": "prototxt",
    ".caffemodel": "caffemodel",
    ".param": "param",
    ".bin": "bin",
    ".feathermodel": "feathermodel",
}
_IMPOSTORS = {
    rb"version https://git-lfs": "a Git LFS pointer, not the model: fetch it with `git lfs pull`",
    rb"\s*<(!doctype html|html)": "a web page, not the model: download the raw file",
    rb"PK\x03\x04|\x1f\x8b\x08": "an archive: unpack it or, if PyTorch or Keras saved it, export to ONNX",
    rb"\x89HDF\r\n": "an HDF5 file, which pvp does not read: save it as .caffemodel or export to ONNX",
    rb"\xdd\x85\x76\x00": "ncnn's binary .param, which has no names: give the text one",
    rb"....TFL3": "a TensorFlow Lite model, which pvp does not read: export to ONNX",
}


def located(location: Location) -> Path:
    """A readable file that is not one of the things that often stand in for a model."""
    if not isinstance(location, str | os.PathLike):
        raise ModelError(
            f"a model is loaded from its path, not from {type(location).__name__}:"
            ' save it to a file, and write pvp.nn.load("model.onnx")'
        )
    name = os.fspath(location)
    path = _downloaded(name) if name.startswith("hf://") else as_path(name)
    head = _head(path)
    if not head:
        raise ModelError(f"{path} is empty")
    for pattern, what in _IMPOSTORS.items():
        if re.match(pattern, head, re.IGNORECASE | re.DOTALL):
            raise ModelError(f"{path} is {what}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ModelError(f"{path} is over {MAX_FILE_BYTES >> 30} GiB, the limit for a model's file")
    if name.startswith("hf://") and path.suffix == ".onnx":
        for sibling in external_data(path):
            _downloaded(f"{name.rpartition('/')[0]}/{sibling}")
    return path


def kind_of(path: Path) -> Kind | None:
    head = _head(path)
    if re.match(rb"(\xef\xbb\xbf)?\s*" + NCNN_MAGIC.encode(), head):
        return "param"
    if kind := _SUFFIXES.get(path.suffix.lower()):
        return kind
    if re.search(rb"(?m)^\s*(layers?\s*:?\s*\{|(name|input)\s*:)", head):
        return "prototxt"
    return "onnx" if head.startswith(b"\x08") else None  # The tag of its first field, ir_version.


def read_text(path: Path) -> str:
    """Comments come in any encoding, and do not matter."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise ModelError(f"{path} is over {MAX_TEXT_BYTES >> 20} MiB, the limit for a network's description")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise ModelError(f"{path} is not UTF-8 text: it is binary, or was saved as UTF-16")
    return text


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(4096)
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None


def _downloaded(address: str) -> Path:
    parts = re.fullmatch(r"hf://([^/@]+/[^/@]+)(?:@([^/]+))?/(.+)", address)
    if not parts:
        raise ModelError(
            f'"{address}" is not of the form hf://OWNER/REPO/FILE or hf://OWNER/REPO@REVISION/FILE'
        )
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise ModelError(f"{address} needs huggingface_hub: pip install huggingface_hub") from None
    try:
        return Path(hf_hub_download(parts[1], parts[3], revision=parts[2]))
    except Exception as error:  # The hub's own, and those of whichever HTTP client it uses.
        raise ModelError(f"cannot fetch {address}: {error}") from None


def external_data(model: Path, *, nested: bool = True) -> set[str]:
    """The files in an ONNX model's folder that hold its weights. Its reader refuses any others.

    `nested` counts the tensors in attributes, branches and functions too.
    """
    from pvp.nn.formats.onnx.file import parse, stored_tensors

    try:
        tensors = stored_tensors(parse(model)) if nested else parse(model).graph.initializer
    except ModelError:
        return set()  # Its reader says what is wrong.
    names = {entry.value for x in tensors for entry in x.external_data if entry.key == "location"}
    return {name for name in names - {model.name} if not {"..", "/"} & set(Path(name).parts)}
