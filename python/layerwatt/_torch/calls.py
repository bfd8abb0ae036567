"""The wrapper around `nn.Module.__call__`. The extension takes the usual calls in its place."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import nn

from layerwatt._core import TOP_LEVEL, WANTS_OUTPUT, Activity, Capture, ModuleCall, Session
from layerwatt._torch import private

if TYPE_CHECKING:
    from layerwatt._torch.layers import Layers
    from layerwatt._torch.rule_calls import RuleCalls
    from layerwatt._torch.stepped_window import SteppedWindow

Function = Callable[..., Any]

_PROFILER = Activity.PROFILER  # Looking up an enum's member is slow.
_FLAG_BITS = (TOP_LEVEL | WANTS_OUTPUT).bit_length()


class Listener(NamedTuple):
    """One open profile."""

    capture: Capture
    session: Session
    layers: Layers
    observes: bool  # Whether torch reports its nodes and operators, through the adapter.
    loss: int  # The id of the loss module.
    on_loss: Callable[[object], None]
    rules: RuleCalls | None  # None unless it counts.
    window: SteppedWindow | None


# `enter`, `leave` and the listeners. `enter` gives all their flags in one number, the first lowest.
_Route = tuple[
    Callable[[nn.Module, Any, Any], int], Callable[[Any, Any], None], tuple[Listener, ...]
]


def _route_to(listeners: tuple[Listener, ...]) -> _Route:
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
    def leave(token: Any, output: Any) -> None:
        for leave_one in leaves:
            leave_one(token, output)

    return enter, leave, listeners


@private.uncompiled
def _show_output(
    listeners: tuple[Listener, ...], wishes: int, module: nn.Module, call: tuple[Any, Any, Any]
) -> None:
    """`call` is the module's arguments, its keywords and its output."""
    for listener in listeners:
        if wishes & WANTS_OUTPUT and id(module) == listener.loss:
            listener.on_loss(call[2])
        elif wishes & WANTS_OUTPUT and listener.rules is not None:
            listener.capture.enter(_PROFILER, id(call))
            macs = listener.rules.layer(module, *call)
            listener.capture.leave(id(call))
            listener.capture.apply_rule(id(call[1]), *macs)
        wishes >>= _FLAG_BITS


class Calls:
    """Tells the listeners of each module's call."""

    def __init__(self) -> None:
        self._quick: ModuleCall | None = None
        self._stands_in = False
        self.serve(())

    def serve(self, listeners: tuple[Listener, ...]) -> None:
        self._route = _route_to(listeners)
        if self._quick is not None:
            is_usual = len(listeners) == 1 and listeners[0].window is None
            self._quick.capture = listeners[0].capture if is_usual else None

    def speed_up(self, wrapper: Function) -> object:
        self._quick = ModuleCall(wrapper) if self._stands_in else None
        return self._quick or wrapper

    def wrap(self, original: Function) -> Function:
        # True only to Dynamo, as it reads a function: the wrapper then shows it the bare call.
        is_tracing = torch.compiler.is_dynamo_compiling
        # The wrapper can then take its place, and adds no frame to the stack.
        stands_in = self._stands_in = private.only_dispatches(original)

        def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if is_tracing():
                return original(module, *args, **kwargs)
            enter, leave, listeners = self._route
            # `kwargs` is new in each call, so it names the span wherever Ctrl-C lands. It also
            # stands in for the output of a call that has none.
            output: Any = kwargs
            try:
                wishes = enter(module, args, kwargs)
                if not stands_in:
                    output = original(module, *args, **kwargs)
                elif module._compiled_call_impl is not None:
                    output = module._compiled_call_impl(*args, **kwargs)
                else:
                    output = module._call_impl(*args, **kwargs)
                if wishes and wishes != TOP_LEVEL:
                    _show_output(listeners, wishes, module, (args, kwargs, output))
                return output
            finally:
                leave(kwargs, output)

        return call
