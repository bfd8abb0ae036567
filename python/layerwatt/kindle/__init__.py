"""Kindle's interface: PyTorch models from YAML, with a profile of each row."""

from typing import NoReturn

from layerwatt._extras import require

for _needed in ("torch", "yaml", "numpy"):
    require(_needed, "layerwatt.kindle", "kindle")

from layerwatt.kindle import generator, modules  # noqa: E402
from layerwatt.kindle._profiler import ModelProfiler  # noqa: E402
from layerwatt.kindle.model import Model, YOLOModel  # noqa: E402

__all__ = ["Model", "ModelProfiler", "YOLOModel", "generator", "modules"]


def __getattr__(name: str) -> NoReturn:
    if name == "TorchTrainer":
        # Not an AttributeError, whose text `from ... import` would drop.
        raise ImportError(
            "layerwatt.kindle has no TorchTrainer: training is out of its scope. A Model is an "
            "ordinary torch.nn.Module, so train it with any loop."
        )
    raise AttributeError(f"module 'layerwatt.kindle' has no attribute {name!r}")
