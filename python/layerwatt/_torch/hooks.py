"""Watches torch from outside: it wraps a few of torch's own entry points, never a user's object.

One set of wrappers serves all the profiles that are open, and the last to close takes it away.
"""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils.data import DataLoader

from layerwatt._core import Activity, BackwardPass, Capture, Session
from layerwatt._torch import private

Function = Callable[..., Any]

# True only to Dynamo, as it reads a function: a wrapper then shows it the bare call.
_is_tracing = torch.compiler.is_dynamo_compiling


class Listener(NamedTuple):
    capture: Capture
    session: Session
    loss: int  # The id of the loss module.
    on_loss: Callable[[object], None]


class _Patch:
    """Replaces an attribute, and restores it unless someone else has replaced it since."""

    def __init__(self, slot: private.Slot, wrap: Callable[[Function], Function]) -> None:
        self._slot = slot
        self._original = getattr(*slot)
        self._inherited = slot.name not in vars(slot.owner)
        self._wrapper = functools.wraps(self._original)(private.never_compile(wrap(self._original)))

    def apply(self) -> None:
        if getattr(*self._slot) == self._original:
            setattr(*self._slot, self._wrapper)

    def lift(self) -> None:
        if getattr(*self._slot) is not self._wrapper:
            return
        if self._inherited:
            delattr(*self._slot)
        else:
            setattr(*self._slot, self._original)


def _nodes_in(value: object, depth: int = 4) -> Iterator[Any]:
    """The autograd nodes behind the tensors in an argument or a result."""
    if isinstance(value, torch.Tensor):
        if value.grad_fn is not None:
            yield value.grad_fn
    elif isinstance(value, torch.autograd.graph.GradientEdge):
        yield value.node
    elif depth > 0 and isinstance(value, (tuple, list, Mapping)):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _nodes_in(part, depth - 1)


class _OpenSteps(threading.local):
    def __init__(self) -> None:
        self.frames: list[int] = []


