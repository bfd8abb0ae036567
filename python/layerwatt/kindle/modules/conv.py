"""Units of a convolution, a batch norm and an activation."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from layerwatt.kindle.modules.activation import Activation
from layerwatt.kindle.utils.torch_utils import autopad

Size = int | tuple[int, int]


class Conv(nn.Module):
    """`conv`, `batch_norm` (until the model is fused) and `activation`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Any = None,
        groups: int = 1,
        activation: str | None = "ReLU",
    ) -> None:
        super().__init__()
        padding = autopad(kernel_size, padding)
        self.conv = nn.Conv2d(
            in_channels, out_channels, kernel_size, stride, padding, groups=groups, bias=False
        )
        self.batch_norm = nn.BatchNorm2d(out_channels)
        self.activation = Activation(activation)()

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        if hasattr(self, "batch_norm"):
            x = self.batch_norm(x)
        y: Tensor = self.activation(x)
        return y


class DWConv(Conv):
    """A Conv with as many groups as its channels allow."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Any = None,
        activation: str | None = "ReLU",
    ) -> None:
        groups = math.gcd(in_channels, out_channels)
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, groups, activation
        )


class Focus(Conv):
    """Moves each 2x2 block into channels first, so `in_channels` is four times the input's."""

    def forward(self, x: Tensor) -> Tensor:
        corners = [x[..., row::2, column::2] for column in (0, 1) for row in (0, 1)]
        return super().forward(torch.cat(corners, 1))


@torch.no_grad()
def fuse(unit: Conv) -> bool:
    """Folds a unit's batch norm into its last convolution. False if it has to stay."""
    norm = getattr(unit, "batch_norm", None)
    last: nn.Module = unit.conv
    while isinstance(last, nn.Sequential):
        last = last[-1]
    if not isinstance(last, nn.Conv2d) or not isinstance(norm, (nn.BatchNorm2d, nn.SyncBatchNorm)):
        return False
    if norm.running_mean is None or norm.running_var is None:
        return False
    # A subclass's own forward may call the batch norm. Kindle's subclasses bring a second forward.
    own_forward = type(unit).forward not in (Conv.forward, Focus.forward)
    if own_forward and not hasattr(unit, "fuseforward"):
        return False

    dtype = last.weight.dtype
    gain = (norm.running_var.to(torch.promote_types(dtype, torch.float32)) + norm.eps).rsqrt()
    if norm.affine:
        gain = gain * norm.weight
    bias = gain * (-norm.running_mean if last.bias is None else last.bias - norm.running_mean)
    if norm.affine:
        bias = bias + norm.bias
    last.weight = nn.Parameter((last.weight * gain.view(-1, 1, 1, 1)).to(dtype), False)
    last.bias = nn.Parameter(bias.to(dtype), False)
    del unit.batch_norm
    if own_forward:
        vars(unit)["forward"] = unit.fuseforward
    return True
