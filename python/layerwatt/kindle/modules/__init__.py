"""The modules that rows are made of. Their attribute names are the keys of Kindle's checkpoints."""

from layerwatt.kindle.modules.activation import Activation
from layerwatt.kindle.modules.bottleneck import C3, Bottleneck, BottleneckCSP, MV2Block
from layerwatt.kindle.modules.conv import Conv, DWConv, Focus
from layerwatt.kindle.modules.mobilevit import MobileViTBlock
from layerwatt.kindle.modules.poolings import SPP, SPPF, GlobalAvgPool
from layerwatt.kindle.modules.simple import Add, Concat, Linear
from layerwatt.kindle.modules.yolo_head import YOLOHead

__all__ = [
    "C3",
    "SPP",
    "SPPF",
    "Activation",
    "Add",
    "Bottleneck",
    "BottleneckCSP",
    "Concat",
    "Conv",
    "DWConv",
    "Focus",
    "GlobalAvgPool",
    "Linear",
    "MV2Block",
    "MobileViTBlock",
    "YOLOHead",
]
