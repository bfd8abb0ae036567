"""Implements `isolate()`: replays each distinct layer call alone, until its power is known.

To replay a call is to repeat it in a loop, forward or backward, with its recorded inputs.
"""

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
from layerwatt._torch import compat
from layerwatt._torch.backends import accelerators_of, grad_mode, preserved_rng, synchronize
from layerwatt._torch.bench import timing
from layerwatt._torch.bench.call_recorder import (
    ArgumentCopier,
    Arguments,
    Call,
    CallRecorder,
    DistinctCall,
    Modes,
    writable_copy,
)
from layerwatt._torch.bench.copies import Backward, TimingCopier, clone_strided, outputs_in
from layerwatt._torch.bench.signature import work_signature
from layerwatt._torch.module_tree import Node, layer_tree, type_name
from layerwatt._torch.tensors import bytes_of, tensors_in

Devices = Collection[torch.device]

# Entering autograd's engine costs tens of microseconds, which a real pass pays only once. So one
# entry runs several graphs of a brief layer.
_MOST_GRAPHS = 32
_ENTRY_NANOS = 24_000_000
_GRAPH_BYTES = 64 << 20
_WORK_PER_CHECK = 5
_IN_RUN_SHARE = 0.05  # Of the replays' time.


class _Loop(NamedTuple):
    step: timing.Step
    modes: Modes
    calls: int = 1  # In one step.
    baseline: timing.Step | None = None


def _sharing_copy(module: nn.Module) -> tuple[nn.Module, TimingCopier]:
    """A copy with its own buffers and no hooks. Its parameters share the original's memory."""
    copier = TimingCopier(
        lambda one: one.data if isinstance(one, nn.Parameter) else clone_strided(one), hooks=False
    )
    return copier.copy(module), copier


def _forward_loop(distinct: DistinctCall) -> _Loop:
    module, _ = _sharing_copy(distinct.module)
    with distinct.modes.entered():
        (args, kwargs), _ = writable_copy(distinct.arguments)
        tried = [(one, compat.version_of(one)) for one in tensors_in((args, kwargs))]
        form = work_signature((args, kwargs))
        module(*args, **kwargs)
    pairs = zip(tensors_in(distinct.arguments), tried, strict=True)
    written = {id(kept) for kept, (one, version) in pairs if compat.version_of(one) != version}
    if not written and work_signature((args, kwargs)) == form:
        args, kwargs = distinct.arguments
        return _Loop(functools.partial(module, *args, **kwargs), distinct.modes)

    def fresh() -> Any:
        return ArgumentCopier(written).copy(distinct.arguments)

    def step() -> None:
        args, kwargs = fresh()
        module(*args, **kwargs)

    return _Loop(step, distinct.modes, baseline=fresh)


