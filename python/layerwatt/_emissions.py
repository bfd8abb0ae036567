"""The cells of an emissions.csv row that come from the Python process and not from the run."""

import datetime
import os
import platform
import uuid
import warnings
from pathlib import Path

from layerwatt import _core
from layerwatt._grid import Grid, country_entry

_FILE = Path("emissions.csv")


def save_emissions(analysis: _core.Analysis, grid: Grid | None) -> None:
    """Appends to ./emissions.csv. A failure is a warning, so that the caller gets the figure."""
    details = {
        "timestamp": datetime.datetime.now().isoformat(timespec="seconds"),
        "run_id": str(uuid.uuid4()),
        "os": platform.platform(),
        "python_version": platform.python_version(),
        "cpu_count": str(os.cpu_count() or ""),
    }
    if grid is not None and grid.country is not None:
        entry = country_entry(grid.country)
        details |= {"country_name": entry["country_name"], "country_iso_code": entry["iso_code"]}
    try:
        written = analysis.append_emissions(_FILE, details)
    except OSError as error:
        warnings.warn(f"layerwatt: {error.strerror}", stacklevel=3)
        return
    if written != _FILE:
        message = f"layerwatt: {_FILE} is not in CodeCarbon's form, so the row went to {written}."
        warnings.warn(message, stacklevel=3)
