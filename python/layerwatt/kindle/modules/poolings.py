"""Pooling blocks."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from layerwatt.kindle.modules.conv import Conv


def _same_size_pool(kernel_size: int) -> nn.MaxPool2d:
    if kernel_size % 2 == 0:
        raise ValueError(f"A pool of {kernel_size} would change the map's size. Give an odd one.")
    return nn.MaxPool2d(kernel_size, 1, kernel_size // 2)


class GlobalAvgPool(nn.AdaptiveAvgPool2d):
    """Averages each channel to 1x1."""

    def __init__(self) -> None:
        super().__init__(1)


class SPP(nn.Module):
    """Spatial pyramid pooling: max-pools of several sizes, side by side."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_sizes: Sequence[int] = (5, 9, 13),
        activation: str | None = "ReLU",
    ) -> None:
        super().__init__()
        half = in_channels // 2
        self.conv1 = Conv(in_channels, half, 1, activation=activation)
        self.conv2 = Conv(half * (len(kernel_sizes) + 1), out_channels, 1, activation=activation)
        self.pooling_modules = nn.ModuleList(map(_same_size_pool, kernel_sizes))

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv1(x)
        y: Tensor = self.conv2(torch.cat([x] + [pool(x) for pool in self.pooling_modules], 1))
        return y


class SPPF(nn.Module):
    """The same pyramid from one max-pool, applied three times."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 5,
        activation: str | None = "ReLU",
    ) -> None:
        super().__init__()
        self.conv1 = Conv(in_channels, in_channels // 2, 1, activation=activation)
        # Kindle's checkpoints were trained with ReLU here, whatever the row says.
        self.conv2 = Conv(in_channels // 2 * 4, out_channels, 1, activation="ReLU")
        self.pooling_module = _same_size_pool(kernel_size)

    def forward(self, x: Tensor) -> Tensor:
        stages = [self.conv1(x)]
        for _ in range(3):
            stages.append(self.pooling_module(stages[-1]))
        y: Tensor = self.conv2(torch.cat(stages, 1))
        return y
