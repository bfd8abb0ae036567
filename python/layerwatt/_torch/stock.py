"""torch's own modules whose work follows from the shapes of their tensors alone.

A call of one is watched once for each set of shapes, and its count is then reused. The capture
checks at each call that no hook or other `forward` has been put on the module.
"""

from __future__ import annotations

from torch import nn

from layerwatt._core import Stock
from layerwatt._torch import private

# Only small, frequent modules are worth it, and only those with no attribute that changes the work.
_KINDS: dict[type, Stock] = {
    nn.Linear: Stock.WEIGHTED,
    nn.LayerNorm: Stock.WEIGHTED,
    nn.Sequential: Stock.CONTAINER,
    **dict.fromkeys((nn.GELU, nn.Identity, nn.ReLU, nn.SiLU, nn.Sigmoid, nn.Tanh), Stock.FUNCTION),
}


def _has_own_call(module: nn.Module) -> bool:
    """Such a `__call__` does its own work outside the module's span, and so in its caller's."""
    return any("__call__" in vars(kind) for kind in type(module).__mro__ if kind is not nn.Module)


def stock_kind(module: nn.Module) -> Stock:
    kind = _KINDS.get(type(module), Stock.NO)
    if kind is Stock.NO or not private.runs_only_known_hooks():
        return Stock.NO
    forward = getattr(type(module).forward, "__globals__", {})
    is_patched = forward.get("__name__") != type(module).__module__ or _has_own_call(module)
    return Stock.NO if is_patched or any(map(_has_own_call, module.children())) else kind
