"""Connects one session to torch for the length of a profile. The capture starts here."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import nn

from layerwatt._core import Activity, BatchSource, Capture, Counting, HolderKind, Session
from layerwatt._torch import adapter, compat, processor
from layerwatt._torch.backends import is_initialized
from layerwatt._torch.capture import generation
from layerwatt._torch.capture.batches import BatchReader, main_input, positional_mask
from layerwatt._torch.capture.cuda import CudaProbe, has_cuda
from layerwatt._torch.capture.hooks import Hooks
from layerwatt._torch.capture.layers import Layers
from layerwatt._torch.capture.module_calls import Listener
from layerwatt._torch.capture.rule_runner import RuleRunner
from layerwatt._torch.capture.stepped_window import SteppedWindow
from layerwatt._torch.compiled.graphs import CompiledGraphs
from layerwatt._torch.patching import Target
from layerwatt._torch.user_rules import UserRules

_PROFILER = Activity.PROFILER  # Looking up an enum's member is slow.
_NO_MODEL = 2**32 - 1


class _Shared:
    """The hooks that the open profiles of this process share."""

    lock: ClassVar[threading.RLock] = threading.RLock()
    hooks: ClassVar[Hooks | None] = None

    @classmethod
    def join(cls, listener: Listener) -> None:
        with cls.lock:
            if cls.hooks is None:
                cls.hooks = Hooks()
                cls.hooks.install()
                generation.attach()
            cls.hooks.set_listeners((*cls.hooks.listeners, listener))

    @classmethod
    def leave(cls, listener: Listener) -> None:
        with cls.lock:
            if cls.hooks is None:
                return
            cls.hooks.set_listeners(
                tuple(one for one in cls.hooks.listeners if one is not listener)
            )
            if not cls.hooks.listeners:
                cls.hooks.remove()
                cls.hooks = None
                generation.detach()

    @classmethod
    def after_fork(cls) -> None:
        """A forked child records nothing of its parent's."""
        cls.lock = threading.RLock()
        if cls.hooks is not None:
            cls.hooks.remove()
            cls.hooks = None


os.register_at_fork(after_in_child=_Shared.after_fork)


def _check_module(value: object, argument: str, remedy: str) -> None:
    if value is not None and not isinstance(value, nn.Module):
        raise TypeError(
            f"{argument} must be a torch.nn.Module, not {type(value).__name__}. {remedy}"
        )


