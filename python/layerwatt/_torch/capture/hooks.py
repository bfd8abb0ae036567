"""The wrappers that report backward passes, optimizer steps, input, collectives and compiling.

They wrap torch's own entry points, never a user's object. One set serves all the profiles that are
open, and the last profile to close removes it.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch.autograd.profiler import record_function

from layerwatt._core import Activity
from layerwatt._keras.torch_backend import keras_patches
from layerwatt._torch import compat
from layerwatt._torch.backends import uses_accelerator
from layerwatt._torch.capture.module_calls import Listener, ModuleCalls
from layerwatt._torch.compiled.hooks import InductorHooks
from layerwatt._torch.counting_thread import counting_thread
from layerwatt._torch.patching import Function, Target, Wrap
from layerwatt._torch.tensors import tensors_in

# True only while Dynamo traces. A wrapper then only calls the original, to stay out of the graph.
_is_tracing = torch.compiler.is_dynamo_compiling
_OPTIMIZER = Activity.OPTIMIZER  # Looking up an enum's member is slow.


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
    """The wrappers. One that another tool has wrapped in turn cannot be removed, so with no
    listeners each only calls its original."""

    def __init__(self) -> None:
        self.listeners: tuple[Listener, ...] = ()
        self._module_calls = ModuleCalls()
        self._compiling = 0
        self._inductor = InductorHooks(lambda: [one.graphs for one in self.listeners])
        self._steps = _OpenSteps()
        self._calls = compat.uncompiled_patch(
            Target.MODULE_CALL, self._module_calls.wrap, self._module_calls.with_fast_path
        )
        wraps: dict[Target, Wrap] = {
            Target.LOADER_ITER: self._wrap_input,
            Target.LOADER_NEXT: self._wrap_input,
            Target.RANGE_ENTER: self._wrap_range_start,
            Target.RANGE_EXIT: self._wrap_range_end,
            Target.SET_EVAL_FRAME: self._wrap_compiled_switch,
            Target.WORK_WAIT: self._wrap_wait,
            Target.BUFFER_BROADCAST: self._wrap_buffer_broadcast,
            Target.GRAPH_REPLAY: self._wrap_replay,
        }
        wraps |= {one: self._wrap_wait for one in Target if ":ProcessGroup." in one.value}
        if compat.next_sequence is not None:
            wraps[Target.RUN_BACKWARD] = self._wrap_engine
        if Target.COMPILE_START.exists() and Target.COMPILE_END.exists():
            wraps[Target.COMPILE_START] = self._wrap_compile_start
            wraps[Target.COMPILE_END] = self._wrap_compile_end
        self._patches = [self._calls, *(compat.uncompiled_patch(*one) for one in wraps.items())]
        self._patches += keras_patches()

    def install(self) -> None:
        self._inductor.install()
        for patch in self._patches:
            patch.apply()

    def set_listeners(self, listeners: tuple[Listener, ...]) -> None:
        self.listeners = listeners
        self._module_calls.set_listeners(listeners)

    def remove(self) -> None:
        self.set_listeners(())
        self._inductor.remove()
        for patch in self._patches:
            patch.remove()

    @compat.never_compile
    def _enter(self, activity: Activity, token: int) -> None:
        for listener in self.listeners:
            listener.capture.enter(activity, token)

    @compat.never_compile
    def _leave(self, token: int) -> None:
        for listener in self.listeners:
            listener.capture.leave(token)

    def _wrap_engine(self, original: Function) -> Function:
        begin = compat.uncompiled(self._begin_backward)
        watch_end = torch.compiler.disable(self._watch_final_callbacks)

        def run_backward(outputs: Any, /, *args: Any, **kwargs: Any) -> Any:
            if _is_tracing() or self._compiling or counting_thread.call is not None:
                return original(outputs, *args, **kwargs)
            listeners = self.listeners
            hooks: list[Any] = []
            try:
                begin(listeners, hooks, outputs, args, kwargs)
                if compat.is_distributed():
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
        """The id of `hooks` identifies the pass. Handles added to it are removed when it ends."""
        whole = not (args[3] if len(args) > 3 else kwargs.get("inputs"))
        accumulates = bool(kwargs.get("accumulate_grad", True))
        for listener in listeners:
            capture, session = listener.capture, listener.session
            if compat.compiled_autograd_is_on():
                session.warn("compiled_autograd")
                continue
            measures = whole and capture.wants_saved_bytes
            is_slow = measures or not listener.observes
            try:
                not_saved = None
                if measures:
                    capture.enter(Activity.PROFILER, id(kwargs))
                    with compat.no_modes():
                        seeds = args[0] if args else kwargs.get("grad_tensors")
                        weights = listener.layers.state(capture.saved_bytes_roots())
                        not_saved = [*weights, *tensors_in(seeds)]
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
        """Times the wait for other ranks' gradients, which DDP and FSDP do in the engine's final
        callbacks. Those run in order, so ours is queued first and queues its own end last.
        """
        root = next(_roots_of(outputs), None)
        if root is None or compat.queue_callback is None or not self.listeners:
            return []
        token = id(root)

        @compat.never_compile
        def enter() -> None:
            self._enter(Activity.COLLECTIVE, token)
            compat.queue_callback(functools.partial(self._leave, token))

        queue = compat.never_compile(lambda _: compat.queue_callback(enter))
        return [root.register_prehook(queue)]

    def _wrap_input(self, original: Function) -> Function:
        return self._wrap_activity(Activity.INPUT, original)

    def _wrap_buffer_broadcast(self, original: Function) -> Function:
        return self._wrap_activity(Activity.COLLECTIVE, original)

    # Every collective goes through these methods, under whatever name the job imported it.
    def _wrap_wait(self, original: Function) -> Function:
        def method(this: object, /, *args: Any, **kwargs: Any) -> Any:
            if _is_tracing():
                return original(this, *args, **kwargs)
            try:
                self._enter(Activity.COLLECTIVE, id(kwargs))
                return original(this, *args, **kwargs)
            finally:
                self._leave(id(kwargs))

        # For a subclass written in Python, pybind11 takes this for an override, and would call it
        # without end unless the running frame has the method's name.
        method.__code__ = method.__code__.replace(co_name=original.__name__)
        return method

    def _wrap_replay(self, original: Function) -> Function:
        timed = self._wrap_activity(Activity.GRAPH, original)

        def replay(*args: Any, **kwargs: Any) -> Any:
            for listener in () if _is_tracing() else self.listeners:
                if listener.cuda is not None:
                    listener.cuda.note_replay()
                if listener.window is not None and args:
                    listener.window.before_replay(args[0], listener.capture.is_idle)
            return timed(*args, **kwargs)

        compat.never_compile(timed)
        return replay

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

    # Steps are found by the profiler ranges that optimizers open. torch's global optimizer hooks
    # will not do: adding one recompiles a compiled optimizer, and none runs if a step raises.
    def _wrap_range_start(self, original: Function) -> Function:
        def start(scope: record_function) -> Any:
            if not _is_tracing() and str(scope.name).startswith(compat.OPTIMIZER_RANGE):
                if scope.name.startswith(compat.STEP_RANGE):
                    self._steps.optimizers[id(scope)] = sys._getframe(1).f_locals.get("self")
                for listener in self.listeners:
                    listener.capture.enter(_OPTIMIZER, id(scope))
            return original(scope)

        return start

    def _wrap_range_end(self, original: Function) -> Function:
        note = compat.uncompiled(self._note_optimizer)

        def end(scope: record_function, error: object, *rest: object) -> Any:
            result = original(scope, error, *rest)
            if _is_tracing() or not str(scope.name).startswith(compat.OPTIMIZER_RANGE):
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
                    known = listener.layers.state_lengths.get(id(optimizer), -1)
                    if listener.rules and known < len(getattr(optimizer, "state", ())):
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

    # Dynamo compiles with the module wrapper removed, so its graphs and guards are those of an
    # unprofiled run, and nothing is compiled again when the profile closes.
    def _wrap_compile_start(self, original: Function) -> Function:
        def start(*args: Any) -> Any:
            self._compiling += 1
            self._calls.remove()
            self._enter(Activity.COMPILE, id(self))
            return original(*args)

        return start

    def _wrap_compile_end(self, original: Function) -> Function:
        def end(*args: Any) -> Any:
            self._leave(id(self))
            self._compiling = max(0, self._compiling - 1)
            if self.listeners and not self._compiling:
                self._calls.apply()
                self._inductor.install()
            return original(*args)

        return end

    def _wrap_compiled_switch(self, original: Function) -> Function:
        is_compiled_call = compat.never_compile(compat.is_compiled_call)

        def switch(callback: object) -> Any:
            caller = sys._getframe(1)
            if caller.f_globals.get("__name__") == "layerwatt._auto":  # It has just started us.
                caller = sys._getframe(2)
            if is_compiled_call(caller):
                self._leave(id(caller))
                if callable(callback):
                    self._enter(Activity.COMPILED, id(caller))
            return original(callback)

        return switch
