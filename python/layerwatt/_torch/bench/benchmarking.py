"""Implements `benchmark()`: times a copy of a model on each device, precision and batch size."""

from __future__ import annotations

import gc
import itertools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence

from layerwatt import _core
from layerwatt._torch import backends, compat
from layerwatt._torch.bench import timing
from layerwatt._torch.bench.call_recorder import ArgumentCopier, Arguments
from layerwatt._torch.bench.copies import (
    Backward,
    RecompilingCopier,
    TimingCopier,
    batch_of,
    clone_strided,
    outputs_in,
    repeated,
)


class _Precision(NamedTuple):
    name: str
    cast: torch.dtype | None = None
    autocast: torch.dtype | None = None


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


_PRECISIONS = {
    one.name: one
    for one in (
        *(_Precision(_name(t), t) for t in (torch.double, torch.float, torch.half, torch.bfloat16)),
        *(_Precision(f"mixed-{_name(t)}", torch.float, t) for t in (torch.half, torch.bfloat16)),
    )
}


def _precision(given: object) -> _Precision:
    name = _name(given) if isinstance(given, torch.dtype) else given
    if not isinstance(name, str) or name not in _PRECISIONS:
        raise ValueError(f"A precision cannot be {given!r}. Choose from {', '.join(_PRECISIONS)}.")
    return _PRECISIONS[name]


def _device(given: Any) -> torch.device:
    try:
        device = torch.device(given) if isinstance(given, (str, torch.device)) else None
    except RuntimeError:
        device = None
    if device is None or device.type == "meta":
        raise ValueError(f'A device cannot be {given!r}. Give one such as "cpu" or "cuda:0".')
    return device


class _Setting(NamedTuple):
    device: torch.device
    precision: _Precision
    batch: int | None

    def place(self, tensor: torch.Tensor) -> torch.Tensor:
        dtype = self.precision.cast if tensor.is_floating_point() else None
        moved = tensor.detach().to(self.device, dtype)
        return (
            clone_strided(moved)
            if (moved.device, moved.dtype) == (tensor.device, tensor.dtype)
            else moved
        )

    def casting(self) -> AbstractContextManager[object]:
        if self.precision.autocast is None:
            return nullcontext()
        return torch.autocast(self.device.type, self.precision.autocast)


class Bench:
    """`inputs` are the arguments, or make them for a batch size."""

    def __init__(
        self,
        model: nn.Module,
        inputs: Arguments | Callable[[int], Arguments],
        backward: bool,
        limit: float | None,
    ) -> None:
        self._model = model
        self._inputs = inputs
        self._backward = backward
        self._limit = limit

    def run(
        self, devices: Sequence[Any], precisions: Sequence[Any], batch_sizes: Sequence[int]
    ) -> _core.Benchmark:
        settings = self._settings(devices, precisions, batch_sizes)
        trials, faults = [], []
        for done, setting in enumerate(settings):
            device, precision, batch = str(setting.device), setting.precision.name, setting.batch
            label = f"{device}, {precision}" + (f", batch {batch}" if batch else "")
            _core.show_progress(done, len(settings), label)
            named = _core.Setting(device, precision, batch)
            try:
                trials.append(self._try(setting, named))
            except Exception as error:
                trials.append(_core.Trial(named, timing.describe(error)))
                faults.append(f"{label}: {timing.describe(error)}")
                if len(faults) == len(settings):
                    raise RuntimeError(f"No setting could run. {'; '.join(faults[:4])}.") from error
            if setting.device.type == "cuda":  # The next setting may need all of its memory.
                gc.collect()
                torch.cuda.empty_cache()
        return _core.Benchmark(trials)

    def _settings(
        self, devices: Sequence[Any], precisions: Sequence[Any], batch_sizes: Sequence[int]
    ) -> list[_Setting]:
        floats = {_name(one.dtype) for one in self._model.parameters() if one.is_floating_point()}
        as_given = _Precision(floats.pop() if len(floats) == 1 else "as given")
        own = None if callable(self._inputs) else batch_of(self._inputs)
        if not callable(self._inputs) and set(batch_sizes) - {own}:
            packed = any(isinstance(one, PackedSequence) for one in self._inputs[0])
            if packed or own is None:
                raise ValueError(
                    "args has no plain tensor to resize. Give a function from a batch size to args."
                )
        all_settings = itertools.product(
            [_device(one) for one in devices] or backends.available()[::-1],
            [_precision(one) for one in precisions] or [as_given],
            list[int | None](batch_sizes) or [own],
        )
        return list(dict.fromkeys(itertools.starmap(_Setting, all_settings)))

    def _arguments(self, setting: _Setting) -> tuple[Arguments, list[torch.Tensor]]:
        given = self._inputs(setting.batch or 1) if callable(self._inputs) else self._inputs
        own = setting.batch if callable(self._inputs) else batch_of(given)

        copier = TimingCopier(lambda one: setting.place(repeated(one, own, setting.batch)))
        return copier.copy(given), copier.leaves

    def _step(self, setting: _Setting) -> timing.Step:
        copier = RecompilingCopier(setting.place)
        model: nn.Module = copier.copy(self._model)
        model.to(setting.device).train(self._backward)
        arguments, inputs = self._arguments(setting)

        def forward() -> Any:
            args, kwargs = (
                ArgumentCopier(set(map(id, inputs))).copy(arguments) if inputs else arguments
            )
            with setting.casting():
                return model(*args, **kwargs)

        def outputs() -> list[torch.Tensor]:
            return [one for one in outputs_in(forward()) if one.requires_grad]

        if not self._backward:
            return forward
        first = outputs()
        if not first:
            raise ValueError("no output has a gradient, so there is no backward pass")
        gradients = [torch.randn_like(one) for one in first]
        backward = Backward(copier.leaves + inputs)
        backward.first(Backward.root(first, gradients))
        return lambda: backward(Backward.root(outputs(), gradients))

    def _try(self, setting: _Setting, named: _core.Setting) -> _core.Trial:
        backend = getattr(torch, setting.device.type, None)
        if not getattr(backend, "is_available", lambda: True)():
            raise RuntimeError(f"torch finds no {setting.device.type} device here")
        devices = backends.accelerators_of([torch.empty(0, device=setting.device)])
        current = torch.cuda.device(setting.device) if backend is torch.cuda else nullcontext()
        with (
            current,
            compat.compile_each_shape(),
            backends.preserved_rng(devices),
            backends.grad_mode(self._backward),
        ):
            step = self._step(setting)
            step()
            with timing.recording_sensors(devices) as session:
                timing.repeat(step, timing.WARM_UP_SECONDS, devices)
                stretches: list[_core.Stretch] = []
                while seconds := (gauge := _core.Gauge(session)).next_seconds(
                    stretches, self._limit
                ):
                    stretches.append(_core.Stretch(timing.repeat(step, seconds, devices), 1))
        return _core.Trial.of(named, gauge, stretches[-1], bool(devices))
