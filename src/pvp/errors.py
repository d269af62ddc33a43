"""What pipelines and the engine share in reporting a user's mistake."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

_LOGIN = re.compile(r"""(?<=[/"'])[^\s/:@"']{0,200}:(?!//)[^\s"]{1,200}@""")


class PvpError(Exception):
    """A fault in what the user gave us. Its message is the whole report: commands print no traceback."""

    def __str__(self) -> str:
        return _LOGIN.sub("***@", super().__str__())  # It may quote a URL, however mistyped.


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence to end a message with: the nearest valid name, or else the valid names."""
    names = list(choices)
    if close := get_close_matches(name, names, n=1):
        return f'Did you mean "{close[0]}"?'
    if not names:
        return "There are none."
    shown = ", ".join(f'"{choice}"' for choice in names[:12])
    return f"Choose from {shown}{', ...' if len(names) > 12 else '.'}"
