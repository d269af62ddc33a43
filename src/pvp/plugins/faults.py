"""Words for an exception in a user's code: their frames, and none of ours."""

import os
import re
import signal
import threading
import traceback
from collections.abc import Iterable
from itertools import dropwhile
from pathlib import Path

from pvp.errors import PvpError

_OURS = (f"{Path(__file__).parents[1]}{os.sep}", "<pvp", "<frozen ", threading.__file__)
_PYTHONS = Path(threading.__file__).parent


class RemoteError(PvpError):
    """A fault in another process, with the user's frames from there."""

    def __init__(self, message: str, frames: str = "") -> None:
        super().__init__(message)
        self.frames = frames


def message_of(error: BaseException) -> str:
    if isinstance(error, PvpError):
        return str(error)
    message = f"{type(error).__name__}: {str(error).strip()}".removesuffix(": ")
    if "read-only" in message or "readonly" in message:
        return f"{message}. A node may not change its inputs: work on image.copy()."
    return message


def frames_of(error: BaseException) -> str:
    if isinstance(error, RemoteError):
        return error.frames
    return users_frames(traceback.extract_tb(error.__traceback__))


def frames_of_dump(dump: str) -> str:
    """From what faulthandler writes, which has the innermost frame first."""
    found = re.findall(r'(?m)^  File "(.*)", line (\d+) in (.*)$', dump)
    return users_frames(traceback.FrameSummary(file, int(line), name) for file, line, name in reversed(found))


def users_frames(frames: Iterable[traceback.FrameSummary]) -> str:
    theirs = [frame for frame in frames if not frame.filename.startswith(_OURS)]
    shown = list(dropwhile(_is_plumbing, theirs))
    return "".join(traceback.format_list(shown)).rstrip()


def _is_plumbing(frame: traceback.FrameSummary) -> bool:
    """Python's own or PyAV's. Before any frame of the user's, such a one was called by us."""
    file = Path(frame.filename)
    return (file.is_relative_to(_PYTHONS) and "site-packages" not in file.parts) or file.parts[:1] == ("av",)


def death_by(number: int) -> str:
    name = next((known.name for known in signal.Signals if known == number), f"signal {number}")
    if name == "SIGKILL":
        return "It was killed with SIGKILL, as happens when memory runs out."
    return f"It crashed with {name} ({signal.strsignal(number)})."


def explain(error: BaseException) -> str:
    return f"{message_of(error)}\n{frames_of(error)}".rstrip()
