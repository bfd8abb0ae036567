"""Kindle's style of table, which the cost of augmentations shares."""

import sys
from collections.abc import Iterable, Sequence

from layerwatt._core import barred_table, printable


def _shown(cell: object) -> str:
    """Text that neither steers the terminal nor is beyond its encoding."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return printable(str(cell).encode(encoding, "backslashreplace").decode(encoding))


def scaled(value: float | None, unit: str) -> str:
    """In the first unit in which it exceeds 1, with two decimals."""
    if value is None:
        return "unknown"
    prefixes = ["", "m", "μ" if _shown("μ") == "μ" else "u", "n", "p", "f"]
    while 0 < value <= 1 and len(prefixes) > 1:
        value *= 1000
        del prefixes[0]
    return f"{value:.2f} {prefixes[0] + unit:<2}"


def table(
    heads: Sequence[str],
    rows: Iterable[Sequence[object]],
    widths: Sequence[int] = (),
    text_columns: int = 0,
) -> str:
    """Columns between bars, each at least as wide as in `widths`."""
    head, *body = ([_shown(cell) for cell in row] for row in (heads, *rows))
    return barred_table([[], head, [], *body, []], text_columns, list(widths)).rstrip("\n")


def notes(method: str, warnings: Iterable[str]) -> list[str]:
    return [_shown(line) for line in (method, *(f"Warning: {one}" for one in warnings)) if line]
