"""YOLOv5's detection head."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn


class YOLOHead(nn.Module):
    """Gives a raw tensor for each map, and in eval mode the decoded boxes before them.

    Args:
        n_classes: The number of classes.
        anchors: For each map, a flat list of widths and heights in pixels.
        n_channels: The channels of each map.
        strides: The pixels to a cell of each map.
        out_xyxy: Whether boxes are corners, rather than a centre and a size.
    """

    anchors: Tensor
    anchor_grid: Tensor
    stride: Tensor

    def __init__(
        self,
        n_classes: int,
        anchors: Sequence[Sequence[float]],
        n_channels: Sequence[int],
        strides: Sequence[float],
        out_xyxy: bool = False,
    ) -> None:
        super().__init__()
        self.out_xyxy = out_xyxy
        self.is_export = False
        # YOLOv5's losses read the short names.
        self.n_classes = self.nc = n_classes
        self.n_outputs = self.no = n_classes + 5
        self.n_layers = self.nl = len(anchors)
        self.n_anchors = self.na = len(anchors[0]) // 2
        pixels = torch.tensor(anchors, dtype=torch.get_default_dtype()).view(self.nl, self.na, 2)
        self.register_buffer("stride", pixels.new_tensor(strides), persistent=False)
        self.register_buffer("anchors", pixels / self.stride.view(-1, 1, 1))
        self.register_buffer("anchor_grid", pixels.view(self.nl, 1, self.na, 1, 1, 2))
        self.conv = nn.ModuleList(nn.Conv2d(c, self.na * self.no, 1) for c in n_channels)

    def forward(self, x: Sequence[Tensor]) -> Any:
        raws = []
        for conv, level in zip(self.conv, x, strict=True):
            by_anchor = conv(level).unflatten(1, (self.n_anchors, self.n_outputs))
            raws.append(by_anchor.permute(0, 1, 3, 4, 2).contiguous())
        if self.training:
            return raws
        boxes = torch.cat([self._decode(raw, level) for level, raw in enumerate(raws)], 1)
        return (boxes,) if self.is_export else (boxes, raws)

    def _decode(self, raw: Tensor, level: int) -> Tensor:
        offset, scale, scores = raw.sigmoid().split([2, 2, self.n_outputs - 4], -1)
        sides = (torch.arange(side, device=raw.device) for side in raw.shape[2:4])
        rows, columns = torch.meshgrid(*sides, indexing="ij")
        cells = torch.stack([columns, rows], -1).to(self.stride.dtype)
        centre = (2 * offset - 0.5 + cells) * self.stride[level]
        size = (2 * scale) ** 2 * self.anchor_grid[level]
        box = [centre - size / 2, centre + size / 2] if self.out_xyxy else [centre, size]
        return torch.cat([*box, scores], -1).flatten(1, 3)

    def export(self) -> YOLOHead:
        """From now on gives `(boxes,)` in eval mode, and leaves `anchor_grid` out of its state."""
        self.is_export = True
        self.register_buffer("anchor_grid", self.anchor_grid, persistent=False)
        return self

    @torch.no_grad()
    def initialize_biases(
        self,
        class_frequency: Any = None,
        n_object_per_image: tuple[float, float] = (8, 640),
        class_probability: float = 0.6,
    ) -> None:
        """Adds priors to the biases: so many objects in an image so wide, and each class's odds."""
        objects, pixels = n_object_per_image
        if class_frequency is None:
            prior = torch.tensor(math.log(class_probability / (self.n_classes - 0.99)))
        else:
            counts = torch.as_tensor(class_frequency).float()
            if counts.shape != (self.n_classes,) or not (counts > 0).all():
                raise ValueError(
                    f"class_frequency needs {self.n_classes} numbers above 0, one for each class. "
                    "Count a class that never occurs as 1."
                )
            prior = (counts / counts.sum()).log()
        for conv, stride in zip(self.conv, self.stride.tolist(), strict=True):
            bias = cast("Tensor", conv.bias).view(self.n_anchors, self.n_outputs)
            bias[:, 4] += math.log(objects / (pixels / stride) ** 2)
            bias[:, 5:] += prior.to(bias)
