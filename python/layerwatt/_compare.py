"""`compare`, and the `Comparison` that it returns."""

from __future__ import annotations

import json
import os
from typing import Any, Literal, cast

from layerwatt import _core
from layerwatt._report import Report, load
from layerwatt._run import Run
from layerwatt._text import needs_ascii, terminal_width


class Comparison:
    """What changed between two runs. Get one from `layerwatt.compare()`."""

    def __init__(self, comparison: _core.Comparison) -> None:
        self._comparison = comparison

    def __repr__(self) -> str:
        return self.table()

    def table(self, *, ascii: bool | None = None, full: bool = False) -> str:
        """The whole and the roles that changed most, or with `full` the layers."""
        options = _core.TableOptions(needs_ascii(ascii), terminal_width(), bool(full))
        return self._comparison.table(options).rstrip("\n")

    def to_dict(self) -> dict[str, Any]:
        """The same object as `layerwatt compare --format json`."""
        return cast("dict[str, Any]", json.loads(self._comparison.json()))


def _analysis_of(side: Report | Run | str | os.PathLike[str]) -> _core.Analysis:
    if isinstance(side, (str, os.PathLike)):
        side = load(side)
    elif isinstance(side, Run):
        side = side.report()
    if not isinstance(side, Report):
        raise TypeError(f"Cannot compare a {type(side).__name__}. Give a report, a run or a path.")
    return side._analysis


def compare(
    before: Report | Run | str | os.PathLike[str],
    after: Report | Run | str | os.PathLike[str],
    per: Literal["step", "sample", "token", "run"] | None = None,
) -> Comparison:
    """Compares the time and energy of one unit of work, and tells a change from noise.

    By default the unit is a step. It is a token or a sample if both sides know theirs, and their
    steps hold different amounts.
    """
    return Comparison(_core.Comparison(_analysis_of(before), _analysis_of(after), per))
