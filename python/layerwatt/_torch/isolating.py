"""Replays each distinct call of one pass, forward and backward, until the sensor settles."""

from __future__ import annotations

import dataclasses
import functools
import time
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import torch
from torch import nn

from layerwatt import _core
from layerwatt._run import profile
from layerwatt._text import plain_text
from layerwatt._torch import private, steady
from layerwatt._torch.backends import accelerators_of, grad_mode, kept_generators, synchronize
from layerwatt._torch.layers import type_name
from layerwatt._torch.likeness import likeness
from layerwatt._torch.one_pass import Arguments, Call, Case, Fresh, Modes, OnePass, writable
from layerwatt._torch.tensors import bytes_of, tensors_in
from layerwatt._torch.twins import Backward, Twins, outputs_in, values_of

Devices = Collection[torch.device]

# Entering autograd's engine costs tens of microseconds, which a real pass pays only once. So one
# entry runs several graphs of a brief layer.
_MOST_GRAPHS = 32
_ENTRY_NANOS = 24_000_000
_GRAPH_BYTES = 64 << 20
_WORK_PER_LOOK = 5
_IN_RUN_SHARE = 0.05  # Of the replays' time.


class _Loop(NamedTuple):
    step: steady.Step
    modes: Modes
    calls: int = 1  # In one step.
    baseline: steady.Step | None = None


def _alias(module: nn.Module) -> tuple[nn.Module, Twins]:
    """A copy with its own state and no hooks, whose parameters are new leaves on old data."""
    twins = Twins(
        lambda one: one.data if isinstance(one, nn.Parameter) else values_of(one), hooks=False
    )
    return twins.copy(module), twins


def _forward_loop(case: Case) -> _Loop:
    module, _ = _alias(case.module)
    with case.modes.entered():
        (args, kwargs), _ = writable(case.arguments)
        tried = [(one, one._version) for one in tensors_in((args, kwargs))]
        form = likeness((args, kwargs))
        module(*args, **kwargs)
    pairs = zip(tensors_in(case.arguments), tried, strict=True)
    written = {id(kept) for kept, (one, version) in pairs if one._version != version}
    if not written and likeness((args, kwargs)) == form:
        args, kwargs = case.arguments
        return _Loop(functools.partial(module, *args, **kwargs), case.modes)

    def fresh() -> Any:
        return Fresh(written).copy(case.arguments)

    def step() -> None:
        args, kwargs = fresh()
        module(*args, **kwargs)

    return _Loop(step, case.modes, baseline=fresh)


