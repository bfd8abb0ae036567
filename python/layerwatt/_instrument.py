"""Prepares the hooks for a PyTorch model. torch is imported only when this is called."""

from __future__ import annotations

from typing import TYPE_CHECKING

from layerwatt._extras import require

if TYPE_CHECKING:
    from torch import nn

    from layerwatt._count import Rules
    from layerwatt._torch.capture.instrumentation import Instrumentation


def instrument(
    model: nn.Module | None,
    loss: nn.Module | None,
    count: bool = False,
    rules: Rules | None = None,
    operators: int = 0,
    sample: float = 1,
) -> Instrumentation:
    require("torch", "Profiling a model", "torch")
    from layerwatt._torch.capture.instrumentation import Instrumentation
    from layerwatt._torch.user_rules import UserRules

    return Instrumentation(model, loss, UserRules(rules) if count else None, operators, sample)