def _backward_loop(distinct: DistinctCall, reached: list[int], devices: Devices) -> _Loop:
    outputs: list[torch.Tensor] = []
    leaves: list[torch.Tensor] = []
    gradients = [distinct.gradients[index] for index in reached]
    modes = distinct.modes.for_backward()

    def grow(graphs: int) -> timing.Step:
        with distinct.modes.entered():
            while len(outputs) < graphs * len(reached):
                module, copier = _sharing_copy(distinct.module)
                (args, kwargs), inputs = writable_copy(distinct.arguments)
                results = outputs_in(module(*args, **kwargs))
                outputs.extend(results[index] for index in reached)
                leaves.extend(copier.leaves + inputs)
        backward, root = Backward(leaves), Backward.root(outputs, gradients * graphs)
        with modes.entered():
            backward.first(root)
        return functools.partial(backward, root, True)

    step = grow(1)
    with modes.entered():
        nanos = min(timing.time_round(step, 1, devices) for _ in range(2))
    size = sum(map(bytes_of, (*outputs, *leaves)))
    graphs = min(_MOST_GRAPHS, _ENTRY_NANOS // nanos, _GRAPH_BYTES // (1 + size))
    return _Loop(grow(graphs), modes, graphs) if graphs > 1 else _Loop(step, modes)


@dataclasses.dataclass
class _ReplayJob:
    """The replay of one distinct call in one phase. `reached` has the indices of the outputs that
    got a gradient, and is empty for the forward phase."""

    distinct: DistinctCall
    reached: tuple[int, ...]
    uses: int
    label: str
    stretches: list[_core.Stretch] = dataclasses.field(default_factory=list)
    baseline: _core.Stretch | None = None
    fault: str | None = None

    def replay(self, seconds: float, devices: Devices) -> None:
        def run(step: timing.Step) -> _core.Stretch:
            steps = timing.steps_per_round(step, devices)
            # The analysis may drop half as warm-up; the rest must cover one pass of the model.
            marks = timing.repeat(step, seconds, devices, steps, 2 * self.uses // loop.calls)
            return _core.Stretch(marks, steps * loop.calls)

        try:
            if self.reached:
                loop = _backward_loop(self.distinct, list(self.reached), devices)
            else:
                loop = _forward_loop(self.distinct)
            with loop.modes.entered():
                stretch = run(loop.step)
                self.baseline = loop.baseline and run(loop.baseline)
            self.stretches.append(stretch)
        except Exception as error:  # noqa: BLE001 - the other layers go on
            self.fault = timing.describe(error)


def _only_calls_children(module: nn.Module) -> bool:
    is_plain = getattr(type(module), "forward", None) is nn.Sequential.forward
    return is_plain and "forward" not in vars(module)


def _keys_of(call: Call) -> list[tuple[DistinctCall, tuple[int, ...]]]:
    """The keys of its forward job, and of its backward job if it has one."""
    if call.distinct is None:
        return []
    return [(call.distinct, ()), (call.distinct, tuple(sorted(call.reached)))][
        : 2 if call.reached else 1
    ]


class _Replays:
    def __init__(self, recorder: CallRecorder, names: list[str]) -> None:
        self._recorder = recorder
        uses = Counter(key for call in recorder.calls for key in _keys_of(call))
        order = {distinct: index for index, distinct in enumerate(recorder.distinct_calls.values())}
        self._jobs = {}
        for distinct, reached in sorted(uses, key=lambda key: (order[key[0]], key[1])):
            label = f"{names[distinct.layer] or '(model)'} {'backward' if reached else 'forward'}"
            self._jobs[distinct, reached] = _ReplayJob(
                distinct, reached, uses[distinct, reached], label
            )

    def run(self, session: _core.Session, limit: float | None) -> None:
        """Replays each job, and again for longer while it has not settled."""
        warm_up = time.monotonic() + timing.WARM_UP_SECONDS
        while time.monotonic() < warm_up:  # Busy, as some counters stand still when idle.
            pass
        gauge, due = _core.Gauge(session), 0.0
        jobs = list(self._jobs.values())
        unchecked: list[_ReplayJob] = []
        for done, job in enumerate(jobs):
            # A container is the sum of its children, if all of them are known.
            if not _only_calls_children(job.distinct.module) or any(one.fault for one in jobs):
                _core.show_progress(done, len(jobs), job.label)
                job.replay(gauge.next_seconds([], limit), self._recorder.devices)
                unchecked.append(job)
            # Checking the readings takes longer as they pile up, so it is done ever less often.
            while unchecked and (time.monotonic() >= due or job is jobs[-1]):
                start = time.monotonic()
                gauge = _core.Gauge(session)
                due = start + _WORK_PER_CHECK * (time.monotonic() - start)
                plan = [(one, gauge.next_seconds(one.stretches, limit)) for one in unchecked]
                plan = [(one, seconds) for one, seconds in plan if seconds and not one.fault]
                for one, seconds in plan:
                    one.replay(seconds, self._recorder.devices)
                unchecked = [one for one, _ in plan]
        failed = [job for job in self._jobs.values() if job.fault and not job.stretches]
        for job in failed:
            session.warn("replay_failed", job.label, job.fault)

    def results(self) -> tuple[list[_core.ReplayedCall], list[_core.Replay]]:
        done = {key: job for key, job in self._jobs.items() if job.stretches}
        places = {key: index for index, key in enumerate(done)}
        calls = []
        for call in self._recorder.calls:
            keys = _keys_of(call)
            ran = [key in done or not self._jobs[key].fault for key in keys]
            replays = [places.get(key) for key in keys]
            calls.append(
                _core.ReplayedCall(
                    call.layer, call.caller, [*ran, False, False][:2], [*replays, None, None][:2]
                )
            )
        return calls, [_core.Replay(job.stretches[-1], job.baseline) for job in done.values()]


def _define_layers(session: _core.Session, nodes: list[Node]) -> None:
    for layer, node in enumerate(nodes):
        module = node.module
        weights = list(module.parameters())
        lazy = any(map(nn.parameter.is_lazy, weights))
        params = None if lazy else sum(one.numel() for one in weights)
        region = "scripted" if compat.is_scripted(module) else ""
        session.define(layer, node.parent, node.name, type_name(module), params, region)


def _short_run(top: Call, seconds: float, devices: Devices) -> _core.Analysis:
    """An ordinary profile of whole passes."""
    distinct, reached = top.distinct, sorted(top.reached)
    assert distinct is not None
    model, copier = _sharing_copy(distinct.module)
    inputs = list(tensors_in(distinct.arguments))
    backward = Backward([*copier.leaves, *(one for one in inputs if one.requires_grad)])

    def step(run_backward: Callable[[torch.Tensor], None] = backward) -> None:
        with distinct.modes.entered():
            args, kwargs = ArgumentCopier(set(map(id, inputs))).copy(distinct.arguments)
            outputs = outputs_in(model(*args, **kwargs))
        if reached:
            gradients = [distinct.gradients[index] for index in reached]
            with distinct.modes.for_backward().entered():
                run_backward(Backward.root([outputs[index] for index in reached], gradients))

    step(backward.first)
    synchronize(devices)
    with profile(model, count=False) as run:
        timing.repeat(step, seconds, devices)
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
    with preserved_rng(devices), compat.compiler_off(), grad_mode(recording):
        copier = TimingCopier()
        copied: nn.Module = copier.copy(model)
        for module in copied.modules():
            if isinstance(module, nn.RNNBase):
                module.flatten_parameters()
        nodes = layer_tree(copied)
        recorder = CallRecorder([node.module for node in nodes])
        recorder.run(arguments, copier.leaves, loss)
        recorder.devices |= devices
        replays, start = _Replays(recorder, [node.path for node in nodes]), time.monotonic()
        with timing.recording_sensors(recorder.devices) as session:
            _define_layers(session, nodes)
            if copier.compiled:
                session.warn("replays_uncompiled")
            if _sharing_copy(copied)[1].dropped_hooks:
                session.warn("replays_without_hooks")
            replays.run(session, limit)

        in_run = beside if isinstance(beside, _core.Analysis) else None
        if beside is True:
            _core.show_progress(0, 1, "whole passes")
            seconds = max(min(1.0, limit or 1.0), _IN_RUN_SHARE * (time.monotonic() - start))
            try:
                in_run = _short_run(recorder.calls[0], seconds, recorder.devices)
            except Exception as error:  # noqa: BLE001 - the replays stand
                session.warn("in_run_failed", timing.describe(error))
    return _core.isolate(session.analyze(), *replays.results(), in_run)
