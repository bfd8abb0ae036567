"""MobileViT's block: convolutions around a transformer that attends across patches."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from layerwatt.kindle.modules.conv import Conv, Size

_HEAD_CHANNELS = 32


class Attention(nn.Module):
    """One head, in plain products so that any exporter can follow it."""

    def __init__(self, channels: int, dropout: float) -> None:
        super().__init__()
        self.to_qkv = nn.Linear(channels, 3 * _HEAD_CHANNELS, bias=False)
        self.to_out: nn.Module = nn.Identity()
        if channels != _HEAD_CHANNELS:
            self.to_out = nn.Sequential(nn.Linear(_HEAD_CHANNELS, channels), nn.Dropout(dropout))

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.to_qkv(x).chunk(3, -1)
        scores = query @ key.transpose(-1, -2) * _HEAD_CHANNELS**-0.5
        y: Tensor = self.to_out(scores.softmax(-1) @ value)
        return y


class FeedForward(nn.Module):
    def __init__(self, channels: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(channels, hidden),
            nn.SiLU(),
            nn.Dropout(dropout),
            nn.Linear(hidden, channels),
            nn.Dropout(dropout),
        )

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.net(x)
        return y


class Residual(nn.Module):
    def __init__(self, channels: int, layer: nn.Module) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.layer(self.norm(x))
        return x + y


class Transformer(nn.Module):
    def __init__(self, channels: int, hidden: int, depth: int, dropout: float) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for _ in range(depth):
            parts = Attention(channels, dropout), FeedForward(channels, hidden, dropout)
            self.layers.append(nn.Sequential(*(Residual(channels, part) for part in parts)))

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.layers(x)
        return y


class MobileViTBlock(nn.Module):
    """Keeps its input's shape. `patch_size` is one number, or [width, height]."""

    def __init__(
        self,
        in_channels: int,
        conv_channels: int,
        mlp_channels: int,
        depth: int,
        kernel_size: Size = 3,
        patch_size: int | Sequence[int] = 2,
        dropout: float = 0.0,
        activation: str | None = "SiLU",
    ) -> None:
        super().__init__()
        sides = patch_size if isinstance(patch_size, Sequence) else (patch_size, patch_size)
        self.patch_w, self.patch_h = sides
        self.conv1_nxn = Conv(in_channels, in_channels, kernel_size, activation=activation)
        self.conv2_1x1 = Conv(in_channels, conv_channels, 1, activation=activation)
        self.transformer = Transformer(conv_channels, mlp_channels, depth, dropout)
        self.conv3_1x1 = Conv(conv_channels, in_channels, 1, activation=activation)
        self.conv4_nxn = Conv(2 * in_channels, in_channels, kernel_size, activation=activation)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.conv2_1x1(self.conv1_nxn(x))
        height, width = y.shape[2:]
        # In a trace the sides are tensors, and a test of them would draw a warning.
        if isinstance(height, int) and (height % self.patch_h or width % self.patch_w):
            raise ValueError(
                f"A map {height} high and {width} wide cannot be cut into patches {self.patch_h} "
                f"high and {self.patch_w} wide. Change the input's size, or patch_size."
            )
        # To (batch, row in patch, column in patch, patch's row, patch's column, channel).
        cut = (height // self.patch_h, self.patch_h, width // self.patch_w, self.patch_w)
        grid = y.reshape(*y.shape[:2], *cut).permute(0, 3, 5, 2, 4, 1)
        tokens = self.transformer(grid.flatten(3, 4).flatten(1, 2))
        y = tokens.reshape(grid.shape).permute(0, 5, 3, 1, 4, 2).reshape(y.shape)
        out: Tensor = self.conv4_nxn(torch.cat([self.conv3_1x1(y), x], 1))
        return out
