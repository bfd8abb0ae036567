"""Every private name of torch that layerwatt uses.

Each is probed, and is None or falls back where this torch lacks it.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple, TypeVar

import torch
from torch import nn

_F = TypeVar("_F", bound=Callable[..., Any])


class Slot(NamedTuple):
    """An attribute that can be replaced."""

    owner: Any
    name: str


def _find(module: str, *names: str) -> Any:
    try:
        found: Any = importlib.import_module(module)
    except Exception:  # noqa: BLE001 - a broken part of torch must not stop the job
        return None
    for name in names:
        found = getattr(found, name, None)
    return found


def _slot(owner: Any, name: str) -> Slot | None:
    return Slot(owner, name) if hasattr(owner, name) else None


# Dynamo is imported before anything is replaced, because it remembers Module's methods on import.
_eval_frame = _find("torch._dynamo.eval_frame")
_callbacks = _find("torch._dynamo.callback", "callback_handler")
_compiled_wrapper = _find("torch._dynamo.eval_frame", "OptimizedModule") or ()
_scripted = _find("torch.jit", "ScriptModule") or ()
_loss_base = _find("torch.nn.modules.loss", "_Loss") or ()

OPTIMIZER_RANGE = "Optimizer."
STEP_RANGE = "Optimizer.step#"

next_sequence: Callable[[], int] | None = _find("torch.autograd", "_get_sequence_nr")
engine = _slot(torch.autograd, "_engine_run_backward")
next_batch = _slot(_find("torch.utils.data.dataloader", "_BaseDataLoaderIter"), "__next__")
compile_starts = _slot(_callbacks, "run_start_callbacks")
compile_ends = _slot(_callbacks, "run_end_callbacks")
# A compiled function calls this as it starts, and again as it returns.
compiled_switch = _slot(_eval_frame, "_maybe_set_eval_frame")


def is_compiled_call(frame: FrameType) -> bool:
    """Whether `frame` is the wrapper that `torch.compile` puts around a function."""
    return frame.f_code.co_name == "compile_wrapper"


def never_compile(function: _F) -> _F:
    """Keeps Dynamo from compiling this function's own frame; what it calls is unaffected."""
    if hasattr(_eval_frame, "skip_code"):
        _eval_frame.skip_code(function.__code__)
    return function


def compiled_autograd_is_on() -> bool:
    """Whether the backward pass will be traced, hooks and all."""
    module = sys.modules.get("torch._dynamo.compiled_autograd")
    return bool(getattr(module, "compiled_autograd_enabled", False))


def is_loss(module: nn.Module) -> bool:
    return isinstance(module, _loss_base)


def is_scripted(module: nn.Module) -> bool:
    return isinstance(module, _scripted)


def compiled_inside(module: nn.Module) -> nn.Module | None:
    """The module that `torch.compile` wrapped to make this one."""
    return getattr(module, "_orig_mod", None) if isinstance(module, _compiled_wrapper) else None


def is_compiled_in_place(module: nn.Module) -> bool:
    forward = vars(module).get("forward") or vars(type(module)).get("forward")
    compiled_forward = hasattr(forward, "get_compiler_config")
    return compiled_forward or vars(module).get("_compiled_call_impl") is not None


def family(module: nn.Module) -> int:
    """Equal for a module and the shallow copies that `DataParallel` makes of it."""
    return id(vars(module).get("_forward_hooks", module))


def is_replica(module: nn.Module) -> bool:
    return bool(vars(module).get("_is_replica"))
