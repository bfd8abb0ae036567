"""A progress bar on standard error, if that is a terminal."""

import contextlib
import os
import shutil
import sys

from layerwatt._core import printable

_BAR = 20


def _draw(line: str) -> None:
    # The stream may be absent or closed, and the work must go on.
    with contextlib.suppress(AttributeError, OSError, ValueError):
        if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            sys.stderr.write(f"\r{line[: shutil.get_terminal_size().columns - 1]}\x1b[K")
            sys.stderr.flush()


def show(done: int, total: int, label: str) -> None:
    bar = "#" * (_BAR * done // total)
    text = printable(label.encode("ascii", "backslashreplace").decode())
    _draw(f"[{bar:<{_BAR}}] {done + 1}/{total} {text}")


def clear() -> None:
    _draw("")
