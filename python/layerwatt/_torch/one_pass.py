"""Runs a model's twin once, and keeps what each distinct call was given, forward and backward."""

from __future__ import annotations

import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import nn

from layerwatt._torch.backends import accelerators_of
from layerwatt._torch.likeness import likeness
from layerwatt._torch.tensors import tensors_in
from layerwatt._torch.twins import Backward, Twins, is_dense, outputs_in, root_of, values_of

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
_AUTOCAST_KINDS = ("cpu", "cuda", "xpu", "mps")


class Modes(NamedTuple):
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
class Case:
    """The first of some calls that do the same work."""

    layer: int
    module: nn.Module
    arguments: Arguments
    modes: Modes
    gradients: dict[int, torch.Tensor] = dataclasses.field(default_factory=dict)  # By output.


@dataclasses.dataclass(eq=False)
class Call:
    layer: int
    caller: int | None
    case: Case | None = None  # None if it raised, and its caller went on.
    inner: list[Case] = dataclasses.field(default_factory=list)
    reached: set[int] = dataclasses.field(default_factory=set)  # The outputs that got a gradient.


def writable(arguments: Arguments) -> tuple[Arguments, list[torch.Tensor]]:
    """A copy that a model may change in place, and the leaves behind it."""
    twins = Twins()
    leafy = twins.copy(arguments)
    return Fresh({id(leaf) for leaf in twins.leaves}).copy(leafy), twins.leaves


class Fresh(Twins):
    """Copies containers, and clones the tensors whose ids are `written`."""

    def __init__(self, written: set[int]) -> None:
        super().__init__()
        self._written = written

    def _tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.clone() if id(tensor) in self._written else tensor

    def _module(self, module: nn.Module) -> Any:
        return module


class OnePass:
    """`layers` are the modules of a twin, the model first."""

    def __init__(self, layers: list[nn.Module]) -> None:
        self.calls: list[Call] = []
        self.cases: dict[Hashable, Case] = {}  # Each after those inside it.
        self.devices: set[torch.device] = set()
        self._layers = layers
        self._open: list[int] = []
        self._thread = threading.get_ident()
        self._unhook = ExitStack()
        self._forms = [likeness(module) for module in layers]

    def run(
        self,
        arguments: Arguments,
        weights: list[torch.Tensor],
        loss: Callable[[Any], torch.Tensor] | None,
    ) -> None:
        (args, kwargs), inputs = writable(arguments)
        with self._unhook:
            # Not hooks, which would switch a transformer's fused path off.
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
            given, kept = likeness((args, kwargs)), _Keeper().copy((args, kwargs))
        before = [(one, one.grad_fn) for one in tensors_in((args, kwargs))]
        self._open.append(len(self.calls))
        self.calls.append(call)
        try:
            output = forward(*args, **kwargs)
        finally:
            self._open.pop()
        outputs = outputs_in(output)
        shapes = tuple(one.shape for one in outputs if is_dense(one))
        key = (self._forms[layer], given, modes, shapes, tuple(call.inner))
        case = call.case = self.cases.setdefault(key, Case(layer, self._layers[layer], kept, modes))
        if call.caller is not None:
            self.calls[call.caller].inner.append(case)
        self.devices |= accelerators_of([*outputs, *(one for one, _ in before)])
        for index, one in enumerate(outputs):
            passed_on = any(one is old and one.grad_fn is node for old, node in before)
            if one.grad_fn is not None and not passed_on:
                self._await_gradient(call, case, index, one)
        return output

    def _await_gradient(self, call: Call, case: Case, index: int, output: torch.Tensor) -> None:
        watched, shape = output, None
        # A view loses its hook if it is later changed in place. What it reshapes does not.
        base = output._base if is_dense(output) and output.is_contiguous() else None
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
            if index not in case.gradients:
                case.gradients[index] = values_of(
                    gradient if shape is None else gradient.reshape(shape)
                )

        self._unhook.callback(watched.register_hook(keep).remove)


class _Keeper(Twins):
    """Copies arguments, but not a module among them, which is wrapped for the moment."""

    def _module(self, module: nn.Module) -> Any:
        return module
