"""Reads and restores those of torch's process-wide settings that bear on speed."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

_FLAGS = {
    "cudnn": ("enabled", "benchmark", "deterministic"),
    "mkldnn": ("enabled",),
    # These come after the older setting for products, which overwrites them.
    **dict.fromkeys(
        ("cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul"), ("fp32_precision",)
    ),
}


def _accessors() -> Iterator[tuple[Callable[[], Any], Callable[[Any], None]]]:
    yield torch.get_num_threads, torch.set_num_threads
    yield torch.get_float32_matmul_precision, torch.set_float32_matmul_precision
    for path, names in _FLAGS.items():
        with contextlib.suppress(AttributeError):  # An older release has fewer.
            owner = functools.reduce(getattr, path.split("."), torch.backends)
            for name in names:
                yield (
                    functools.partial(getattr, owner, name),
                    functools.partial(setattr, owner, name),
                )


def _read(getter: Callable[[], Any]) -> Any:
    # torch refuses to read the older setting for products once the newer one contradicts it.
    with contextlib.suppress(AttributeError, RuntimeError):
        return getter()


def read_settings() -> list[Any]:
    return [_read(getter) for getter, _ in _accessors()]


def _write(values: Sequence[Any]) -> None:
    for (getter, setter), value in zip(_accessors(), values, strict=True):
        if value is not None and _read(getter) != value:  # Setting the threads empties caches.
            setter(value)


@contextlib.contextmanager
def under_settings(values: Sequence[Any]) -> Iterator[None]:
    """Afterwards the settings are as they were, even if the block has changed them."""
    before = read_settings()
    try:
        _write(values)
        yield
    finally:
        _write(before)
