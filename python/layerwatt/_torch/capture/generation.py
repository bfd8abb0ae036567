"""Records each `generate()` of transformers as regions: its prefill, its decode and the whole.

It wraps the library's own classes while a profile is open, and never imports it.
"""

from __future__ import annotations

import collections
import contextlib
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, ClassVar

import torch

from layerwatt import _core
from layerwatt._recording import Recording
from layerwatt._torch import compat
from layerwatt._torch.capture.tokens import Count, Tokens
from layerwatt._torch.patching import Function, Patch, Target, Wrap

_MODULE = Target.GENERATE.module
_is_tracing = torch.compiler.is_dynamo_compiling


class _Call:
    """One call of `generate()`. It waits in `finished` until its token counts reach the host."""

    finished: ClassVar[collections.deque[_Call]] = collections.deque()

    def __init__(self) -> None:
        self._sessions = [recording.session for recording in tuple(Recording.open)]
        self._begin = _core.now()
        self._split: int | None = None
        self._split_is_final = False
        self._end = 0
        self._tokens: Tokens | None = None
        self._counts: list[Count] = [0, 0, 0]
        self._copies: list[torch.cuda.Event] = []

    @contextlib.contextmanager
    def _counting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 - the job goes on
            self._tokens, self._counts = None, [0, 0, 0]
            self._warn(f"could not be counted ({type(error).__name__})")

    def _warn(self, what: str) -> None:
        for session in self._sessions:
            session.warn("tokens_uncounted", what)

    def start(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        with self._counting():
            model = args[0] if args else kwargs["self"]
            self._tokens = Tokens(model, args[1] if args[1:] else kwargs.get("inputs"), kwargs)

    def after_mask(self, mask: Any, args: Any, kwargs: Any) -> None:
        with self._counting():
            if self._tokens is not None:
                self._tokens.note_mask(mask)

    def after_settings(self, _: Any, args: Any, kwargs: Any) -> None:
        with self._counting():
            if self._tokens is not None:
                length = kwargs["input_ids_seq_length"]
                self._tokens.note_settings(kwargs["generation_config"], length)

    def after_step(self, stops: Any, args: Any, kwargs: Any) -> None:
        self._split = self._split or _core.now()
        with self._counting():
            if self._tokens is not None:
                self._tokens.note_step(args[1] if args[1:] else kwargs["input_ids"], stops)

    def after_wait(self, *_: Any) -> None:
        """Ends the prefill: the loop has just waited for the GPU, to decide whether to go on."""
        if self._split is not None and not self._split_is_final:
            self._split, self._split_is_final = _core.now(), True
            if self._tokens is not None:
                self._tokens.end_first_step()

    def finish(self, result: Any) -> None:
        self._end = _core.now()
        tokens, self._tokens = self._tokens, None
        with self._counting():
            if tokens is not None and self._split is not None:
                new, decoded = tokens.new(result)
                self._counts = [self._fetch(count) for count in (new, tokens.prompt, decoded)]
                if isinstance(new, int) and new == 0:
                    self._warn("were not returned")
            elif tokens is not None and result is not None:
                self._warn("were made by a loop that cannot be followed")
        _Call.finished.append(self)
        flush(wait=False)

    def _fetch(self, count: Count) -> Count:
        if not isinstance(count, torch.Tensor) or not count.is_cuda:
            return count
        copy = count.to("cpu", non_blocking=True)
        self._copies.append(torch.cuda.current_stream(count.device).record_event())
        return copy

    def store(self, wait: bool) -> bool:
        new = prompt = decoded = 0
        with self._counting():
            if not wait and not all(copy.query() for copy in self._copies):
                return False
            for copy in self._copies:
                copy.synchronize()
            new, prompt, decoded = (max(0, int(count)) for count in self._counts)
        for session in self._sessions:
            session.add_region("generate.total", self._begin, self._end, new)
            if self._split is not None:
                session.add_region("generate.prefill", self._begin, self._split, prompt)
                session.add_region("generate.decode", self._split, self._end, decoded)
        return True


def flush(wait: bool = True) -> None:
    """Hands the finished calls to their sessions, before a report or the end of a profile."""
    with contextlib.suppress(IndexError):  # Other threads take from it too.
        for _ in range(len(_Call.finished)):
            call = _Call.finished.popleft()
            if not call.store(wait):
                _Call.finished.append(call)


class _Thread(threading.local):
    inside = False
    call: _Call | None = None  # None inside a nested call, such as an assistant model's.


_thread = _Thread()


def _wrap_generate(original: Function) -> Function:
    make = compat.uncompiled(_Call)
    start = compat.uncompiled(_Call.start)
    finish = compat.uncompiled(_Call.finish)

    def generate(*args: Any, **kwargs: Any) -> Any:
        if _is_tracing() or not Recording.open:
            return original(*args, **kwargs)
        outer = _thread.inside, _thread.call
        call = None if _thread.inside else make()
        result = None
        try:
            _thread.inside, _thread.call = True, call
            if call is not None:
                start(call, args, kwargs)
            result = original(*args, **kwargs)
        finally:
            _thread.inside, _thread.call = outer
            if call is not None:
                finish(call, result)
        return result

    return generate


def _then(note: Function) -> Wrap:
    """Wraps a function so that `note` gets this thread's call, the result and the arguments."""
    note = compat.uncompiled(note)

    def wrap(original: Function) -> Function:
        def function(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if not _is_tracing() and _thread.call is not None:
                note(_thread.call, result, args, kwargs)
            return result

        return function

    return wrap


class _Wrappers:
    """The wrappers, and a finder that puts them in place should the library be imported later."""

    current: ClassVar[_Wrappers | None] = None

    def __init__(self) -> None:
        self._patches: list[Patch] = []

    def install(self) -> None:
        if self._patches:  # Another finder may have asked this one in turn.
            return
        for target, wrap in (
            (Target.GENERATE, _wrap_generate),
            (Target.GENERATE_MASK, _then(_Call.after_mask)),
            (Target.GENERATE_SETTINGS, _then(_Call.after_settings)),
            (Target.GENERATE_WAIT, _then(_Call.after_wait)),
            (Target.GENERATE_STEP, _then(_Call.after_step)),
        ):
            if target.is_plain_method():
                self._patches.append(compat.uncompiled_patch(target, wrap))
                self._patches[-1].apply()

    def remove(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        for patch in self._patches:
            patch.remove()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _MODULE or self not in sys.meta_path:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (one.find_spec(name, path, target) for one in later if hasattr(one, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, self)  # type: ignore[assignment]
        return spec


class _Loader:
    """Wraps a module's loader, to apply the patches as soon as the module has been imported."""

    def __init__(self, loader: Any, wrappers: _Wrappers) -> None:
        self._loader = loader
        self._wrappers = wrappers

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if self._wrappers is _Wrappers.current:
            self._wrappers.install()


def attach() -> None:
    """Patches transformers, now or when it is imported. A second call does nothing."""
    if _Wrappers.current is not None:
        return
    _Wrappers.current = wrappers = _Wrappers()
    if sys.modules.get(_MODULE) is not None:
        wrappers.install()
    else:
        sys.meta_path.insert(0, wrappers)


def detach() -> None:
    """Leaves the library as it was."""
    wrappers, _Wrappers.current = _Wrappers.current, None
    if wrappers is not None:
        wrappers.remove()
    flush()


def _after_fork() -> None:
    _Call.finished.clear()
    detach()


os.register_at_fork(after_in_child=_after_fork)