def _backward_loop(case: Case, reached: list[int], devices: Devices) -> _Loop:
    outputs: list[torch.Tensor] = []
    leaves: list[torch.Tensor] = []
    gradients = [case.gradients[index] for index in reached]
    modes = case.modes.for_backward()

    def grow(graphs: int) -> steady.Step:
        with case.modes.entered():
            while len(outputs) < graphs * len(reached):
                module, twins = _alias(case.module)
                (args, kwargs), inputs = writable(case.arguments)
                results = outputs_in(module(*args, **kwargs))
                outputs.extend(results[index] for index in reached)
                leaves.extend(twins.leaves + inputs)
        backward, root = Backward(leaves), Backward.root(outputs, gradients * graphs)
        with modes.entered():
            backward.first(root)
        return functools.partial(backward, root, True)

    step = grow(1)
    with modes.entered():
        nanos = min(steady.time_round(step, 1, devices) for _ in range(2))
    size = sum(map(bytes_of, (*outputs, *leaves)))
    graphs = min(_MOST_GRAPHS, _ENTRY_NANOS // nanos, _GRAPH_BYTES // (1 + size))
    return _Loop(grow(graphs), modes, graphs) if graphs > 1 else _Loop(step, modes)


@dataclasses.dataclass
class _Job:
    """One case in one phase. `reached` is empty for the forward one."""

    case: Case
    reached: tuple[int, ...]
    uses: int
    label: str
    stretches: list[_core.Stretch] = dataclasses.field(default_factory=list)
    baseline: _core.Stretch | None = None
    fault: str | None = None

    def replay(self, seconds: float, devices: Devices) -> None:
        def run(step: steady.Step) -> _core.Stretch:
            steps = steady.steps_per_round(step, devices)
            # Even if half is left out, there are calls enough for one pass of the model.
            marks = steady.repeat(step, seconds, devices, steps, 2 * self.uses // loop.calls)
            return _core.Stretch(marks, steps * loop.calls)

        try:
            if self.reached:
                loop = _backward_loop(self.case, list(self.reached), devices)
            else:
                loop = _forward_loop(self.case)
            with loop.modes.entered():
                stretch = run(loop.step)
                self.baseline = loop.baseline and run(loop.baseline)
            self.stretches.append(stretch)
        except Exception as error:  # noqa: BLE001 - the other layers go on
            self.fault = steady.describe(error)


def _only_calls_children(module: nn.Module) -> bool:
    is_plain = getattr(type(module), "forward", None) is nn.Sequential.forward
    return is_plain and "forward" not in vars(module)


def _keys_of(call: Call) -> list[tuple[Case, tuple[int, ...]]]:
    """Its forward job's, and its backward job's if it has one."""
    if call.case is None:
        return []
    return [(call.case, ()), (call.case, tuple(sorted(call.reached)))][: 2 if call.reached else 1]


class _Replays:
    def __init__(self, seen: OnePass, names: list[str]) -> None:
        self._seen = seen
        uses = Counter(key for call in seen.calls for key in _keys_of(call))
        order = {case: index for index, case in enumerate(seen.cases.values())}
        self._jobs = {}
        for case, reached in sorted(uses, key=lambda key: (order[key[0]], key[1])):
            label = f"{names[case.layer] or '(model)'} {'backward' if reached else 'forward'}"
            self._jobs[case, reached] = _Job(case, reached, uses[case, reached], label)

    def run(self, session: _core.Session, limit: float | None) -> None:
        """Replays each job, and again for longer while it has not settled."""
        warm_up = time.monotonic() + steady.WARM_UP_SECONDS
        while time.monotonic() < warm_up:  # Busy, as some counters stand still when idle.
            pass
        gauge, due = _core.Gauge(session), 0.0
        jobs = list(self._jobs.values())
        unjudged: list[_Job] = []
        for done, job in enumerate(jobs):
            # A container is the sum of its children, if all of them are known.
            if not _only_calls_children(job.case.module) or any(one.fault for one in jobs):
                _core.show_progress(done, len(jobs), job.label)
                job.replay(gauge.next_seconds([], limit), self._seen.devices)
                unjudged.append(job)
            # A look at the readings takes longer as they pile up, so the looks thin out.
            while unjudged and (time.monotonic() >= due or job is jobs[-1]):
                start = time.monotonic()
                gauge = _core.Gauge(session)
                due = start + _WORK_PER_LOOK * (time.monotonic() - start)
                plan = [(one, gauge.next_seconds(one.stretches, limit)) for one in unjudged]
                plan = [(one, seconds) for one, seconds in plan if seconds and not one.fault]
                for one, seconds in plan:
                    one.replay(seconds, self._seen.devices)
                unjudged = [one for one, _ in plan]
        failed = [job for job in self._jobs.values() if job.fault and not job.stretches]
        for job in failed:
            session.warn("replay_failed", job.label, job.fault)

    def results(self) -> tuple[list[_core.ReplayedCall], list[_core.Replay]]:
        done = {key: job for key, job in self._jobs.items() if job.stretches}
        places = {key: index for index, key in enumerate(done)}
        calls = []
        for call in self._seen.calls:
            keys = _keys_of(call)
            ran = [key in done or not self._jobs[key].fault for key in keys]
            replays = [places.get(key) for key in keys]
            calls.append(
                _core.ReplayedCall(
                    call.layer, call.caller, [*ran, False, False][:2], [*replays, None, None][:2]
                )
            )
        return calls, [_core.Replay(job.stretches[-1], job.baseline) for job in done.values()]


def _define_layers(session: _core.Session, named: list[tuple[str, nn.Module]]) -> None:
    ids = {name: layer for layer, (name, _) in enumerate(named)}
    for layer, (name, module) in enumerate(named):
        above, _, own = name.rpartition(".")
        weights = list(module.parameters())
        lazy = any(map(nn.parameter.is_lazy, weights))
        params = None if lazy else sum(one.numel() for one in weights)
        region = "scripted" if private.is_scripted(module) else ""
        parent = ids.get(above, 0) if name else None
        session.define(layer, parent, plain_text(own), type_name(module), params, region)


def _short_run(top: Call, seconds: float, devices: Devices) -> _core.Analysis:
    """An ordinary profile of whole passes."""
    case, reached = top.case, sorted(top.reached)
    assert case is not None
    model, twins = _alias(case.module)
    inputs = list(tensors_in(case.arguments))
    backward = Backward([*twins.leaves, *(one for one in inputs if one.requires_grad)])

    def step(run_backward: Callable[[torch.Tensor], None] = backward) -> None:
        with case.modes.entered():
            args, kwargs = Fresh(set(map(id, inputs))).copy(case.arguments)
            outputs = outputs_in(model(*args, **kwargs))
        if reached:
            gradients = [case.gradients[index] for index in reached]
            with case.modes.for_backward().entered():
                run_backward(Backward.root([outputs[index] for index in reached], gradients))

    step(backward.first)
    synchronize(devices)
    with profile(model, count=False) as run:
        steady.repeat(step, seconds, devices)
    return run.report()._analysis


def isolate_layers(
    model: nn.Module,
    arguments: Arguments,
    loss: Callable[[Any], torch.Tensor] | None,
    beside: _core.Analysis | bool,
    limit: float | None,
) -> tuple[_core.Analysis, _core.Isolation]:
    tensors = [*model.parameters(), *model.buffers(), *tensors_in(arguments)]
    if any(one.is_meta for one in tensors):
        raise ValueError("A tensor is on the meta device, which does no work. Use a real device.")
    devices, recording = accelerators_of(tensors), torch.is_grad_enabled()
    with kept_generators(devices), private.compiler_off(), grad_mode(recording):
        twins = Twins()
        twin: nn.Module = twins.copy(model)
        for module in twin.modules():
            if isinstance(module, nn.RNNBase):
                module.flatten_parameters()
        named = list(twin.named_modules())
        seen = OnePass([module for _, module in named])
        seen.run(arguments, twins.leaves, loss)
        seen.devices |= devices
        replays, start = _Replays(seen, [name for name, _ in named]), time.monotonic()
        with steady.sensing(seen.devices) as session:
            _define_layers(session, named)
            if twins.compiled:
                session.warn("replays_uncompiled")
            if _alias(twin)[1].dropped_hooks:
                session.warn("replays_without_hooks")
            replays.run(session, limit)

        in_run = beside if isinstance(beside, _core.Analysis) else None
        if beside is True:
            _core.show_progress(0, 1, "whole passes")
            seconds = max(min(1.0, limit or 1.0), _IN_RUN_SHARE * (time.monotonic() - start))
            try:
                in_run = _short_run(seen.calls[0], seconds, seen.devices)
            except Exception as error:  # noqa: BLE001 - the replays stand
                fault = steady.describe(error)
                session.warn("in_run_failed", fault)
    return _core.isolate(session.analyze(), *replays.results(), in_run)
