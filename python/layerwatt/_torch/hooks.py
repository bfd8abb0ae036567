"""Watches torch from outside: it wraps a few of torch's own entry points, never a user's object.

One set of wrappers serves all the profiles that are open, and the last to close takes it away.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.autograd.profiler import record_function
from torch.utils.data import DataLoader

from layerwatt._core import Activity
from layerwatt._torch import private
from layerwatt._torch.calls import Calls, Listener
from layerwatt._torch.tensors import tensors_in

Function = Callable[..., Any]

# True only to Dynamo, as it reads a function: a wrapper then shows it the bare call.
_is_tracing = torch.compiler.is_dynamo_compiling
_OPTIMIZER = Activity.OPTIMIZER  # Looking up an enum's member is slow.


class _StandInThread(threading.local):
    call: Function | None = None  # Set while this thread runs a stand-in, which no profile sees.


stand_in_thread = _StandInThread()


class Patch:
    """Replaces an attribute, and restores it unless someone else has replaced it since."""

    def __init__(
        self,
        slot: private.Slot,
        wrap: Callable[[Function], Function],
        store_as: Callable[[Function], Any] = lambda wrapper: wrapper,
    ) -> None:
        """`store_as` makes what is stored for the wrapper, such as a descriptor."""
        self._slot = slot
        self._original = getattr(*slot)
        # As it is stored: a method of a C++ class binds to no instance once it has been looked up.
        self._stored = vars(slot.owner).get(slot.name)
        self._wrapper = functools.wraps(self._original)(private.never_compile(wrap(self._original)))
        self._replacement = store_as(self._wrapper)

    def apply(self) -> None:
        if getattr(*self._slot) == self._original:
            setattr(*self._slot, self._replacement)

    def lift(self) -> None:
        if getattr(*self._slot) is not self._wrapper:
            return
        if self._stored is None:
            delattr(*self._slot)
        else:
            setattr(*self._slot, self._stored)


def _roots_of(outputs: Any) -> Iterator[Any]:
    """The autograd nodes at which a backward pass starts."""
    for one in outputs if isinstance(outputs, (tuple, list)) else ():
        node = one.grad_fn if isinstance(one, torch.Tensor) else getattr(one, "node", None)
        if node is not None:
            yield node


class _OpenSteps(threading.local):
    def __init__(self) -> None:
        self.optimizers: dict[int, object] = {}  # By the id of the step's `record_function`.


class Hooks:
    """The wrappers. With no listeners they only pass calls on, should any outlive their removal."""

    def __init__(self) -> None:
        self.listeners: tuple[Listener, ...] = ()
        self._module_calls = Calls()
        self._compiling = 0
        self._has_inductor = False
        self._steps = _OpenSteps()
        self._calls = Patch(
            private.Slot(nn.Module, "__call__"),
            self._module_calls.wrap,
            self._module_calls.speed_up,
        )
        wanted: list[tuple[private.Slot | None, Callable[[Function], Function]]] = [
            (private.engine if private.next_sequence else None, self._wrap_engine),
            (private.Slot(DataLoader, "__iter__"), self._wrap_input),
            (private.next_batch, self._wrap_input),
            (private.Slot(record_function, "__enter__"), self._wrap_range_start),
            (private.Slot(record_function, "__exit__"), self._wrap_range_end),
            (private.compile_ends and private.compile_starts, self._wrap_compile_start),
            (private.compile_starts and private.compile_ends, self._wrap_compile_end),
            (private.compiled_switch, self._wrap_compiled_switch),
            (private.work_wait, self._wrap_wait),
            (private.buffer_broadcast, self._wrap_wait),
        ]
        self._patches = [self._calls] + [Patch(slot, wrap) for slot, wrap in wanted if slot]

    def install(self) -> None:
        self._add_inductor()
        for patch in self._patches:
            patch.apply()

    def _add_inductor(self) -> None:
        """Inductor is slow to import, so this waits until the job has done so."""
        if not self._has_inductor and (slot := private.generated_graph_call()):
            self._has_inductor = True
            self._patches.append(Patch(slot, self._wrap_generated_graph))
            self._patches[-1].apply()

    def serve(self, listeners: tuple[Listener, ...]) -> None:
        self.listeners = listeners
        self._module_calls.serve(listeners)

    def remove(self) -> None:
        self.serve(())
        for patch in self._patches:
            patch.lift()

    @private.never_compile
    def _enter(self, activity: Activity, token: int) -> None:
        for listener in self.listeners:
            listener.capture.enter(activity, token)

    @private.never_compile
    def _leave(self, token: int) -> None:
        for listener in self.listeners:
            listener.capture.leave(token)

    def _wrap_engine(self, original: Function) -> Function:
        begin = private.uncompiled(self._begin_backward)
        watch_end = torch.compiler.disable(self._watch_final_callbacks)

        def run_backward(outputs: Any, /, *args: Any, **kwargs: Any) -> Any:
            if _is_tracing() or self._compiling or stand_in_thread.call is not None:
                return original(outputs, *args, **kwargs)
            listeners, hooks = self.listeners, []
            try:
                begin(listeners, hooks, outputs, args, kwargs)
                if private.is_distributed():
                    hooks += watch_end(outputs)
                return original(outputs, *args, **kwargs)
            finally:
                for listener in listeners:
                    listener.capture.end_backward(id(hooks))
                for hook in hooks:
                    hook.remove()

        return run_backward

    @staticmethod
    def _begin_backward(
        listeners: tuple[Listener, ...], hooks: list[Any], outputs: Any, args: Any, kwargs: Any
    ) -> None:
        """`hooks` names the pass, and takes the handles of the hooks that it needs."""
        whole = not (args[3] if len(args) > 3 else kwargs.get("inputs"))
        accumulates = bool(kwargs.get("accumulate_grad", True))
        for listener in listeners:
            capture, session = listener.capture, listener.session
            if private.compiled_autograd_is_on():
                session.warn("compiled_autograd")
                continue
            is_slow = capture.wants_saved_bytes or not listener.observes
            try:
                not_saved = None
                if is_slow and capture.wants_saved_bytes:
                    capture.enter(Activity.PROFILER, id(kwargs))
                    with private.no_modes():
                        seeds = args[0] if args else kwargs.get("grad_tensors")
                        not_saved = [*listener.layers.state(), *tensors_in(seeds)]
                    capture.leave(id(kwargs))
                has_spans = capture.begin_backward(
                    id(hooks), whole, accumulates, not uses_accelerator(), not_saved
                )
                if has_spans and not listener.observes:
                    capture.enter(Activity.PROFILER, id(kwargs))
                    capture.hook_nodes(list(_roots_of(outputs)), hooks)
            except Exception as error:  # noqa: BLE001 - the job goes on
                session.warn("backward_not_followed", type(error).__name__)
            finally:
                if is_slow:
                    capture.leave(id(kwargs))

    def _watch_final_callbacks(self, outputs: Any) -> list[Any]:
        """DDP and FSDP wait for their gradients in callbacks that the engine runs last, in the
        order of their queue. One is queued ahead of theirs, and queues another behind.
        """
        root = next(_roots_of(outputs), None)
        if root is None or private.queue_callback is None or not self.listeners:
            return []
        token = id(root)

        @private.never_compile
        def enter() -> None:
            self._enter(Activity.COLLECTIVE, token)
            private.queue_callback(functools.partial(self._leave, token))

        queue = private.never_compile(lambda _: private.queue_callback(enter))
        return [root.register_prehook(queue)]

    def _wrap_input(self, original: Function) -> Function:
        return self._wrap_activity(Activity.INPUT, original)

    # Every blocking collective ends in `Work.wait`, under whatever name the job imported it.
    def _wrap_wait(self, original: Function) -> Function:
        return self._wrap_activity(Activity.COLLECTIVE, original)

    def _wrap_activity(self, activity: Activity, original: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            if _is_tracing():
                return original(*args, **kwargs)
            try:
                self._enter(activity, id(kwargs))
                return original(*args, **kwargs)
            finally:
                self._leave(id(kwargs))

        return call

    # Optimizers mark their work as ranges for torch's profiler. Their global hooks would serve, but
    # a compiled optimizer is recompiled when those change, and a step that raises calls none.
    def _wrap_range_start(self, original: Function) -> Function:
        def start(scope: record_function) -> Any:
            if not _is_tracing() and str(scope.name).startswith(private.OPTIMIZER_RANGE):
                if scope.name.startswith(private.STEP_RANGE):
                    self._steps.optimizers[id(scope)] = sys._getframe(1).f_locals.get("self")
                for listener in self.listeners:
                    listener.capture.enter(_OPTIMIZER, id(scope))
            return original(scope)

        return start

    def _wrap_range_end(self, original: Function) -> Function:
        note = private.uncompiled(self._note_optimizer)

        def end(scope: record_function, error: object, *rest: object) -> Any:
            result = original(scope, error, *rest)
            if _is_tracing() or not str(scope.name).startswith(private.OPTIMIZER_RANGE):
                return result
            token = id(scope)
            steps = self._steps.optimizers
            is_step = token in steps
            optimizer = steps.pop(token, None)
            for listener in self.listeners:
                listener.capture.leave(token)
                # One optimizer's step may call another's, or its base class's.
                if is_step and error is None and not steps:
                    listener.capture.optimizer_stepped(id(optimizer) >> 4 & 0xFFFFFFFF)
                    if listener.rules and id(optimizer) not in listener.layers.optimizers:
                        note(listener, optimizer)
                    if listener.window is not None:
                        listener.window.after_step(optimizer)
            return result

        return end

    @staticmethod
    def _note_optimizer(listener: Listener, optimizer: object) -> None:
        listener.capture.enter(Activity.PROFILER, id(optimizer))
        try:
            with contextlib.suppress(Exception):  # Its state is then unknown.
                listener.layers.add_optimizer(optimizer)
        finally:
            listener.capture.leave(id(optimizer))

    def _wrap_generated_graph(self, original: Function) -> Function:
        def call(*args: Any) -> Any:
            for listener in self.listeners:
                listener.capture.note_generated_kernels()
            return original(*args)

        return call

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
                self._add_inductor()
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


def _initialized_check(backend: str) -> Callable[[], bool]:
    return getattr(getattr(torch, backend, None), "is_initialized", bool)


def is_initialized(backend: str) -> bool:
    return bool(_initialized_check(backend)())


_xpu_is_initialized = _initialized_check("xpu")
_mtia_is_initialized = _initialized_check("mtia")


def uses_accelerator() -> bool:
    return bool(torch.cuda.is_initialized() or _xpu_is_initialized() or _mtia_is_initialized())
