"""Private names of autograd, of optimizers and of torch's profiler."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from layerwatt._torch.compat.probes import BACKWARD_UNSEEN, probe

# The names of the profiler ranges that torch opens around an optimizer's methods.
OPTIMIZER_RANGE = "Optimizer."
STEP_RANGE = "Optimizer.step#"

# The sequence number that this thread's next autograd node will get.
next_sequence: Callable[[], int] | None = probe("torch.autograd:_get_sequence_nr", BACKWARD_UNSEEN)
queue_callback = probe(
    "torch.autograd:Variable._execution_engine.queue_callback",
    "the wait for other ranks at the end of a backward pass cannot be seen",
)
_current_node = probe("torch._C:_current_autograd_node", count_needs=True)
_is_fwd_grad_enabled = probe("torch._C:_is_fwd_grad_enabled", count_needs=True)
_profiler_enabled = probe("torch.autograd:_profiler_enabled") or bool


def running_node() -> int | None:
    """The sequence number of the autograd node that this thread is running."""
    node = _current_node()
    return None if node is None else int(node._sequence_nr())


def is_in_backward() -> bool:
    return _current_node is not None and _current_node() is not None


def graph_annotations_are_on() -> bool:
    """Whether a CUDA graph is being annotated, for which torch may need CUPTI to itself."""
    module = sys.modules.get("torch.cuda._graph_annotations")
    return bool(getattr(module, "_annotations_enabled", False))


def in_custom_function() -> bool:
    """torch turns forward gradients off around the `forward` of an `autograd.Function`."""
    return not _is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def bare_step(optimizer: Any) -> None:
    """Takes a step without the wrappers that call hooks, schedulers and profilers."""
    step = type(optimizer).step
    (step.__wrapped__ if getattr(step, "hooked", False) else step)(optimizer)


def profiler_is_running() -> bool:
    """Whether one of torch's profilers is recording, on this thread or another."""
    anywhere = getattr(torch.autograd.profiler, "_is_profiler_enabled", False)
    return bool(anywhere or _profiler_enabled())
