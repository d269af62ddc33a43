"""Words for an exception in a user's code: their frames, and none of ours."""

import os
import traceback
from pathlib import Path

from pvp.errors import PvpError

_OURS = (f"{Path(__file__).parents[1]}{os.sep}", "<pvp", "<frozen importlib")


def message_of(error: BaseException) -> str:
    if isinstance(error, PvpError):
        return str(error)
    message = f"{type(error).__name__}: {str(error).strip()}".removesuffix(": ")
    if "read-only" in message or "readonly" in message:
        return f"{message}. A node may not change its inputs: work on image.copy()."
    return message


def frames_of(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith(_OURS)]
    return "".join(traceback.format_list(theirs)).rstrip()


def explain(error: BaseException) -> str:
    return f"{message_of(error)}\n{frames_of(error)}".rstrip()
