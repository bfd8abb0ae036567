"""The wrapper around `nn.Module.__call__`. Every layer passes through it, so it does little."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from types import MethodType
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import nn

from layerwatt._core import TOP_LEVEL, WANTS_OUTPUT, Activity, BackwardPass, Capture, Session
from layerwatt._torch import private

if TYPE_CHECKING:
    from layerwatt._torch.census import Census
    from layerwatt._torch.stepped_window import SteppedWindow

Function = Callable[..., Any]

_PROFILER = Activity.PROFILER  # Looking up an enum's member is slow.
_FLAG_BITS = (TOP_LEVEL | WANTS_OUTPUT).bit_length()


class Listener(NamedTuple):
    """One open profile."""

    capture: Capture
    session: Session
    backward_pass: Callable[[], BackwardPass]
    loss: int  # The id of the loss module.
    on_loss: Callable[[object], None]
    census: Census | None
    window: SteppedWindow | None


# `enter`, `leave` and the listeners. `enter` gives all their flags in one number, the first lowest.
_Route = tuple[Callable[[nn.Module, Any, Any], int], Callable[[Any], None], tuple[Listener, ...]]


def nodes_in(value: object, depth: int = 4) -> Iterator[Any]:
    """The autograd nodes behind the tensors in an argument or a result."""
    if isinstance(value, torch.Tensor):
        if (node := value.grad_fn) is not None:
            yield node
    elif isinstance(value, torch.autograd.graph.GradientEdge):
        yield value.node
    elif depth > 0 and dataclasses.is_dataclass(value) and not isinstance(value, type):
        for field in dataclasses.fields(value):
            yield from nodes_in(getattr(value, field.name, None), depth - 1)
    elif depth > 0 and isinstance(value, (tuple, list, Mapping)):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from nodes_in(part, depth - 1)


def _route_to(listeners: tuple[Listener, ...]) -> _Route:
    if len(listeners) == 1 and listeners[0].window is None:
        capture = listeners[0].capture
        return capture.enter_module, capture.leave_module, listeners

    enters = [listener.capture.enter_module for listener in listeners]
    leaves = [listener.capture.leave_module for listener in listeners]

    @private.never_compile
    def enter(module: nn.Module, args: Any, token: Any) -> int:
        wishes = 0
        for place, listener in enumerate(listeners):
            window = listener.window
            if window is not None and window.model == id(module):
                window.before_model()
            flags = enters[place](module, args, token)
            if flags & TOP_LEVEL and window is not None and window.model is None:
                window.model = id(module)
            wishes |= flags << place * _FLAG_BITS
        return wishes

    @private.never_compile
    def leave(token: Any) -> None:
        for leave_one in leaves:
            leave_one(token)

    return enter, leave, listeners


@private.uncompiled
def _before(
    listeners: tuple[Listener, ...], wishes: int, module: nn.Module, args: Any, kwargs: Any
) -> tuple[list[Listener], list[Function]]:
    """Gives those who want the call's output, and what is to be called once it has returned."""
    curious: list[Listener] = []
    pending: list[Function] = []
    for listener in listeners:
        if wishes & WANTS_OUTPUT:
            curious.append(listener)
        if wishes & TOP_LEVEL and listener.census is not None:
            listener.capture.enter(_PROFILER, id(pending))
            if later := listener.census.note(module, args, kwargs):
                pending.append(later)
            listener.capture.leave(id(pending))
        wishes >>= _FLAG_BITS
    return curious, pending


@private.uncompiled
def _observe(listener: Listener, module: nn.Module, output: object) -> None:
    if id(module) == listener.loss:
        listener.on_loss(output)
    elif torch.is_grad_enabled():
        try:
            listener.capture.tag_outputs(list(nodes_in(output)))
        except Exception as error:  # noqa: BLE001 - the job goes on
            listener.session.warn(
                f"A thread's backward cost may be misplaced: {type(error).__name__}."
            )


@private.uncompiled
def _finish(later: Function) -> None:
    later()


class Calls:
    """Tells the listeners of each module's call."""

    def __init__(self) -> None:
        self.serve(())

    def serve(self, listeners: tuple[Listener, ...]) -> None:
        self._route = _route_to(listeners)

    def wrap(self, original: Function) -> Function:
        # True only to Dynamo, as it reads a function: the wrapper then shows it the bare call.
        is_tracing = torch.compiler.is_dynamo_compiling
        # The wrapper can then take its place, and adds no frame to the stack.
        stands_in = private.only_dispatches(original)

        # The job's own code is never called from C++ here: a daemon thread that Python ends at its
        # exit could not unwind through that.
        def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if is_tracing():
                return original(module, *args, **kwargs)
            enter, leave, listeners = self._route
            try:
                # `kwargs` is new in each call, so it names the span wherever Ctrl-C lands.
                wishes = enter(module, args, kwargs)
                inner: Any
                if not stands_in:
                    inner = MethodType(original, module)
                elif (inner := module._compiled_call_impl) is None:
                    if not wishes and len(args) == 1 and not kwargs:
                        return module._call_impl(args[0])  # The usual call, by Python's quick way.
                    inner = module._call_impl
                if not wishes:
                    return inner(*args, **kwargs)
                curious, pending = _before(listeners, wishes, module, args, kwargs)
                output = inner(*args, **kwargs)
                for listener in curious:
                    _observe(listener, module, output)
            finally:
                leave(kwargs)
            for later in pending:
                _finish(later)
            return output

        return call
