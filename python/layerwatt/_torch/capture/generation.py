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
from layerwatt._core import BatchSource
from layerwatt._recording import Recording
from layerwatt._torch import compat
from layerwatt._torch.capture.batches import main_input
from layerwatt._torch.capture.tokens import Count, Tokens
from layerwatt._torch.patching import Function, Patch, Target, Wrap

_MODULES = (Target.GENERATE.module, Target.WHISPER_GENERATE.module)
_is_tracing = torch.compiler.is_dynamo_compiling


class _Request:
    """What the user called once. It waits in `finished` until its token counts reach the host."""

    finished: ClassVar[collections.deque[_Request]] = collections.deque()

    def __init__(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.sessions = [recording.session for recording in tuple(Recording.open)]
        self.begin = _core.now()
        self.calls: list[_Call] = []
        self._end = 0
        self._last_token: int | None = None
        self._sequences: int | None = None
        with contextlib.suppress(Exception), compat.no_modes():
            prompt = main_input(args[1:], kwargs)
            self._sequences = None if prompt is None else len(prompt)

    def note_token(self, time: int) -> None:
        last, self._last_token = self._last_token, time
        for session in self.sessions:
            session.add_token_time(self.begin if last is None else last, time, last is None)

    def finish(self) -> None:
        self._end = _core.now()
        _Request.finished.append(self)
        flush(wait=False)

    def store(self, wait: bool) -> bool:
        if not wait and not all(call.has_counts() for call in self.calls):
            return False
        counts = [call.counts() for call in self.calls]
        new = sum(count[0] for count in counts)
        for session in self.sessions:
            session.add_region("generate.total", self.begin, self._end, new)
            session.add_batch(self._end, BatchSource.REQUESTS, self._sequences, new or None, None)
            begin = self.begin
            for call, (_, prompt, decoded) in zip(self.calls, counts, strict=True):
                end = self._end if call is self.calls[-1] else call.end
                if call.split is not None:
                    session.add_region("generate.prefill", begin, call.split, prompt)
                    session.add_region("generate.decode", call.split, end, decoded)
                begin = end
        self.calls.clear()
        return True


class _Call:
    """One run of the library's loop. Most requests have one."""

    def __init__(self, request: _Request) -> None:
        self._request = request
        self._stepped: int | None = None  # The end of a step whose token has not been noted.
        self.split: int | None = None
        self._split_is_final = False
        self.end = 0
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
        for session in self._request.sessions:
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
        self._note_token()
        self._stepped = _core.now()
        self.split = self.split or self._stepped
        with self._counting():
            if self._tokens is not None:
                self._tokens.note_step(args[1] if args[1:] else kwargs["input_ids"], stops)

    def after_wait(self, *_: Any) -> None:
        """Ends the prefill: the loop has just waited for the GPU, to decide whether to go on."""
        if self._stepped is not None:
            self._stepped = _core.now()
            self._note_token()
        if self.split is not None and not self._split_is_final:
            self.split, self._split_is_final = _core.now(), True
            if self._tokens is not None:
                self._tokens.end_first_step()

    def _note_token(self) -> None:
        if self._stepped is not None:
            self._request.note_token(self._stepped)
            self._stepped = None

    def finish(self, result: Any) -> None:
        self._note_token()
        self.end = _core.now()
        tokens, self._tokens = self._tokens, None
        with self._counting():
            if tokens is not None and self.split is not None:
                new, decoded = tokens.new(result)
                self._counts = [self._fetch(count) for count in (new, tokens.prompt, decoded)]
                if isinstance(new, int) and new == 0:
                    self._warn("were not returned")
            elif tokens is not None and result is not None:
                self._warn("were made by a loop that cannot be followed")
        self._request.calls.append(self)

    def _fetch(self, count: Count) -> Count:
        if not isinstance(count, torch.Tensor) or not count.is_cuda:
            return count
        copy = count.to("cpu", non_blocking=True)
        self._copies.append(torch.cuda.current_stream(count.device).record_event())
        return copy

    def has_counts(self) -> bool:
        with self._counting():
            return all(copy.query() for copy in self._copies)
        return True

    def counts(self) -> list[int]:
        """The new tokens, the prompt's, and those after the first step. It waits for them."""
        with self._counting():
            for copy in self._copies:
                copy.synchronize()
            return [max(0, int(count)) for count in self._counts]
        return [0, 0, 0]


def flush(wait: bool = True) -> None:
    """Hands the finished requests to their sessions, before a report or the end of a profile."""
    with contextlib.suppress(IndexError):  # Other threads take from it too.
        for _ in range(len(_Request.finished)):
            request = _Request.finished.popleft()
            if not request.store(wait):
                _Request.finished.append(request)


class _Thread(threading.local):
    request: _Request | None = None
    inside = False
    call: _Call | None = None  # None inside a nested call, such as an assistant model's.


_thread = _Thread()


def _wrap_request(original: Function) -> Function:
    make = compat.uncompiled(_Request)
    finish = compat.uncompiled(_Request.finish)

    @compat.never_compile
    def generate(*args: Any, **kwargs: Any) -> Any:
        if _is_tracing() or not Recording.open or _thread.request is not None:
            return original(*args, **kwargs)
        request = make(args, kwargs)
        try:
            _thread.request = request
            return original(*args, **kwargs)
        finally:
            _thread.request = None
            finish(request)

    return generate


def _wrap_generate(original: Function) -> Function:
    make = compat.uncompiled(_Call)
    start = compat.uncompiled(_Call.start)
    finish = compat.uncompiled(_Call.finish)

    @compat.never_compile
    def generate(*args: Any, **kwargs: Any) -> Any:
        if _is_tracing() or _thread.request is None:
            return original(*args, **kwargs)
        outer = _thread.inside, _thread.call
        call = None if _thread.inside else make(_thread.request)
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

    return _wrap_request(generate)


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
        self._patches: dict[Target, Patch] = {}

    def install(self) -> None:
        """Patches what has been imported since the last call."""
        for target, wrap in (
            (Target.GENERATE, _wrap_generate),
            (Target.WHISPER_GENERATE, _wrap_request),
            (Target.GENERATE_MASK, _then(_Call.after_mask)),
            (Target.GENERATE_SETTINGS, _then(_Call.after_settings)),
            (Target.GENERATE_WAIT, _then(_Call.after_wait)),
            (Target.GENERATE_STEP, _then(_Call.after_step)),
        ):
            if target not in self._patches and target.is_plain_method():
                self._patches[target] = compat.uncompiled_patch(target, wrap)
                self._patches[target].apply()

    def remove(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        for patch in self._patches.values():
            patch.remove()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _MODULES or self not in sys.meta_path:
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
    wrappers.install()
    if any(sys.modules.get(name) is None for name in _MODULES):
        sys.meta_path.insert(0, wrappers)


def detach() -> None:
    """Leaves the library as it was."""
    wrappers, _Wrappers.current = _Wrappers.current, None
    if wrappers is not None:
        wrappers.remove()
    flush()


def _after_fork() -> None:
    _Request.finished.clear()
    detach()


os.register_at_fork(after_in_child=_after_fork)
