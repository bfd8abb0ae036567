"""Residual blocks."""

import torch
from torch import Tensor, nn

from layerwatt.kindle.modules.activation import Activation
from layerwatt.kindle.modules.conv import Conv


def _hidden(channels: int) -> int:
    if channels < 1:
        raise ValueError("The expansion leaves no hidden channel. Raise it, or the channels.")
    return channels


class Bottleneck(nn.Module):
    """A 1x1 and a 3x3 Conv, with a shortcut where the channels allow one."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        shortcut: bool = True,
        groups: int = 1,
        expansion: float = 0.5,
        activation: str | None = "ReLU",
    ) -> None:
        super().__init__()
        hidden = _hidden(int(out_channels * expansion))
        self.conv1 = Conv(in_channels, hidden, 1, activation=activation)
        self.conv2 = Conv(hidden, out_channels, 3, groups=groups, activation=activation)
        self.shortcut = bool(shortcut) and in_channels == out_channels

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.conv2(self.conv1(x))
        return x + y if self.shortcut else y


class _CrossStage(nn.Module):
    """Two branches, one of them through `n_repeat` Bottlenecks."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        n_repeat: int = 1,
        shortcut: bool = True,
        groups: int = 1,
        expansion: float = 0.5,
        activation: str | None = "ReLU",
    ) -> None:
        super().__init__()
        hidden = _hidden(int(out_channels * expansion))
        self.conv1 = Conv(in_channels, hidden, 1, activation=activation)
        blocks = (
            Bottleneck(hidden, hidden, shortcut, groups, 1, activation) for _ in range(n_repeat)
        )
        self._finish((in_channels, hidden, out_channels), nn.Sequential(*blocks), activation)

    def _finish(self, widths: tuple[int, ...], blocks: nn.Module, activation: str | None) -> None:
        raise NotImplementedError


class C3(_CrossStage):
    """A cross-stage block of three Convs."""

    def _finish(self, widths: tuple[int, ...], blocks: nn.Module, activation: str | None) -> None:
        given, hidden, out = widths
        self.conv2 = Conv(given, hidden, 1, activation=activation)
        self.conv3 = Conv(2 * hidden, out, 1, activation=activation)
        self.bottleneck_c3 = blocks

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.conv3(torch.cat([self.bottleneck_c3(self.conv1(x)), self.conv2(x)], 1))
        return y


class BottleneckCSP(_CrossStage):
    """A cross-stage block whose branches share one batch norm."""

    def _finish(self, widths: tuple[int, ...], blocks: nn.Module, activation: str | None) -> None:
        given, hidden, out = widths
        self.conv2 = nn.Conv2d(given, hidden, 1, bias=False)
        self.conv3 = nn.Conv2d(hidden, hidden, 1, bias=False)
        self.conv4 = Conv(2 * hidden, out, 1, activation=activation)
        self.batch_norm = nn.BatchNorm2d(2 * hidden)
        self.activation = Activation(activation)()
        self.bottleneck_csp = blocks

    def forward(self, x: Tensor) -> Tensor:
        both = torch.cat([self.conv3(self.bottleneck_csp(self.conv1(x))), self.conv2(x)], 1)
        y: Tensor = self.conv4(self.activation(self.batch_norm(both)))
        return y


class MV2Block(nn.Module):
    """MobileNetV2's inverted residual."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        stride: int = 1,
        expand_ratio: float = 4,
        activation: str | None = "ReLU",
    ) -> None:
        super().__init__()
        if stride not in (1, 2):
            raise ValueError(f"stride cannot be {stride!r}. Give 1 or 2.")
        hidden = _hidden(round(in_channels * expand_ratio))
        widen = [] if expand_ratio == 1 else [Conv(in_channels, hidden, 1, activation=activation)]
        self.conv = nn.Sequential(
            *widen,
            Conv(hidden, hidden, 3, stride, groups=hidden, activation=activation),
            nn.Conv2d(hidden, out_channels, 1, bias=False),
            nn.BatchNorm2d(out_channels),
        )
        self.use_res_connect = stride == 1 and in_channels == out_channels

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.conv(x)
        return x + y if self.use_res_connect else y
