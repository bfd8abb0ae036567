"""Recognises torch's own modules whose work depends only on the shapes of their tensors.

The operators of such a module are observed once for each set of shapes, and the count is then
reused. The capture checks at each call that no hook or other `forward` has been put on the module.
"""

from __future__ import annotations

from torch import nn

from layerwatt._core import Stock
from layerwatt._torch import compat

# Caching pays only for small, frequent modules, and is right only if no attribute changes the work.
_KINDS: dict[type, Stock] = {
    nn.Linear: Stock.WEIGHTED,
    nn.LayerNorm: Stock.WEIGHTED,
    nn.Sequential: Stock.CONTAINER,
    **dict.fromkeys((nn.GELU, nn.Identity, nn.ReLU, nn.SiLU, nn.Sigmoid, nn.Tanh), Stock.FUNCTION),
}


def _has_own_call(module: nn.Module) -> bool:
    """Whether it overrides `__call__`. Work done there falls in the caller's span."""
    return any("__call__" in vars(kind) for kind in type(module).__mro__ if kind is not nn.Module)


def cacheable_kind(module: nn.Module) -> Stock:
    kind = _KINDS.get(type(module), Stock.NO)
    if kind is Stock.NO or not compat.runs_only_known_hooks():
        return Stock.NO
    forward = getattr(type(module).forward, "__globals__", {})
    is_patched = forward.get("__name__") != type(module).__module__ or _has_own_call(module)
    return Stock.NO if is_patched or any(map(_has_own_call, module.children())) else kind
