"""The base class of the built-in kinds: it checks arguments, and sizes on the meta device."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import nn

from layerwatt.kindle import _limits, _shapes
from layerwatt.kindle._errors import at_most
from layerwatt.kindle.generator._arguments import bind, surplus
from layerwatt.kindle.generator.base_generator import GeneratorAbstract

_LAYER_COUNTS = ("depth", "num_layers", "num_encoder_layers", "num_decoder_layers")


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Those that a row may give."""
    return [
        one
        for one in inspect.signature(function).parameters.values()
        if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)
        and one.name not in ("self", "device", "dtype")
    ]


class BuiltIn(GeneratorAbstract):
    """One module that keeps its input's channels, unless it has `out_channels`."""

    base_module: type[nn.Module]
    takes_list: ClassVar[bool] = False
    # Set before the first call if shapes are tracked: the row's input, and the model's.
    in_shape: Any = None
    input_shape: Any = None
    ignored: str | None = None  # A warning about surplus arguments, once they have been bound.

    @property
    def in_channel(self) -> Any:
        if isinstance(self.from_idx, list) != self.takes_list:
            wanted = "a list of rows" if self.takes_list else "one row, not a list"
            raise ValueError(f"from cannot be {self.from_idx}. Give {wanted}.")
        sources = self.from_idx if self.takes_list else [self.from_idx]
        channels = [self.in_channels[one] for one in sources]
        if any(isinstance(one, list) for one in channels):
            raise ValueError("Its input is a list of maps. Pick one with PreTrainedFeatureMap.")
        return channels if self.takes_list else channels[0]

    @property
    def out_channel(self) -> Any:
        return self.kwargs.get("out_channels", self.in_channel)

    @property
    def kwargs(self) -> dict[str, Any]:
        parameters = parameters_of(self.base_module)
        keywords = {
            "out_channels" if key == "out" else key: value
            for key, value in (self.keyword_args or {}).items()
        }
        givable = [one for one in parameters if one.name != "in_channels"]
        given = self._bind(givable, self.args, keywords)
        if "out_channels" in given:
            given["out_channels"] = self._width(given["out_channels"])
        if any(one.name == "in_channels" for one in parameters):
            given["in_channels"] = self.in_channel
        return given

    def compute_out_shape(self, size: Any, repeat: int = 1) -> Any:
        return _shapes.through(self.sketch(repeat), size)

    def __call__(self, repeat: int = 1) -> nn.Module:
        copies = self._copies(self.kwargs, repeat)
        layers = sum(one.get(name, 0) for one in copies for name in _LAYER_COUNTS)
        at_most(layers, _limits.ROW_LAYERS, "layers in a row")
        made = [self.base_module(**one) for one in copies]
        return self._get_module(made if len(made) > 1 else made[0])

    def sketch(self, repeat: int) -> nn.Module:
        """The module without storage, for its sizes."""
        with torch.device("meta"):
            return self(repeat)

    def _bind(
        self,
        parameters: Sequence[inspect.Parameter],
        args: Sequence[Any],
        keywords: Mapping[str, Any],
    ) -> dict[str, Any]:
        self.ignored = surplus(parameters, args, keywords)
        return bind(parameters, args, keywords)

    def _width(self, channels: float) -> int:
        return self._get_divisible_channel(channels * self.width_multiply)

    def _copies(self, kwargs: dict[str, Any], repeat: int) -> list[dict[str, Any]]:
        """The arguments of each module that a repeat makes."""
        return [kwargs]