class Hooks:
    """The wrappers. With no listeners they only pass calls on, should any outlive their removal."""

    def __init__(self) -> None:
        self.listeners: tuple[Listener, ...] = ()
        self._compiling = 0
        self._steps = _OpenSteps()
        self._calls = _Patch(private.Slot(nn.Module, "__call__"), self._wrap_call)
        waiting = functools.partial(self._wrap_activity, Activity.INPUT)
        optimizing = functools.partial(self._wrap_activity, Activity.OPTIMIZER)
        wanted: list[tuple[private.Slot | None, Callable[[Function], Function]]] = [
            (private.engine if private.next_sequence else None, self._wrap_engine),
            (private.Slot(DataLoader, "__iter__"), waiting),
            (private.next_batch, waiting),
            (private.Slot(Optimizer, "zero_grad"), optimizing),
            (private.compile_ends and private.compile_starts, self._wrap_compile_start),
            (private.compile_starts and private.compile_ends, self._wrap_compile_end),
            (private.compiled_switch, self._wrap_compiled_switch),
        ]
        self._patches = [self._calls] + [_Patch(slot, wrap) for slot, wrap in wanted if slot]
        self._handles: list[Any] = []

    def install(self) -> None:
        for patch in self._patches:
            patch.apply()
        self._handles.append(register_optimizer_step_pre_hook(self._before_step))
        self._handles.append(register_optimizer_step_post_hook(self._after_step))

    def remove(self) -> None:
        self.listeners = ()
        for patch in self._patches:
            patch.lift()
        while self._handles:
            self._handles.pop().remove()

    @private.never_compile
    def _enter(self, activity: Activity, token: int) -> None:
        for listener in self.listeners:
            listener.capture.enter(activity, token)

    @private.never_compile
    def _leave(self, token: int) -> None:
        for listener in self.listeners:
            listener.capture.leave(token)

    def _wrap_call(self, original: Function) -> Function:
        observe = torch.compiler.disable(self._observe)

        def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if _is_tracing():
                return original(module, *args, **kwargs)
            listeners = self.listeners
            curious: tuple[Listener, ...] = ()
            try:
                # `kwargs` is new in each call, so it names the span wherever Ctrl-C lands.
                for listener in listeners:
                    if listener.capture.enter_module(module, kwargs):
                        curious += (listener,)
                output = original(module, *args, **kwargs)
                for listener in curious:
                    observe(listener, module, output)
                return output
            finally:
                for listener in listeners:
                    listener.capture.leave_module(kwargs)

        return call

    @staticmethod
    def _observe(listener: Listener, module: nn.Module, output: object) -> None:
        if id(module) == listener.loss:
            listener.on_loss(output)
        elif torch.is_grad_enabled():
            try:
                listener.capture.tag_outputs(list(_nodes_in(output)))
            except Exception as error:  # noqa: BLE001 - the job goes on
                listener.session.warn(
                    f"A thread's backward cost may be misplaced: {type(error).__name__}."
                )

    def _wrap_engine(self, original: Function) -> Function:
        begin = torch.compiler.disable(self._begin_backward)
        end = torch.compiler.disable(self._end_backward)

        def run_backward(outputs: Any, /, *args: Any, **kwargs: Any) -> Any:
            if _is_tracing() or self._compiling:
                return original(outputs, *args, **kwargs)
            passes: list[BackwardPass] = []
            try:
                begin(passes, outputs, args[3] if len(args) > 3 else kwargs.get("inputs"))
                return original(outputs, *args, **kwargs)
            finally:
                end(passes)

        return run_backward

    def _begin_backward(self, passes: list[BackwardPass], outputs: Any, inputs: Any) -> None:
        for capture, session, *_ in self.listeners:
            if private.compiled_autograd_is_on():
                session.warn('Compiled autograd hides layers: backward is counted as "other".')
                continue
            try:
                passes.append(capture.backward_pass())
                # Given inputs, the engine skips nodes; given a device, it uses more threads.
                in_order = not inputs and not uses_accelerator()
                passes[-1].begin(list(_nodes_in(outputs)), in_order)
            except Exception as error:  # noqa: BLE001 - the job goes on
                passes[-1].end()
                session.warn(
                    f"A backward pass could not be followed ({type(error).__name__}), so it is "
                    'counted as "other".'
                )

    @staticmethod
    def _end_backward(passes: list[BackwardPass]) -> None:
        for backward in passes:
            backward.end()

    def _wrap_activity(self, activity: Activity, original: Function) -> Function:
        def call(owner: object, /, *args: Any, **kwargs: Any) -> Any:
            if _is_tracing():
                return original(owner, *args, **kwargs)
            self._close_finished_steps(sys._getframe())
            try:
                self._enter(activity, id(kwargs))
                return original(owner, *args, **kwargs)
            finally:
                self._leave(id(kwargs))

        return call

    @private.never_compile
    def _before_step(self, *_: object) -> None:
        if _is_tracing():
            return
        step = sys._getframe(1)
        self._close_finished_steps(step.f_back)
        self._steps.frames.append(id(step))
        self._enter(Activity.OPTIMIZER, id(step))

    @private.never_compile
    def _after_step(self, optimizer: Optimizer, *_: object) -> None:
        if _is_tracing():
            return
        self._close_finished_steps(sys._getframe(1).f_back)
        if not self._steps.frames:  # Otherwise it was called by another optimizer's step.
            for listener in self.listeners:
                listener.capture.optimizer_stepped(id(optimizer) >> 4 & 0xFFFFFFFF)

    @private.never_compile
    def _close_finished_steps(self, frame: FrameType | None) -> None:
        """Closes the steps not among `frame` and its callers; one that raises calls no hook."""
        steps = self._steps.frames
        running = set()
        while steps and frame is not None:
            running.add(id(frame))
            frame = frame.f_back
        while steps and steps[-1] not in running:
            self._leave(steps.pop())

    # Dynamo compiles with the module wrapper lifted, so its graphs and guards are those of an
    # unprofiled run, and nothing is compiled again when the profile closes.
    def _wrap_compile_start(self, original: Function) -> Function:
        def start(*args: Any) -> Any:
            self._compiling += 1
            self._calls.lift()
            self._enter(Activity.COMPILE, id(self))
            return original(*args)

        return start

    def _wrap_compile_end(self, original: Function) -> Function:
        def end(*args: Any) -> Any:
            self._leave(id(self))
            self._compiling = max(0, self._compiling - 1)
            if self.listeners and not self._compiling:
                self._calls.apply()
            return original(*args)

        return end

    def _wrap_compiled_switch(self, original: Function) -> Function:
        is_compiled_call = private.never_compile(private.is_compiled_call)

        def switch(callback: object) -> Any:
            caller = sys._getframe(1)
            if is_compiled_call(caller):
                self._leave(id(caller))
                if callable(callback):
                    self._enter(Activity.COMPILED, id(caller))
            return original(callback)

        return switch


def uses_accelerator() -> bool:
    backends = (getattr(torch, name, None) for name in ("cuda", "xpu", "mtia"))
    return any(getattr(backend, "is_initialized", bool)() for backend in backends)
