"""Modules of one operation."""

import torch
from torch import Tensor, nn

from layerwatt.kindle.modules.activation import Activation


class Add(nn.Module):
    """Sums a list of tensors."""

    def forward(self, x: list[Tensor]) -> Tensor:
        return sum(x[1:], x[0])


class Concat(nn.Module):
    """Joins a list of tensors."""

    def __init__(self, dimension: int = 1) -> None:
        super().__init__()
        self.dimension = dimension

    def forward(self, x: list[Tensor]) -> Tensor:
        return torch.cat(x, self.dimension)


class Linear(nn.Module):
    """`linear`, then `activation`."""

    def __init__(self, in_channels: int, out_channels: int, activation: str | None = None) -> None:
        super().__init__()
        self.linear = nn.Linear(in_channels, out_channels)
        self.activation = Activation(activation)()

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.activation(self.linear(x))
        return y
