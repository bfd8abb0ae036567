"""A copy of the workload with some changes made, which can be checked and timed."""

from __future__ import annotations

import contextlib
import copy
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
from layerwatt._torch.tune.settings import read_settings, under_settings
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
def _without_dropout(model: nn.Module) -> Iterator[None]:
    """Sets the rates to 0. Eval mode would also change which code runs, and what it returns."""
    with contextlib.ExitStack() as restore:
        for module in model.modules():
            drops = "Drop" in type(module).__name__ or "StochasticDepth" in type(module).__name__
            for name, rate in list(vars(module).items()):
                if type(rate) is float and ("drop" in name or (drops and name == "p")):
                    restore.callback(vars(module).update, {name: rate})
                    vars(module)[name] = 0.0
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
        self.has_settings = False
        self.call_seconds = 0.0
        self.is_random = False
        self._work = work
        self.code = step_code(work, changes)
        self._settings = read_settings()
        self._names: dict[str, Any] = {"torch": torch, "changes": own}
        self._batches: Iterator[Any] = iter(())
        self._loader: Any = None
        self._samples = 0

    @property
    def model(self) -> nn.Module:
        model: nn.Module = self._names["model"]
        return model

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Every call is made in this block, under the settings that the changes made."""
        try:
            with under_settings(self._settings):
                yield
        finally:  # Idle workers would read ahead at the other side's expense.
            self._loader, self._batches = None, iter(())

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
            trained = self._trained()
            exec(self.code, self._names)
            if self._trained() != trained:
                raise ValueError("the change replaces parameters that the optimizer has")
            self.has_settings = read_settings() != self._settings
            self._settings = read_settings()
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
        timed = max(least + self.call_seconds, self._fewest_calls() * self.call_seconds)
        return timed + self._workers() * self.call_seconds

    def loop(self, seconds: float, warms_up: bool) -> _core.SampledLoop:
        with self.active():
            for _ in range(max(warms_up, self._workers())):
                self.step()
            self._samples = 0
            marks = timing.repeat(
                self.step, seconds, self._work.devices, rounds=self._fewest_calls()
            )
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
        """Frees the copies now, although `step` refers back to them."""
        self._names.clear()

    def _trained(self) -> set[int]:
        """The ids of the model's parameters that the optimizer has."""
        groups = getattr(self._names.get("optimizer"), "param_groups", ())
        return {id(one) for group in groups for one in group["params"]} & set(
            map(id, self.model.parameters())
        )

    def _workers(self) -> int:
        return int(getattr(self._names.get("loader"), "num_workers", 0))

    def _fewest_calls(self) -> int:
        """Workers finish their batches in bursts, so a loop must span several."""
        return max(_FEWEST_CALLS, 4 * self._workers())

    def _fresh_arguments(self) -> Arguments:
        copied: Arguments = ArgumentCopier(set()).copy(self._arguments)
        return copied

    def _next_batch(self) -> Any:
        batch = next(self._batches, None)
        if batch is None:
            if self._loader is None:  # Its persistent workers end when this copy is dropped.
                self._loader = copy.copy(self._names["loader"])
            self._batches = iter(self._loader)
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
