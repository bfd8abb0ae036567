"""Private names of `torch.compile`, and the means to keep layerwatt's own code out of it."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

import torch
from torch import nn

from layerwatt._torch.compat.probes import probe
from layerwatt._torch.patching import Patch, Target, Wrap

_F = TypeVar("_F", bound=Callable[..., Any])

# This imports Dynamo before any patch is applied, since it saves Module's methods on import.
_skip_code = probe(
    "torch._dynamo.eval_frame:skip_code", "torch.compile may compile layerwatt's own functions"
)
_compiled_wrapper = (
    probe(
        "torch._dynamo.eval_frame:OptimizedModule",
        "a compiled module's wrapper is shown as a layer",
    )
    or ()
)
_patch_config = probe("torch._dynamo.config:patch")
_frame_callback = probe("torch._C:_dynamo.eval_frame.get_eval_frame_callback")
_swap_frame_count = probe("torch._dynamo.eval_frame:set_fullgraph_compiled_frame_count")


def never_compile(function: _F) -> _F:
    """Keeps Dynamo from compiling this function's own frame; what it calls is unaffected."""
    if _skip_code is not None:
        _skip_code(function.__code__)
    return function


def uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `torch.compiler.disable`, but it costs nothing outside a compiled function."""
    disabled = torch.compiler.disable(function)

    @never_compile
    def call(*args: Any) -> Any:
        return (disabled if _frame_callback() else function)(*args)

    return disabled if _frame_callback is None else call


def is_compiled_call(frame: FrameType) -> bool:
    """Whether `frame` is the wrapper that `torch.compile` puts around a function."""
    return frame.f_code.co_name == "compile_wrapper"


def compiled_autograd_is_on() -> bool:
    """Whether the backward pass will be traced, hooks and all."""
    module = sys.modules.get("torch._dynamo.compiled_autograd")
    return bool(getattr(module, "compiled_autograd_enabled", False))


def compiled_inside(module: nn.Module) -> nn.Module | None:
    """The module that `torch.compile` wrapped to make this one."""
    return getattr(module, "_orig_mod", None) if isinstance(module, _compiled_wrapper) else None


def is_compiled_in_place(module: nn.Module) -> bool:
    forward = vars(module).get("forward") or vars(type(module)).get("forward")
    compiled_forward = hasattr(forward, "get_compiler_config")
    return compiled_forward or has_compiled_call(module)


def compiler_off() -> Any:
    """Runs compiled functions uncompiled, on all threads."""
    if hasattr(torch.compiler, "set_stance"):
        return torch.compiler.set_stance("force_eager")
    return _configured(disable=True)


def allow_uncompiled_fullgraph() -> None:
    """Keeps a `fullgraph=True` function from raising because it compiled no frame. The count of
    frames is per thread, and is negative outside such a function."""
    if _swap_frame_count is not None and (before := _swap_frame_count(-1)) >= 0:
        _swap_frame_count(max(before, 1))


def has_compiled_call(module: nn.Module) -> bool:
    """Whether `module.compile()` has been called."""
    return vars(module).get("_compiled_call_impl") is not None


def compile_each_shape() -> Any:
    """Gives each shape its own graph. A sweep would otherwise pass Dynamo's limit on recompiling,
    and go on uncompiled."""
    return _configured(cache_size_limit=256, automatic_dynamic_shapes=False)


def _configured(**settings: object) -> Any:
    return _patch_config(**settings) if _patch_config else contextlib.nullcontext()


def uncompiled_patch(
    target: Target, wrap: Wrap, store_as: Callable[[Any], object] | None = None
) -> Patch:
    """A patch whose wrapper Dynamo does not compile."""
    return Patch(target, lambda original: never_compile(wrap(original)), store_as)
