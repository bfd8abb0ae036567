"""Runs the trials within the time allowed, combines the winners, and measures the best again."""

from __future__ import annotations

import contextlib
import functools
import gc
import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from layerwatt import _core
from layerwatt._run import profile
from layerwatt._text import plain_text
from layerwatt._torch import adapter, backends, compat
from layerwatt._torch.bench import timing
from layerwatt._torch.tune.candidate import Candidate, Results, difference
from layerwatt._torch.tune.changes import Change, choose, own_change
from layerwatt._torch.tune.workload import Workload

# Shares of the time. Single changes end at the first if one has won, and the search at the second.
_SINGLES_END, _SEARCH_END = 0.45, 0.6
_FRESH_PAIRS = 12
_COMPILE_SECONDS = 20  # Few compilations are shorter.
_EVIDENCE_SECONDS = 0.1
_LOOP_SHARE = 0.6  # Of a loop of `benchmark`. Many short pairs cancel drift best.
_FEWEST_STEPS = 8  # A trial and its first pair take about so many.


class Plan(NamedTuple):
    kinds: Sequence[str] | None
    own: Mapping[str, Callable[[nn.Module], nn.Module]]
    limits: _core.TuningLimits
    measures_memory: bool
    max_seconds: float


class _Winner(NamedTuple):
    changes: tuple[Change, ...]
    trial: _core.PairedTrial


def _applied(change: Callable[[nn.Module], nn.Module], model: nn.Module) -> nn.Module:
    changed = change(model)
    if not isinstance(changed, nn.Module):
        raise TypeError(f"the change must return the model, not {type(changed).__name__}")
    return changed