class Instrumentation:
    """Feeds a session with the calls of one model, or of whatever modules run."""

    _listener: Listener | None = None
    _layers: Layers
    _batches: BatchReader
    _batches_seen = 0
    _cuda: CudaProbe | None = None
    _rank: str | None = None

    def __init__(
        self,
        model: nn.Module | None,
        loss: nn.Module | None,
        rules: UserRules | None,
        operators: int,
        sample: float,
    ) -> None:
        """Without `rules` it counts nothing."""
        _check_module(model, "model", "Give a run's folder as path=, or decorate with @profile().")
        _check_module(loss, "loss", "Wrap a function in a module, or leave it out.")
        self._model = model
        self._loss = loss
        self._rules = rules
        self._operators = operators
        self._sample = sample
        self._engine = adapter.engine()
        self._peaks = None if rules is None else processor.peaks(torch.get_num_threads())

    def attach(self, session: Session, on_loss: Callable[[object], None]) -> None:
        engine = self._engine
        rules = None if self._rules is None else RuleRunner(self._rules, session)
        counting = None
        if rules is not None and engine.problem is None:
            classes = torch.Tensor, nn.Parameter, nn.Module
            operators = list(rules.rules.operators)
            counting = Counting(
                *classes, engine.tensor_offset, compat.GLOBAL_HOOKS, operators, rules.operator
            )
        elif rules is not None:
            session.warn("no_adapter", engine.problem)
        if self._peaks is not None:
            session.note_processor(*self._peaks)
        self._batches = BatchReader(session)
        self._batches_seen, self._rank = 0, None
        resolve = torch.compiler.disable(self._resolve)
        capture = Capture(
            session, engine.address, resolve, compat.uncompiled(self._on_batch), counting
        )
        if has_cuda():
            self._cuda = CudaProbe(session, capture)
            capture.watch_cuda(self._cuda)
        self._layers = Layers(session, capture, self._model, self._rules)
        sample = functools.partial(capture.sample, self._sample)
        window = SteppedWindow(session, self._operators, sample) if self._operators else None
        if window is None:
            sample()
        observes = engine.problem is None
        self._listener = Listener(
            capture,
            session,
            self._layers,
            observes,
            id(self._loss),
            on_loss,
            rules,
            window,
            CompiledGraphs(session, capture, self._layers),
            self._cuda,
        )
        if self._loss is not None:
            self._layers.add_loss(self._loss)
        if self._model is not None:
            self._layers.add_root(self._model)
        for limitation in compat.limitations():
            session.warn("torch_unsupported", torch.__version__, limitation)
        self._note_unseen(session)
        _Shared.join(self._listener)

    def outline(self) -> list[tuple[str, int]]:
        """The names and ids of the model's direct children, and then of the model, by its type."""
        return [] if self._model is None else self._layers.outline(self._model)

    def refresh(self) -> None:
        """Brings the run's description of the model up to date."""
        if self._listener is None:
            return
        session = self._listener.session
        try:
            generation.flush()
            self._batches.flush()
            self._layers.refresh()
            self._listener.capture.store_memory()
            self._note_unseen(session)
        except Exception as error:  # noqa: BLE001 - the job goes on
            session.warn("model_changes_not_followed", type(error).__name__)

    def detach(self) -> None:
        if self._listener is None:
            return
        try:
            _Shared.leave(self._listener)
            if self._listener.window is not None:
                self._listener.window.close()
            self.refresh()
        finally:
            self._listener.capture.close()
            self._layers.close()
            self._listener = None

    def _resolve(self, module: nn.Module, nested: bool) -> None:
        try:
            self._layers.resolve(module, nested)
            if self._listener is not None:
                self._note_rank(self._listener.session)
        except Exception as error:  # noqa: BLE001 - the job goes on
            self._layers.ignore(module)
            if self._listener is not None:
                self._listener.session.warn(
                    "module_unreadable", type(module).__name__, type(error).__name__
                )

    def _on_batch(self, model: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        """The model's call has begun, so this work must be kept out of its time and counts."""
        if self._listener is None or not (args or kwargs):
            return
        capture = self._listener.capture
        has_graph = torch.is_grad_enabled()
        source = BatchSource.TRAINING_INPUT if has_graph else BatchSource.INFERENCE_INPUT
        self._batches_seen += 1
        try:
            capture.enter(_PROFILER, id(self))
            if self._batches_seen.bit_count() == 1:
                with contextlib.suppress(Exception):  # The reader reports it.
                    held = [main_input(args, kwargs)]
                    capture.declare_held(_NO_MODEL, HolderKind.ACTIVATIONS, held)
            if len(args) > 1:
                kwargs = {**positional_mask(model, args), **kwargs}
            self._batches.add(source, args, kwargs)
        finally:
            capture.leave(id(self))

    def _note_rank(self, session: Session) -> None:
        """Stores torch's rank, since ranks that `multiprocessing` starts have no RANK variable."""
        if self._rank is None and compat.is_distributed():
            self._rank = f"{torch.distributed.get_rank()} {torch.distributed.get_world_size()}"
            session.attach("rank", self._rank.encode())

    def _note_unseen(self, session: Session) -> None:
        roots = self._layers.roots()
        parameters = [one for root in roots for one in nn.Module.parameters(root)]
        kinds = {one.device.type for one in parameters} - {"cpu", "meta"}
        kinds |= {name for name in ("cuda", "xpu", "mtia") if is_initialized(name)}
        self._note_rank(session)
        on_cuda = False
        if self._cuda is not None:
            self._cuda.note(parameters)
            kinds.discard("cuda")
            on_cuda = self._cuda.in_use
        on_device = on_cuda or bool(kinds)
        # The host only queues a device's collectives, so only that device's clock can time them.
        hidden = bool(kinds or (self._cuda and self._cuda.failed)) or not Target.WORK_WAIT.exists()
        session.set_unseen(on_device, hidden and self._rank is not None)
        if kinds:
            session.warn("device_untimed", " and ".join(sorted(kinds)))
        elif roots and not (self._cuda and self._cuda.failed):
            session.declare_devices_known()
