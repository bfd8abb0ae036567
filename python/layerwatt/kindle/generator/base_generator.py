"""The base class of every kind's generator."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from torch import nn

from layerwatt.kindle.utils.torch_utils import count_model_params, make_divisible

__all__ = ["GeneratorAbstract"]

# Not an argument, since generators written for Kindle have constructors that would not take it.
row_divisor: ContextVar[int] = ContextVar("row_divisor", default=8)


class GeneratorAbstract(ABC):
    """Makes the module of one row. Derive from it for a custom kind.

    Args:
        args: The row's positional arguments.
        keyword_args: The row's keywords, if it has any.
        from_idx: The row or rows that it reads.
        in_channels: The output channels of each earlier row; for row 0, those of the input.
        width_multiply: The width multiple that holds for this row.
    """

    CHANNEL_DIVISOR: int

    def __init__(
        self,
        *args: Any,
        keyword_args: dict[str, Any] | None = None,
        from_idx: Any = -1,
        in_channels: Sequence[Any] = (0,),
        width_multiply: float = 1.0,
    ) -> None:
        self.args = args
        self.keyword_args = keyword_args
        self.from_idx = from_idx
        self.in_channels = in_channels
        self.width_multiply = width_multiply
        self.CHANNEL_DIVISOR = getattr(self, "CHANNEL_DIVISOR", row_divisor.get())

    @property
    def name(self) -> str:
        """The kind."""
        return type(self).__name__.removesuffix("Generator")

    @property
    @abstractmethod
    def in_channel(self) -> Any:
        """The channels that the module takes."""

    @property
    @abstractmethod
    def out_channel(self) -> Any:
        """The channels that it gives, or a list of them if it gives a list."""

    @property
    @abstractmethod
    def kwargs(self) -> dict[str, Any]:
        """The arguments of its constructor."""

    @abstractmethod
    def compute_out_shape(self, size: Any, repeat: int = 1) -> Any:
        """The shape of its output for an input of shape `size`, both without the batch."""

    @abstractmethod
    def __call__(self, repeat: int = 1) -> nn.Module:
        """Makes the module. `repeat` has been scaled by the depth multiple."""

    def _get_divisible_channel(self, n_channel: float) -> int:
        """Rounds up to the row's channel divisor."""
        return make_divisible(n_channel, self.CHANNEL_DIVISOR)

    def _get_kwargs(self, module_type: Any, args: Sequence[Any]) -> dict[str, Any]:
        """Binds defaults, then `args`, then the row's keywords. What none gives is None."""
        bound = {
            one.name: None if one.default is one.empty else one.default
            for one in inspect.signature(module_type).parameters.values()
            if one.kind is one.POSITIONAL_OR_KEYWORD
        }
        return bound | dict(zip(bound, args, strict=False)) | (self.keyword_args or {})

    def _get_module(self, module: nn.Module | list[nn.Module]) -> nn.Module:
        """Makes a Sequential of a list, and sets `name` and `n_params`."""
        row = nn.Sequential(*module) if isinstance(module, list) else module
        vars(row).update(name=self.name, n_params=count_model_params(row))
        return row
