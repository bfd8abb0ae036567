"""Makes a model's inputs from their shapes, for `count(model, input_size=)`."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from layerwatt._arguments import check_model, checked_shapes


def inputs_of_size(model: nn.Module, size: Any) -> tuple[torch.Tensor, ...]:
    """Zeros, on the device and of the type that the model's first weights suggest."""
    check_model(model, "count")
    shapes = checked_shapes(size)
    first = next((one for one in model.modules() if list(one.parameters(recurse=False))), model)
    weight = next(first.parameters(), None)
    device = None if weight is None else weight.device
    real = weight.dtype if weight is not None and weight.is_floating_point() else None
    embeds = isinstance(first, (nn.Embedding, nn.EmbeddingBag))
    return tuple(
        torch.zeros(shape, dtype=torch.int64 if embeds and len(shape) < 3 else real, device=device)
        for shape in shapes
    )