def _free_bytes() -> int:
    free = os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, ValueError):  # A container may have a lower limit.
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        return min(free, limit // 2)
    return free


class Search:
    def __init__(self, work: Workload, plan: Plan) -> None:
        self._work = work
        self._plan = plan
        self._own = {name: functools.partial(_applied, one) for name, one in plan.own.items()}
        self._trials: list[_core.PairedTrial] = []
        self._output_bytes = 0

    def run(self, steps: int, grid: _core.Grid) -> _core.Tuning:
        work = self._work
        adapter.engine()  # It may have to be compiled, which is not counted against the time.
        self._began = time.monotonic()
        with contextlib.ExitStack() as stack:
            stack.enter_context(work.preserved())
            stack.enter_context(backends.grad_mode(True))
            if work.device.type == "cuda":
                stack.enter_context(torch.cuda.device(work.device))
            if work.loader is None:  # A loader's batches may each have another shape.
                stack.enter_context(compat.compile_each_shape())
            self._baseline: Candidate = Candidate(work, (), {})
            stack.callback(lambda: self._baseline.close())
            facts = self._start_baseline()
            changes = [own_change(name, number) for number, name in enumerate(self._own)]
            changes += choose(work, self._evidence(), self._plan.kinds)
            self._session = stack.enter_context(timing.recording_sensors(work.devices))
            if self._has_time_for_a_trial():
                with self._baseline.active():
                    timing.repeat(
                        self._baseline.step, timing.WARM_UP_SECONDS, work.devices, rounds=0
                    )
                    self._baseline.time_call()
            self._loop_seconds = _LOOP_SHARE * _core.Gauge(self._session).next_seconds([], None)
            if self._plan.measures_memory:
                facts.peak_bytes = self._baseline.peak_bytes()
            confirmation = self._search(changes)
        samples = work.batch_size or 1
        return _core.Tuning(
            facts, samples, self._trials, confirmation, self._plan.limits, steps, grid
        )

    def _renew_baseline(self, is_random: bool) -> tuple[Results, float]:
        self._baseline.close()
        self._baseline = Candidate(self._work, (), {})
        return self._baseline.start(is_random)

    def _start_baseline(self) -> _core.TrialFacts:
        self._reference, seconds = self._renew_baseline(is_random=False)
        self._is_random = self._baseline.is_random
        if self._is_random:
            self._reference, _ = self._renew_baseline(is_random=True)
        if not self._reference.outputs:
            raise ValueError(
                "The model returns no tensor, so a change cannot be checked. Return its outputs."
            )
        facts = _core.TrialFacts(self._baseline.name, self._baseline.code, False, False)
        facts.one_off_seconds = seconds
        return facts

    def _has_time_for_a_trial(self) -> bool:
        return self._left(1) > _FEWEST_STEPS * self._baseline.call_seconds

    def _evidence(self) -> dict[str, float]:
        with self._baseline.active():
            self._baseline.time_call()  # The first call may have compiled.
        if not self._has_time_for_a_trial():
            return {"all": 1}
        with self._baseline.active(), profile(self._baseline.model) as run:
            timing.repeat(self._baseline.step, _EVIDENCE_SECONDS, self._work.devices, rounds=1)
        report = run.report()
        rows = report.to_dict()["layers"]
        self._output_bytes = (rows[0]["output_bytes"] or 0) if rows else 0
        return _core.tuning_evidence(report._analysis)

    def _search(self, changes: Sequence[Change]) -> _core.PairedTrial | None:
        """Gives the winner's fresh measurement."""
        winners: list[_Winner] = []
        for change in (one for one in changes if one.kind != "compile"):
            trial = self._try((change,), _SINGLES_END if winners else _SEARCH_END)
            if trial.accepted_saving > 0:
                winners.append(_Winner((change,), trial))
        winners.sort(key=lambda one: -one.trial.accepted_saving)
        best = winners[0] if winners else None
        for (change,), _ in winners[1:]:
            if best and all(one.kind != change.kind for one in best.changes):
                trial = self._try((*best.changes, change), _SEARCH_END, best.trial.accepted_saving)
                if trial.accepted_saving > best.trial.accepted_saving:
                    best = _Winner((*best.changes, change), trial)
        confirmation = None if best is None else self._confirm(best)

        # Compiling is slow, so it is done once, on top of what has been proved, and it must add to
        # the saving beyond doubt.
        for change in (one for one in changes if one.kind == "compile"):
            proved = confirmation.accepted_saving if confirmation else 0
            together = (*best.changes, change) if best and proved > 0 else (change,)
            has_time = self._plan.kinds is not None or self._left(1) > _COMPILE_SECONDS
            trial = self._try(together, 1 if has_time else 0, proved)
            if trial.accepted_saving > 0 and trial.lowest_saving > proved:
                again = self._confirm(_Winner(together, trial))
                confirmation = again if again.accepted_saving > 0 else confirmation
        return confirmation

    def _try(self, changes: Sequence[Change], end: float, to_beat: float = 0) -> _core.PairedTrial:
        trial = self._measure(changes, end, lambda one, _: one.is_undecided(to_beat))
        self._trials.append(trial)
        return trial

    def _confirm(self, winner: _Winner) -> _core.PairedTrial:
        """With new copies of both sides, and a number of pairs that does not depend on results."""
        call_seconds = self._baseline.call_seconds
        self._renew_baseline(self._is_random)
        self._baseline.call_seconds = call_seconds
        trial = self._measure(winner.changes, 1, lambda _, pairs: pairs < _FRESH_PAIRS)
        trial.facts.one_off_seconds = winner.trial.facts.one_off_seconds  # Now it is cached.
        return trial

    def _left(self, end: float) -> float:
        """The seconds until that share of the time has gone."""
        return self._began + end * self._plan.max_seconds - time.monotonic()

    def _measure(
        self, changes: Sequence[Change], end: float, goes_on: Callable[[Any, int], bool]
    ) -> _core.PairedTrial:
        work, baseline = self._work, self._baseline
        changed = Candidate(work, changes, self._own)
        alters_training = work.trains and changed.batch_size is not None
        has_workers = any(one.kind == "workers" for one in changes)
        facts = _core.TrialFacts(
            plain_text(changed.name), plain_text(changed.code), alters_training, has_workers
        )
        trial = _core.PairedTrial(facts, self._plan.limits, bool(work.devices))
        scale = (changed.batch_size or work.batch_size or 1) / (work.batch_size or 1)
        changed.call_seconds = scale * baseline.call_seconds

        def pair_seconds() -> float:
            loops = sum(one.loop_seconds(self._loop_seconds) for one in (baseline, changed))
            return loops + changed.has_settings * (baseline.call_seconds + changed.call_seconds)

        if self._left(end) < changed.call_seconds + pair_seconds():
            return trial
        try:
            self._show_progress(changed)
            self._start(changed, trial, scale, checks=not alters_training)
            if any(one.kind == "compile" for one in changes) and not trial.has_fault:
                self._finish_compiling(changed, trial)
            pairs = 0
            while (
                not trial.has_fault and goes_on(trial, pairs) and self._left(end) > pair_seconds()
            ):
                self._show_progress(changed)
                # The order alternates, so that a steady drift favours neither side.
                sides = (baseline, changed) if pairs % 2 == 0 else (changed, baseline)
                loops = {one: one.loop(self._loop_seconds, changed.has_settings) for one in sides}
                trial.add_pair(_core.Gauge(self._session), loops[baseline], loops[changed])
                pairs += 1
        except Exception as error:  # noqa: BLE001 - it is a row with its reason
            trial.facts.error = timing.describe(error)
        finally:
            changed.close()
        if work.device.type == "cuda":  # The next trial may need all of its memory.
            gc.collect()
            torch.cuda.empty_cache()
        return trial

    def _start(
        self, changed: Candidate, trial: _core.PairedTrial, scale: float, checks: bool
    ) -> None:
        # A device's allocator raises an error when it is full, but the host's kills the process.
        if scale > 1 and not self._work.devices and scale * self._output_bytes > _free_bytes():
            raise MemoryError("the layers' outputs would not fit in the free memory")
        results, trial.facts.one_off_seconds = changed.start(self._is_random)
        if checks:
            trial.facts.output_difference = self._output_difference(results, scale)
            if self._work.trains:
                gradients = results.gradients, self._reference.gradients
                trial.facts.gradient_difference = difference(*gradients)
        if self._plan.measures_memory and not trial.has_fault:
            trial.facts.peak_bytes = changed.peak_bytes()

    def _finish_compiling(self, changed: Candidate, trial: _core.PairedTrial) -> None:
        """A loader's second shape is compiled too, which is part of the one-off cost."""
        with changed.active():
            for _ in range(1 if self._work.loader is None else _FEWEST_STEPS):
                if self._left(1) > 0:
                    changed.time_call()
                if (
                    changed.call_seconds > 1 + 20 * self._baseline.call_seconds
                    and self._left(1) > 0
                ):
                    trial.facts.one_off_seconds = (
                        trial.facts.one_off_seconds or 0
                    ) + changed.call_seconds

    def _output_difference(self, results: Results, scale: float) -> float:
        """That of the output that differs most. A larger batch starts with the given samples."""
        if len(results.outputs) != len(self._reference.outputs):
            return math.inf
        found = []
        for new, old in zip(results.outputs, self._reference.outputs, strict=True):
            is_longer = scale > 1 and new.dim() > 0 and old.dim() > 0
            found.append(difference([new[: len(old)] if is_longer else new], [old]))
        return math.inf if any(map(math.isnan, found)) else max(found)

    def _show_progress(self, changed: Candidate) -> None:
        total = math.ceil(self._plan.max_seconds)
        done = min(total - 1, int(time.monotonic() - self._began))
        _core.show_progress(done, total, f"s: {changed.name}")
