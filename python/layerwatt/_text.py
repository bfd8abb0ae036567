"""Makes text safe for the core, and finds what standard output can show."""

import os
import shutil
import sys


def plain_text(text: str) -> str:
    """Valid Unicode: a name made from a path may hold bytes that are not text."""
    return text.encode(errors="backslashreplace").decode()


def needs_ascii(asked: bool | None) -> bool:
    """As asked, or else whether standard output needs it."""
    if asked is not None:
        return bool(asked)
    encoding = getattr(sys.stdout, "encoding", None) or "ascii"
    return not encoding.lower().startswith("utf") or os.environ.get("TERM") == "dumb"


def terminal_width() -> int | None:
    return shutil.get_terminal_size((0, 0)).columns or None
