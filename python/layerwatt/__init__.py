"""Where a neural network's energy and time go, layer by layer, forward and backward."""

from layerwatt import _core
from layerwatt._ga import GA
from layerwatt._grid import Grid
from layerwatt._report import Report, load
from layerwatt._run import Run, profile

__all__ = ["GA", "Grid", "Report", "Run", "load", "profile"]
__version__: str = _core.version
