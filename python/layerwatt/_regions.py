"""`region`: names a part of a run, so that reports give its time and energy."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from layerwatt import _core
from layerwatt._recording import Recording
from layerwatt._text import plain_text

_F = TypeVar("_F", bound=Callable[..., Any])


def add_region(name: str, begin: int) -> None:
    """Gives every open profile a region that ends now."""
    end = _core.now()
    for recording in tuple(Recording.open):
        recording.session.add_region(plain_text(name), begin, end, 0)


def _is_tracing() -> bool:
    """True only while Dynamo traces the caller."""
    compiler = sys.modules.get("torch.compiler")
    return compiler is not None and bool(compiler.is_dynamo_compiling())


class Region:
    """What `region()` returns. It may be entered again, and on several threads at once."""

    def __init__(self, name: str) -> None:
        self._name = name
        # However beginnings are paired with ends, the sum and the union of the times are the same.
        self._begins: list[int] = []

    def __enter__(self) -> None:
        if not _is_tracing():
            self._begins.append(_core.now())

    def __exit__(self, *_: object) -> None:
        if not _is_tracing() and self._begins:
            add_region(self._name, self._begins.pop())

    def __call__(self, function: _F) -> _F:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(
                f"The region {self._name!r} cannot decorate a generator, whose work is done after "
                "the call. Put a `with` block inside it, or around the loop that reads it."
            )

        def call(*args: Any, **kwargs: Any) -> Any:
            if _is_tracing():
                return function(*args, **kwargs)
            with self:
                return function(*args, **kwargs)

        async def call_and_wait(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        wrapper = call_and_wait if inspect.iscoroutinefunction(function) else call
        return cast("_F", functools.wraps(function)(wrapper))


def region(name: str) -> Region:
    """Names a `with` block, or each call of a function, so that reports give its time and energy.

    It does nothing where no profile is open, and inside code that `torch.compile` has compiled.
    """
    if not isinstance(name, str):
        raise TypeError(
            f'A region\'s name must be text, not {type(name).__name__}. Write region("eval").'
        )
    if not name:
        raise ValueError('A region\'s name cannot be empty. Write region("eval").')
    if _is_tracing():
        # Dynamo can resume after a graph break inside `nullcontext`, but not inside our own
        # context manager. While tracing, it also accepts `nullcontext` as a decorator.
        return contextlib.nullcontext()  # type: ignore[return-value]
    return Region(name)
