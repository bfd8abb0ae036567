"""Helpers of the Kindle tests, and a custom kind written as one for Kindle would be."""

import numpy as np
import torch
from torch import nn

from layerwatt.kindle import Model
from layerwatt.kindle.generator import GeneratorAbstract
from layerwatt.kindle.modules import Activation
from layerwatt.kindle.utils.torch_utils import autopad

ANCHORS = [[4, 6, 8, 10], [12, 14, 16, 20]]


def config(*rows, **keys):
    base = {"input_channel": 3, "input_size": [16, 16], "depth_multiple": 1, "width_multiple": 1}
    return base | {"backbone": list(rows)} | keys


def build(*rows, **keys):
    return Model(config(*rows, **keys))


def detector(*head_args, **keys):
    return config(
        [-1, 1, "Conv", [8, 3, 2], {"activation": "SiLU"}],
        [-1, 1, "Conv", [8, 3, 2, None, 1, "LeakyReLU"]],
        head=[[[0, 1], 1, "YOLOHead", [3, ANCHORS, *head_args]]],
        **keys,
    )


def shapes(value):
    return list(value.shape) if torch.is_tensor(value) else [shapes(part) for part in value]


def count(module):
    return sum(one.numel() for one in module.parameters())


class MyConv(nn.Module):
    def __init__(self, in_channels, out_channels, kernel_size, n, activation="ReLU"):
        super().__init__()
        widths = [in_channels] * (n - 1) + [out_channels]
        padding = autopad(kernel_size)
        self.convs = nn.Sequential(
            *(nn.Conv2d(in_channels, out, kernel_size, 1, padding, bias=False) for out in widths)
        )
        self.batch_norm = nn.BatchNorm2d(out_channels)
        self.activation = Activation(activation)()

    def forward(self, x):
        return self.activation(self.batch_norm(self.convs(x)))


class MyConvGenerator(GeneratorAbstract):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self._out = self._get_divisible_channel(self.args[0] * self.width_multiply)

    @property
    def in_channel(self):
        return self.in_channels[self.from_idx]

    @property
    def out_channel(self):
        return self._out

    @property
    def kwargs(self):
        return self._get_kwargs(MyConv, [self.in_channel, self.out_channel, *self.args[1:]])

    def compute_out_shape(self, size, repeat=1):
        assert isinstance(size, np.ndarray)
        return self(repeat).eval()(torch.zeros([1, *size])).shape[1:]

    def __call__(self, repeat=1):
        copies = [MyConv(**self.kwargs) for _ in range(repeat)]
        return self._get_module(copies if repeat > 1 else copies[0])


class StrayGenerator:
    """Stands for one that still derives from Kindle's own base class."""
