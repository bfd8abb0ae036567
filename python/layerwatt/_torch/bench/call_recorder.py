"""Runs a model's copy once, and records the inputs and gradients of each distinct layer call."""

from __future__ import annotations

import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import nn

from layerwatt._torch import compat
from layerwatt._torch.backends import accelerators_of
from layerwatt._torch.bench.copies import (
    Backward,
    TimingCopier,
    clone_strided,
    is_dense,
    outputs_in,
    root_of,
)
from layerwatt._torch.bench.signature import work_signature
from layerwatt._torch.tensors import tensors_in

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
_AUTOCAST_KINDS = ("cpu", "cuda", "xpu", "mps")


class Modes(NamedTuple):
    """The grad mode and the autocast settings under which a call ran."""

    recording: bool
    autocast: tuple[tuple[str, torch.dtype | None], ...]

    @classmethod
    def now(cls) -> Modes:
        kinds = filter(torch.amp.is_autocast_available, _AUTOCAST_KINDS)
        casts = (
            (kind, torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None)
            for kind in kinds
        )
        return cls(torch.is_grad_enabled(), tuple(casts))

    @contextmanager
    def entered(self) -> Iterator[None]:
        with torch.set_grad_enabled(self.recording), ExitStack() as stack:
            for kind, dtype in self.autocast:
                if dtype is not None or torch.is_autocast_enabled(kind):
                    # Weights are cast anew in each real step, so they are in each call here.
                    stack.enter_context(torch.autocast(kind, dtype, dtype is not None, False))
            yield

    def for_backward(self) -> Modes:
        return Modes(self.recording, tuple((kind, None) for kind, _ in self.autocast))


@dataclasses.dataclass(eq=False)
class DistinctCall:
    """The first of the calls that do the same work. It is replayed on behalf of them all."""

    layer: int
    module: nn.Module
    arguments: Arguments
    modes: Modes
    gradients: dict[int, torch.Tensor] = dataclasses.field(default_factory=dict)  # By output.


@dataclasses.dataclass(eq=False)
class Call:
    layer: int
    caller: int | None
    distinct: DistinctCall | None = None  # None if it raised, and its caller went on.
    inner: list[DistinctCall] = dataclasses.field(default_factory=list)
    reached: set[int] = dataclasses.field(default_factory=set)  # The outputs that got a gradient.


def writable_copy(arguments: Arguments) -> tuple[Arguments, list[torch.Tensor]]:
    """A copy that a model may change in place, and the leaves behind it."""
    copier = TimingCopier()
    leafy = copier.copy(arguments)
    return ArgumentCopier({id(leaf) for leaf in copier.leaves}).copy(leafy), copier.leaves


class ArgumentCopier(TimingCopier):
    """Copies containers, and clones the tensors whose ids are `written`."""

    def __init__(self, written: set[int]) -> None:
        super().__init__()
        self._written = written

    def _tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.clone() if id(tensor) in self._written else tensor

    def _module(self, module: nn.Module) -> Any:
        return module


class CallRecorder:
    """`layers` are the modules of a model's copy, the model first."""

    def __init__(self, layers: list[nn.Module]) -> None:
        self.calls: list[Call] = []
        self.distinct_calls: dict[Hashable, DistinctCall] = {}  # Inner calls come first.
        self.devices: set[torch.device] = set()
        self._layers = layers
        self._open: list[int] = []
        self._thread = threading.get_ident()
        self._unhook = ExitStack()
        self._signatures = [work_signature(module) for module in layers]

    def run(
        self,
        arguments: Arguments,
        weights: list[torch.Tensor],
        loss: Callable[[Any], torch.Tensor] | None,
    ) -> None:
        (args, kwargs), inputs = writable_copy(arguments)
        with self._unhook:
            # `forward` is wrapped, since hooks would switch a transformer's fused path off.
            with ExitStack() as unwrap:
                for layer, module in enumerate(self._layers):
                    state = vars(module)
                    if "forward" in state:
                        unwrap.callback(state.__setitem__, "forward", state["forward"])
                    elif hasattr(module, "forward"):
                        unwrap.callback(state.pop, "forward")
                    else:
                        continue
                    state["forward"] = functools.partial(self._call, layer, module.forward)
                output = self._layers[0](*args, **kwargs)
            root = root_of(output, loss) if torch.is_grad_enabled() else None
            if root is not None:
                with Modes.now().for_backward().entered():
                    Backward([*weights, *inputs]).first(root)

    def _call(self, layer: int, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() != self._thread:
            return forward(*args, **kwargs)
        call, modes = Call(layer, self._open[-1] if self._open else None), Modes.now()
        with torch.inference_mode(False):
            given, kept = work_signature((args, kwargs)), _InputCopier().copy((args, kwargs))
        before = [(one, one.grad_fn) for one in tensors_in((args, kwargs))]
        self._open.append(len(self.calls))
        self.calls.append(call)
        try:
            output = forward(*args, **kwargs)
        finally:
            self._open.pop()
        outputs = outputs_in(output)
        shapes = tuple(one.shape for one in outputs if is_dense(one))
        key = (self._signatures[layer], given, modes, shapes, tuple(call.inner))
        distinct = call.distinct = self.distinct_calls.setdefault(
            key, DistinctCall(layer, self._layers[layer], kept, modes)
        )
        if call.caller is not None:
            self.calls[call.caller].inner.append(distinct)
        self.devices |= accelerators_of([*outputs, *(one for one, _ in before)])
        for index, one in enumerate(outputs):
            passed_on = any(one is old and one.grad_fn is node for old, node in before)
            if one.grad_fn is not None and not passed_on:
                self._await_gradient(call, distinct, index, one)
        return output

    def _await_gradient(
        self, call: Call, distinct: DistinctCall, index: int, output: torch.Tensor
    ) -> None:
        watched, shape = output, None
        # A view loses its hook if it is later changed in place, so hook its base where possible.
        base = compat.base_of(output) if is_dense(output) and output.is_contiguous() else None
        if (
            base is not None
            and base.grad_fn is not None
            and base.is_contiguous()
            and (base.dtype, base.numel()) == (output.dtype, output.numel())
        ):
            watched, shape = base, output.shape

        def keep(gradient: torch.Tensor | None) -> None:
            if gradient is None:
                return
            call.reached.add(index)
            if index not in distinct.gradients:
                distinct.gradients[index] = clone_strided(
                    gradient if shape is None else gradient.reshape(shape)
                )

        self._unhook.callback(watched.register_hook(keep).remove)


class _InputCopier(TimingCopier):
    """Copies arguments, but not a module among them, whose `forward` is wrapped just now."""

    def _module(self, module: nn.Module) -> Any:
        return module
