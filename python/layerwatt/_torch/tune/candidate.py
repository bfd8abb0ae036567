"""A copy of the workload with some changes made, which can be checked and timed."""

from __future__ import annotations

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from layerwatt import _core
from layerwatt._torch import backends
from layerwatt._torch.bench import timing
from layerwatt._torch.bench.call_recorder import ArgumentCopier, Arguments
from layerwatt._torch.bench.copies import batch_of, outputs_in
from layerwatt._torch.tune.changes import Change, in_running_order, step_code
from layerwatt._torch.tune.workload import Workload

_FEWEST_CALLS = 2


class Results(NamedTuple):
    outputs: list[torch.Tensor]
    gradients: list[torch.Tensor]


def difference(given: Sequence[torch.Tensor], wanted: Sequence[torch.Tensor]) -> float:
    """The norm of their difference over that of `wanted`, or infinity if their shapes differ."""
    if [one.shape for one in given] != [one.shape for one in wanted]:
        return math.inf
    error = size = 0.0
    for pair in zip(given, wanted, strict=True):
        new, old = (
            one.to_dense().to("cpu", torch.complex128 if one.is_complex() else torch.double)
            for one in pair
        )
        is_same = (new == old) | (new.isnan() & old.isnan())
        error += float((new - old).masked_fill(is_same, 0).abs().square().sum())
        size += float(old.nan_to_num(0, 0, 0).abs().square().sum())
    return math.sqrt(error / size) if size > 0 else math.inf if error != 0 else 0.0


@contextlib.contextmanager
def _preserved_settings(on_cuda: bool) -> Iterator[None]:
    threads = torch.get_num_threads()
    with contextlib.ExitStack() as restore:
        if on_cuda:
            restore.callback(
                torch.set_float32_matmul_precision, torch.get_float32_matmul_precision()
            )
        try:
            yield
        finally:
            if torch.get_num_threads() != threads:  # Setting it empties oneDNN's caches.
                torch.set_num_threads(threads)


@contextlib.contextmanager
def _without_dropout(model: nn.Module) -> Iterator[None]:
    """Batch norms keep their mode, and so do recurrent layers, as cuDNN's backward pass needs."""
    with contextlib.ExitStack() as restore:
        for one in model.modules():
            if not isinstance(one, nn.RNNBase) and not hasattr(one, "running_mean"):
                restore.callback(setattr, one, "training", one.training)
                one.training = False
        yield


def _random_states(work: Workload) -> list[list[int]]:
    states = [getattr(torch, one.type).get_rng_state(one) for one in work.devices]
    return [one.tolist() for one in (torch.get_rng_state(), *states)]


class Candidate:
    def __init__(
        self, work: Workload, changes: Sequence[Change], own: Mapping[str, Callable[..., Any]]
    ) -> None:
        """`own` has the user's changes. Nothing is copied or run until `start`."""
        changes = in_running_order(changes)
        self.name = " + ".join(one.name for one in changes) or "baseline"
        self.batch_size = next((one.batch_size for one in changes if one.batch_size), None)
        self.has_settings = any(one.settings for one in changes)
        self.call_seconds = 0.0
        self.is_random = False
        self._work = work
        self._settings = "".join(f"{line}\n" for one in changes for line in one.settings)
        self._setup = step_code(work, changes)
        self.code = (self._settings + self._setup).strip()
        self._names: dict[str, Any] = {"torch": torch, "changes": own}
        self._batches: Iterator[Any] = iter(())
        self._samples = 0

    @property
    def model(self) -> nn.Module:
        model: nn.Module = self._names["model"]
        return model

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Every call is made in this block, which applies the settings and then undoes them."""
        with _preserved_settings(self._work.device.type == "cuda"):
            exec(self._settings, self._names)
            yield

    def start(self, is_random: bool) -> tuple[Results, float]:
        """Makes the copy and the first call. Gives its results, and the seconds for the changes
        and that call. If the model `is_random`, the results are those without dropout."""
        work = self._work
        self._names |= work.copies()
        self._arguments = work.copy_arguments(self.batch_size)
        self._size = batch_of(self._arguments) or 1
        values = (*self._arguments[0], *self._arguments[1].values())
        self._has_state = any(
            hasattr(one, "__len__") and not torch.is_tensor(one) for one in values
        )
        began = time.perf_counter()
        with self.active():
            exec(self._setup, self._names)
            with _without_dropout(self.model) if is_random else contextlib.nullcontext():
                results = self._results()
            self.call_seconds = time.perf_counter() - began
            if is_random:
                self.time_call()
        return results, time.perf_counter() - began

    def step(self) -> None:
        if "loader" in self._names:
            args, kwargs = arguments = self._work.arguments_of(self._next_batch())
            self._samples += batch_of(arguments) or 1
        else:  # A cache among the arguments must not grow from call to call.
            args, kwargs = self._fresh_arguments() if self._has_state else self._arguments
            self._samples += self._size
        self._names["step"](*args, **kwargs)

    def time_call(self) -> None:
        self.call_seconds = timing.time_round(self.step, 1, self._work.devices) / 1e9

    def loop_seconds(self, least: float) -> float:
        """About how long `loop` takes."""
        return max(least + self.call_seconds, _FEWEST_CALLS * self.call_seconds)

    def loop(self, seconds: float, warms_up: bool) -> _core.SampledLoop:
        with self.active():
            if warms_up:
                self.step()
            self._samples = 0
            marks = timing.repeat(self.step, seconds, self._work.devices, rounds=_FEWEST_CALLS)
        calls = len(marks) - 1
        self.call_seconds = (marks[-1] - marks[0]) / 1e9 / calls
        return _core.SampledLoop(_core.Stretch(marks, 1), self._samples / calls)

    def peak_bytes(self) -> int:
        """The most that a step holds at once on its device, beyond weights and optimizer state."""
        self.model.zero_grad()
        with self.active(), torch.autograd.profiler.profile(profile_memory=True) as profiler:
            self.step()
        on_host = not self._work.devices
        events = [
            one
            for one in profiler.kineto_results.events()
            if one.name() == "[memory]" and (one.device_type().name == "CPU") == on_host
        ]
        events.sort(key=lambda one: one.start_ns())
        return max(itertools.accumulate((one.nbytes() for one in events), initial=0))

    def close(self) -> None:
        """Frees the copies and ends a loader's workers now, since `step` refers back to them."""
        self._names.clear()
        self._batches = iter(())

    def _fresh_arguments(self) -> Arguments:
        copied: Arguments = ArgumentCopier(set()).copy(self._arguments)
        return copied

    def _next_batch(self) -> Any:
        batch = next(self._batches, None)
        if batch is None:
            self._batches = iter(self._names["loader"])
            return next(self._batches)
        return batch

    def _results(self) -> Results:
        gradients: list[torch.Tensor] = []

        def keep_gradients(*_: object) -> None:
            found = (one.grad for one in self.model.parameters())
            gradients[:] = [one.to("cpu", copy=True) for one in found if one is not None]

        args, kwargs = self._work.copy_arguments(self.batch_size)
        with contextlib.ExitStack() as stack:
            stack.enter_context(backends.preserved_rng(self._work.devices))
            if "optimizer" in self._names:  # Some optimizers write to the gradients.
                stack.enter_context(self._names["optimizer"].register_step_pre_hook(keep_gradients))
            backends.seed(self._work.devices)
            before = _random_states(self._work)
            output = self._names["step"](*args, **kwargs)
            self.is_random = _random_states(self._work) != before
        if "optimizer" not in self._names:
            keep_gradients()
        return Results([one.detach().to("cpu", copy=True) for one in outputs_in(output)], gradients)
