"""`Grid`: the carbon intensity and price of the electricity that a run uses."""

from __future__ import annotations

import dataclasses
import functools
import importlib.metadata
import json
from typing import Any, SupportsFloat

from layerwatt import _core

_COUNTRIES = "codecarbon/data/private_infra/global_energy_mix.json"


@functools.cache
def _countries() -> tuple[dict[str, Any], str]:
    # The file is read directly: importing codecarbon is slow, and none of its code is needed.
    try:
        package = importlib.metadata.distribution("codecarbon")
        with open(str(package.locate_file(_COUNTRIES)), encoding="utf-8") as file:
            return json.load(file), package.version
    except (ImportError, FileNotFoundError) as error:
        message = "A country code needs codecarbon's data: pip install 'layerwatt[carbon]'"
        raise ImportError(message) from error


def country_entry(code: str) -> dict[str, Any]:
    countries, _ = _countries()
    entry: dict[str, Any] | None = countries.get(str(code).strip().upper())
    if entry is None:
        choices = ", ".join(sorted(countries))
        raise ValueError(f"Unknown country {code!r}. Choose a three-letter ISO code: {choices}.")
    return entry


@dataclasses.dataclass(frozen=True, kw_only=True)
class Grid:
    """What turns joules into carbon and cost. Nothing is looked up online.

    Attributes:
        country: A three-letter ISO code, whose yearly average intensity is used.
        grams_per_kwh: Grams of CO2e per kWh. With neither, the world average is used.
        pue: The facility's energy over the computers' own; 1 by default.
        price_per_kwh: In any currency.
    """

    country: str | None = None
    grams_per_kwh: float | None = None
    pue: float | None = None
    price_per_kwh: float | None = None

    def __post_init__(self) -> None:
        if self.country is not None and self.grams_per_kwh is not None:
            raise ValueError("Give a country or grams_per_kwh, not both.")
        for name in ("grams_per_kwh", "pue", "price_per_kwh"):
            value = getattr(self, name)
            if value is not None and not isinstance(value, SupportsFloat):
                raise TypeError(f"{name} cannot be {value!r}. Give a number.")
        to_core(self)


def to_core(grid: Grid | None) -> _core.Grid:
    if grid is None:
        return _core.Grid(None, "", None, None)
    if not isinstance(grid, Grid):
        raise TypeError(
            f"grid must be a layerwatt.Grid, such as Grid(country='FRA'), not {grid!r}."
        )
    if grid.country is None:
        return _core.Grid(grid.grams_per_kwh, "", grid.pue, grid.price_per_kwh)
    entry = country_entry(grid.country)
    place = f"{entry['country_name']} {entry.get('year', '')}".strip()
    source = f"{place}, from codecarbon {_countries()[1]}"
    return _core.Grid(entry["carbon_intensity"], source, grid.pue, grid.price_per_kwh)
