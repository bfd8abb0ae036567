"""Kindle's style of table, which the cost of augmentations shares."""

import sys
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from layerwatt._core import printable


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
    heads: Sequence[str], rows: Iterable[Sequence[object]], widths: Sequence[int] = ()
) -> str:
    """Right-aligned columns between bars, each at least as wide as in `widths`."""
    cells = [[_shown(cell) for cell in row] for row in (heads, *rows)]
    needed = (max(map(len, column)) for column in zip(*cells, strict=True))
    widths = [max(pair) for pair in zip_longest(needed, widths, fillvalue=0)]
    head, *body = (" | ".join(map(str.rjust, row, widths)) + " |" for row in cells)
    rule = "-" * len(head)
    return "\n".join([rule, head, rule, *body, rule])


def notes(method: str, warnings: Iterable[str]) -> list[str]:
    return [_shown(line) for line in (method, *(f"Warning: {one}" for one in warnings)) if line]
