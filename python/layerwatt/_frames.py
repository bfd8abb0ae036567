"""Turns the rows of a result into a pandas data frame."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from layerwatt._extras import require

if TYPE_CHECKING:
    import pandas as pd


def to_frame(result: dict[str, Any], rows: str, columns: list[str] | None = None) -> pd.DataFrame:
    """The list under the key `rows`. The rest of the result goes into the frame's `attrs`."""
    pandas = require("pandas", "to_pandas()", "pandas")
    frame = pandas.DataFrame(result.pop(rows), columns=columns)
    frame.attrs.update(result)
    return cast("pd.DataFrame", frame)
