"""What pipelines and the engine share in reporting a user's mistake."""

from collections.abc import Iterable
from difflib import get_close_matches


class PvpError(Exception):
    """A fault in what the user gave us. Its message is the whole report: commands print no traceback."""


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence to end a message with: the nearest valid name, or else the valid names."""
    names = list(choices)
    if close := get_close_matches(name, names, n=1):
        return f'Did you mean "{close[0]}"?'
    if not names:
        return "There are none."
    shown = ", ".join(f'"{choice}"' for choice in names[:12])
    return f"Choose from {shown}{', ...' if len(names) > 12 else '.'}"
