"""The generators of the built-in kinds, except for `nn.<Class>` and YamlModule."""

import warnings
from typing import Any, ClassVar

import torch
from torch import nn

from layerwatt.kindle import _shapes, modules
from layerwatt.kindle._errors import positive, quote, whole
from layerwatt.kindle.generator._built_in import BuiltIn, parameters_of
from layerwatt.kindle.modules.pretrained import Pretrained, PretrainedFeatureMap

Arguments = dict[str, Any]


class ConvGenerator(BuiltIn):
    base_module: type[nn.Module] = modules.Conv
    _strided_copy: ClassVar[int] = -1

    def _copies(self, kwargs: Arguments, repeat: int) -> list[Arguments]:
        copies = [kwargs | {"stride": 1} for _ in range(repeat)]
        copies[self._strided_copy]["stride"] = kwargs.get("stride", 1)
        for later in copies[1:]:
            later["in_channels"] = kwargs["out_channels"]
        return copies


class DWConvGenerator(ConvGenerator):
    base_module = modules.DWConv


class FocusGenerator(ConvGenerator):
    base_module = modules.Focus

    def _copies(self, kwargs: Arguments, repeat: int) -> list[Arguments]:
        copies = super()._copies(kwargs, repeat)
        return [one | {"in_channels": 4 * one["in_channels"]} for one in copies]


class MV2BlockGenerator(ConvGenerator):
    base_module = modules.MV2Block
    _strided_copy = 0


class BottleneckGenerator(BuiltIn):
    base_module = modules.Bottleneck


class C3Generator(BuiltIn):
    base_module: type[nn.Module] = modules.C3

    def _copies(self, kwargs: Arguments, repeat: int) -> list[Arguments]:
        # As in Kindle, the second positional is ignored, so `[1024, False]` keeps its shortcut.
        return [kwargs | {"n_repeat": repeat}]


class BottleneckCSPGenerator(C3Generator):
    base_module = modules.BottleneckCSP


class SPPGenerator(BuiltIn):
    base_module = modules.SPP


class SPPFGenerator(BuiltIn):
    base_module = modules.SPPF


class MobileViTBlockGenerator(BuiltIn):
    base_module = modules.MobileViTBlock


class LinearGenerator(BuiltIn):
    base_module = modules.Linear

    @property
    def in_channel(self) -> Any:
        channels, shape = super().in_channel, self.in_shape
        if shape and len(shape) > 2 and shape[-1] != channels:
            raise ValueError(f"Its input has the shape {shape}. Put a Flatten row before it.")
        return shape[-1] if shape else channels

    def _width(self, channels: float) -> int:
        return whole(channels, "out_channels")


class MaxPoolGenerator(BuiltIn):
    base_module: type[nn.Module] = nn.MaxPool2d

    def _copies(self, kwargs: Arguments, repeat: int) -> list[Arguments]:
        return [kwargs] * repeat


class AvgPoolGenerator(MaxPoolGenerator):
    base_module = nn.AvgPool2d


class GlobalAvgPoolGenerator(BuiltIn):
    base_module = modules.GlobalAvgPool


class IdentityGenerator(BuiltIn):
    base_module = nn.Identity


class FlattenGenerator(BuiltIn):
    base_module = nn.Flatten


class UpSampleGenerator(BuiltIn):
    base_module = nn.Upsample

    @property
    def kwargs(self) -> Arguments:
        given = super().kwargs
        return {"scale_factor": 2} | given if given.get("size") is None else given


class AddGenerator(BuiltIn):
    base_module = modules.Add
    takes_list = True

    @property
    def out_channel(self) -> Any:
        if len(set(self.in_channel) - {1}) > 1:
            raise ValueError(f"Its inputs have {self.in_channel} channels. Make them equal.")
        return max(self.in_channel)


class ConcatGenerator(BuiltIn):
    base_module = modules.Concat
    takes_list = True

    @property
    def out_channel(self) -> Any:
        # With no shapes to go by, -1 is taken for the features of flattened inputs.
        along_channels = self.kwargs.get("dimension", 1) in (1, -1, -3)
        return sum(self.in_channel) if along_channels else self.in_channel[0]


class PreTrainedGenerator(BuiltIn):
    base_module = Pretrained

    @property
    def out_channel(self) -> Any:
        backbone = self.sketch(1)
        if self.kwargs.get("features_only", True):
            channels = backbone.module.feature_info.channels()  # type: ignore[union-attr, operator]
            return channels[-1] if backbone.pass_last else channels
        size = backbone.module.pretrained_cfg["input_size"]  # type: ignore[union-attr, index]
        return _shapes.channels(_shapes.through(backbone, size))

    def sketch(self, repeat: int) -> nn.Module:
        unloaded: Arguments = self.kwargs | {"pretrained": False}
        try:
            with torch.device("meta"):
                return Pretrained(**unloaded)
        except RuntimeError:  # Some of timm's constructors read a tensor's value.
            with torch.random.fork_rng(devices=[]):
                return Pretrained(**unloaded)


class PreTrainedFeatureMapGenerator(BuiltIn):
    base_module = PretrainedFeatureMap

    @property
    def in_channel(self) -> Any:
        maps = None if isinstance(self.from_idx, list) else self.in_channels[self.from_idx]
        if not isinstance(maps, list):
            raise ValueError("Its input is no list. Read a PreTrained row with use_feature_maps.")
        index = self.kwargs.get("feature_idx", -1)
        if not -len(maps) <= index < len(maps):
            raise ValueError(f"feature_idx cannot be {index}: there are {len(maps)} maps.")
        return maps[index]


def _check_anchors(anchors: Any, maps: int) -> None:
    levels = anchors if isinstance(anchors, tuple) else ()
    lengths = {len(level) if isinstance(level, tuple) else 0 for level in levels}
    if len(levels) != maps or len(lengths) != 1 or any(n == 0 or n % 2 for n in lengths):
        raise ValueError(
            f"anchors cannot be {quote(anchors)}. Give {maps} lists, one for each input, with the "
            "same number of width and height pairs in each."
        )
    for level in levels:
        for side in level:
            positive(side, "An anchor's side")


class YOLOHeadGenerator(BuiltIn):
    base_module = modules.YOLOHead
    takes_list = True

    @property
    def out_channel(self) -> Any:
        return [self.kwargs["n_classes"] + 5] * len(self.from_idx)

    @property
    def kwargs(self) -> Arguments:
        channels = self.in_channel
        if self.in_shape is None:
            raise ValueError("Its strides need the input's size. Add input_size: [height, width].")
        classes, anchors, _, _, corners = parameters_of(modules.YOLOHead)
        given = self._bind([classes, anchors, corners], self.args, self.keyword_args or {})
        _check_anchors(given["anchors"], len(channels))
        positional = len(self.args) > 2 and bool(self.args[2])
        if bool(given.get("out_xyxy")) != positional:
            warnings.warn(
                "As in Kindle, YOLOHead ignores the keyword out_xyxy. Give it third in args.",
                stacklevel=1,
            )
        strides = [self.input_shape[1] / shape[1] for shape in self.in_shape]
        return given | {"n_channels": channels, "strides": strides, "out_xyxy": positional}
