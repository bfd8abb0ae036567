"""Reads how many samples and tokens a batch holds, from its shapes and its mask."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Mapping
from typing import Any

import torch

from layerwatt import _core
from layerwatt._core import BatchSource, Session
from layerwatt._readback import Readback, is_capturing
from layerwatt._torch import compat
from layerwatt._torch.tensors import tensors_in

_TOKEN_TYPES = (torch.int64, torch.int32)
_IMAGE_CHANNELS = (1, 3)


def main_input(args: Any, kwargs: Mapping[str, Any]) -> torch.Tensor | None:
    """The token ids if they are named, and else the first tensor."""
    if args and type(args[0]) is torch.Tensor:
        return args[0]
    named = (kwargs.get("input_ids"), kwargs.get("inputs_embeds"))
    found = tensors_in((*named, *args, *kwargs.values()), depth=3, into_objects=False)
    return next(found, None)


def positional_mask(model: object, args: Any) -> dict[str, Any]:
    """The `attention_mask` of `model(ids, mask)`, as a keyword argument."""
    with contextlib.suppress(Exception):  # Not every forward is a plain function.
        code = inspect.unwrap(type(model).forward).__code__  # type: ignore[attr-defined]
        place = code.co_varnames[1 : code.co_argcount].index("attention_mask")
        return {"attention_mask": args[place]}
    return {}


def _is_list_of_images(value: object) -> bool:
    """As detection models take them."""
    return isinstance(value, list) and all(
        isinstance(one, torch.Tensor) and one.dim() == 3 and one.size(0) in _IMAGE_CHANNELS
        for one in value
    )


def _give_up(session: Session, error: Exception) -> None:
    session.warn("batches_unreadable", type(error).__name__)


class BatchReader:
    """Tells a session the size of each batch. It never raises, and never waits for a device."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._counts = Readback(functools.partial(_give_up, session))
        self.flush = self._counts.flush

    def add(self, source: BatchSource, args: Any, kwargs: Mapping[str, Any]) -> None:
        try:
            if len(args) == 1 and isinstance(args[0], Mapping):
                args, kwargs = (), {**args[0], **kwargs}
            with compat.no_modes():
                self._read(source, args, kwargs)
        except Exception as error:  # noqa: BLE001 - the job goes on
            _give_up(self._session, error)

    def _read(self, source: BatchSource, args: Any, kwargs: Mapping[str, Any]) -> None:
        tensor = main_input(args, kwargs)
        rank = 0 if tensor is None else tensor.dim()
        if tensor is None or rank == 0 or type(samples := tensor.size(0)) is not int:
            return
        if rank == 1 and tensor.is_floating_point():
            samples = 1
        elif args and source is not BatchSource.TRAINER and _is_list_of_images(args[0]):
            samples = len(args[0])
        add = functools.partial(self._session.add_batch, _core.now(), source, samples)
        has_ids = rank == 2 and tensor.dtype in _TOKEN_TYPES
        is_text = has_ids or (rank == 3 and tensor is kwargs.get("inputs_embeds"))
        if not is_text or tensor.is_nested or type(length := tensor.size(1)) is not int:
            add(None, None)
            return
        positions = samples * length
        mask = kwargs.get("attention_mask")
        is_readable = type(mask) is torch.Tensor and not (mask.is_meta or is_capturing(mask))
        if not is_readable or mask is None or mask.shape != (samples, length):
            add(positions, None)
            return

        def take(tokens: float) -> None:
            add(int(tokens), positions - int(tokens))

        if mask.is_cpu:
            take(int(mask.count_nonzero()))
        else:
            self._counts.add(mask.count_nonzero(), take)
