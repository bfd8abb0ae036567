"""Profiles a process under `layerwatt run`, from its first use of a model to its exit.

Until then it loads nothing more of torch, so launchers and data workers cost nothing and leave no
file.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, NoReturn

import torch
from torch import nn

from layerwatt._grid import to_core
from layerwatt._recording import Recording, watch
from layerwatt._regions import Region

Function = Callable[..., Any]
AroundImport = Callable[[str, Callable[[Callable[[], None]], None]], None]

_GENERATION = "transformers.generation.utils"


class _Tripwire:
    """Replaces a method until the recording starts."""

    def __init__(self, owner: type, name: str, trip: Callable[[], None]) -> None:
        self._owner = owner
        self._name = name
        self._trip = trip
        self._original: Function | None = None
        self._wrapper: Function | None = None

    def set(self) -> None:
        original = getattr(self._owner, self._name)

        @functools.wraps(original)
        def wrapper(this: object, /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or self._wrapper is not wrapper:
                return original(this, *args, **kwargs)
            outermost = getattr(self._owner, self._name) is wrapper
            self._trip()
            # The profile is to see this call too, but no one else is to see it twice.
            lifted = outermost and self._wrapper is not wrapper
            method = getattr(self._owner, self._name) if lifted else original
            return method(this, *args, **kwargs)

        self._original, self._wrapper = original, wrapper
        setattr(self._owner, self._name, wrapper)

    def lift(self) -> None:
        wrapper, self._wrapper = self._wrapper, None
        if getattr(self._owner, self._name) is wrapper:
            setattr(self._owner, self._name, self._original)


class _Gate:
    """Stands in for `Module.__call__`, and holds other threads' calls while `lock` is taken.

    Asked by way of the class, as Dynamo asks, it gives torch's own method.
    """

    def __init__(self, lock: threading.RLock) -> None:
        self._lock = lock
        self._pid = os.getpid()
        self._original = vars(nn.Module)["__call__"]

    def __get__(self, module: nn.Module | None, owner: type | None = None) -> Any:
        if module is not None and os.getpid() == self._pid:
            with self._lock:
                pass
        method = vars(nn.Module)["__call__"]
        return (self._original if method is self else method).__get__(module, owner)

    @contextlib.contextmanager
    def closed(self) -> Iterator[None]:
        nn.Module.__call__ = self  # type: ignore[assignment]
        try:
            yield
        finally:
            if vars(nn.Module)["__call__"] is self:
                nn.Module.__call__ = self._original  # type: ignore[method-assign]


class _StandardModules:
    """Keeps this thread's imports from running a script's own `profile.py` for Python's."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()
        self._hidden: list[str] = []
        self._finders = sys.meta_path

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in sys.stdlib_module_names or threading.get_ident() != self._thread:
            return None
        own = PathFinder.find_spec(name, sys.path[:1])
        if own is None or not own.has_location:
            return None
        spec = PathFinder.find_spec(name, sys.path[1:])
        if spec is not None:
            self._hidden.append(name)
        return spec

    def __enter__(self) -> None:
        sys.meta_path = [self, *sys.meta_path]  # A new list, as other threads may be reading it.

    def __exit__(self, *_: object) -> None:
        self._finders[:] = [finder for finder in sys.meta_path if finder is not self]
        sys.meta_path = self._finders
        for name in self._hidden:
            sys.modules.pop(name, None)


def _is_being_spawned() -> bool:
    """A spawned child runs the script's top level before it is told what it is for."""
    return bool(getattr(multiprocessing.current_process(), "_inheriting", False))


class _Automatic:
    def __init__(self, folder: str, warn: Callable[[str], None]) -> None:
        self._folder = folder
        self._warn = warn
        self._lock = threading.RLock()
        self._waiting = False
        self._recording: Recording | None = None
        self._tripwires = [
            _Tripwire(nn.Module, "__call__", self.start),
            _Tripwire(torch.optim.Optimizer, "__init__", self.start),
            _Tripwire(Region, "__enter__", self.start),
        ]

    def wait(self) -> None:
        self._waiting = True
        for tripwire in self._tripwires:
            tripwire.set()

    def start(self) -> None:
        with self._lock:
            if not self._waiting or _is_being_spawned():
                return
            self._waiting = False
            self._lift()
            if torch.utils.data.get_worker_info() is not None:
                return
            try:
                with _Gate(self._lock).closed(), _StandardModules():  # The imports take seconds.
                    importlib.import_module("torch._dynamo")
                    sample = float(os.environ.get("LAYERWATT_SAMPLE", "1"))
                    count = "LAYERWATT_NO_COUNT" not in os.environ
                    watcher = watch(None, None, count=count, sample=sample)
                self._recording = Recording(watcher, to_core(None), self._folder)
                # Now, so that it comes after the handler that takes the parent's hooks away.
                os.register_at_fork(after_in_child=self._after_fork)
            except Exception as error:  # noqa: BLE001 - the job goes on
                self._warn(f"Layers are not profiled, and the job goes on. {error}")

    def import_dynamo(self, run: Callable[[], None]) -> None:
        """Dynamo remembers Module's methods as it is imported, and must find torch's own."""
        self._lift()
        try:
            run()
        finally:
            if self._waiting:
                self.wait()

    def import_watcher(self, run: Callable[[], None]) -> None:
        """The script is opening a profile of its own, whose hooks go on top of this one's."""
        run()
        self.start()

    def import_generation(self, run: Callable[[], None]) -> None:
        """`generate()` begins before the first call of a module, and must be seen whole."""
        run()
        mixin = getattr(sys.modules.get(_GENERATION), "GenerationMixin", None)
        if mixin is not None and "generate" in vars(mixin):
            with self._lock:
                self._tripwires.append(_Tripwire(mixin, "generate", self.start))
                if self._waiting:
                    self._tripwires[-1].set()

    def _after_fork(self) -> None:
        """A forked child gets a recording of its own, should it use a model."""
        self._lock = threading.RLock()
        if self._recording is not None:
            self._recording = None
            self.wait()

    def wrap_exit(self, original: Callable[[int], NoReturn]) -> Callable[[int], NoReturn]:
        @functools.wraps(original)
        def leave(status: int) -> NoReturn:
            with contextlib.suppress(BaseException):
                if self._recording is not None:
                    self._recording.stop()
            original(status)

        return leave

    def _lift(self) -> None:
        for tripwire in self._tripwires:
            tripwire.lift()


def arm(around_import: AroundImport, warn: Callable[[str], None]) -> None:
    """Called by the launcher's sitecustomize, as soon as torch has been imported."""
    folder = os.environ.get("LAYERWATT_RUN")
    if not folder:
        return
    automatic = _Automatic(folder, warn)
    around_import("torch._dynamo", automatic.import_dynamo)
    around_import("layerwatt._torch.watcher", automatic.import_watcher)
    around_import(_GENERATION, automatic.import_generation)
    os._exit = automatic.wrap_exit(os._exit)  # type: ignore[assignment]
    automatic.wait()
