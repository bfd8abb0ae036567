"""Counts the calls of a run that has ended, on fake tensors, which take no memory."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import threading
import time
import warnings
import weakref
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from layerwatt import _progress
from layerwatt._core import Counts, Outcome, Session, StoredCounts, Tally
from layerwatt._text import plain_text
from layerwatt._torch import private
from layerwatt._torch.copier import Copier, Outline
from layerwatt._torch.shapes import ShapeMemory
from layerwatt._torch.tracer import Part, Tracer, stage, tensors_in
from layerwatt._torch.user_rules import UserRules
from layerwatt._torch.weights import hold_weights

_CASES = 32  # Of one group.
_PATIENCE = 10.0  # Seconds, after which only each group's first case is begun.
_LIMIT = 60.0
_DRIFT = 0.01  # The share of the MACs that changed attributes may move.


class Blueprint(NamedTuple):
    """A model with outlines for tensors."""

    model: Any
    parts: dict[int, Part]
    twins: dict[int, tuple[weakref.ref[nn.Module], Any]]  # By the id of the real module.
    dropped_hooks: bool


@dataclasses.dataclass(eq=False)
class Case:
    size: int
    call: Any  # The outline of its args and kwargs.
    calls: int
    rounded: int = 0  # Further calls, of which only that it is their nearest in size was kept.
    outcome: Outcome = Outcome.SKIPPED
    tally: Tally | None = None


@dataclasses.dataclass
class Group:
    """The calls of one layer that differ only in their arguments."""

    layer: int
    type: str
    recording: bool
    autocast: tuple[tuple[str, torch.dtype], ...]
    blueprint: Blueprint | None = None
    cases: dict[Hashable, Case] = dataclasses.field(default_factory=dict)
    fault: str | None = None
    # The attributes that had changed by the end of the run, by the id of the module's outline.
    drift: dict[int, dict[str, Any]] = dataclasses.field(default_factory=dict)

    def fail(self, error: BaseException) -> None:
        if private.needs_values(error):
            self.fault = "its path depends on the values in its tensors"
        else:
            detail = str(error).strip().partition("\n")[0][:160].rstrip(".")
            self.fault = f"{type(error).__name__}: {detail}"

    def by_worth(self) -> Iterator[Case]:
        """The commonest case, the two ends, and then whichever fills the widest gap."""
        left = [case for case in self.cases.values() if case.call is not None]
        sizes: list[int] = []
        while left and len(sizes) < _CASES:
            ends = {min(one.size for one in left), max(one.size for one in left)}
            outer = [one for one in left if one.size in ends] if 0 < len(sizes) < 3 else left
            case = max(
                outer,
                key=lambda one: (
                    one.calls * (1 + min((abs(one.size - s) for s in sizes), default=0))
                ),
            )
            left.remove(case)
            sizes.append(case.size)
            yield case


class Replay:
    def __init__(
        self,
        groups: list[Group],
        parents: list[int | None],
        weights: Tally,
        states: dict[int, int] | None,
        rules: UserRules,
        partial_gradients: bool,
    ) -> None:
        self._groups = groups
        self._parents = parents
        self._weights = weights
        self._states = states
        self._rules = rules
        self._partial_gradients = partial_gradients
        self._began = 0.0
        self._called_off = False

    def store(self, session: Session) -> None:
        """Counts, and adds the counts and their warnings to the run."""
        if not self._parents:
            return
        self._count_aside()
        stored = StoredCounts(self._states is not None)
        stored.add(0, 0, 0, 0, Outcome.WEIGHTS, self._weights)
        for index, group in enumerate(self._groups):
            for case in list(group.cases.values()):
                stored.add(group.layer, index, case.size, case.calls, case.outcome, case.tally)
                if case.rounded:
                    stored.add(group.layer, index, case.size, case.rounded, Outcome.SKIPPED, None)
        stored.attach_to(session)
        for warning in self._warnings():
            session.warn(plain_text(warning))

    def _count_aside(self) -> None:
        """In a thread, which has none of the caller's modes and can be left behind if it blocks."""
        self._began = time.monotonic()
        thread = threading.Thread(target=self._count_all, name="layerwatt-count", daemon=True)
        with stage(), private.fake_logs_off(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                thread.start()
            except RuntimeError:  # The interpreter is exiting.
                self._count_all()
                return
            try:
                self._wait_for(thread)
            finally:
                self._called_off = True

    def _wait_for(self, thread: threading.Thread) -> None:
        cases = [case for group in self._groups for case in group.cases.values()]
        thread.join(1)
        if not thread.is_alive():
            return
        try:
            while thread.is_alive() and (seconds := time.monotonic() - self._began) < _LIMIT + 1:
                done = min(sum(case.tally is not None for case in cases), len(cases) - 1)
                _progress.show(done, len(cases), f"Counting MACs, for {seconds:.0f} s so far")
                thread.join(0.5)
        finally:
            _progress.clear()

    def _count_all(self) -> None:
        queues = [(group, group.by_worth()) for group in self._groups if group.blueprint]
        limit = _LIMIT
        while queues:
            turn, queues = queues, []
            for group, queue in turn:
                case = next(queue, None)
                if case is None or self._called_off or time.monotonic() - self._began > limit:
                    continue
                try:
                    self._count(group, case)
                    queues.append((group, queue))
                except BaseException as error:  # noqa: BLE001 - a stand-in may even call exit()
                    group.fail(error)
            limit = _PATIENCE
        for group in self._groups:
            if group.drift:
                with contextlib.suppress(BaseException):  # The late state may not fit the call.
                    self._check_drift(group)

    def _check_drift(self, group: Group) -> None:
        """Drops the counts if the model would by now give others, as with a cache that grew."""
        early = next(case for case in group.cases.values() if case.tally is not None)
        late = Case(early.size, early.call, 0)
        self._count(dataclasses.replace(group), late, drifted=True)
        if abs(self._macs(late) - self._macs(early)) <= _DRIFT * self._macs(early):
            return
        names = sorted({name for changed in group.drift.values() for name in changed})
        group.fault = f"its work depends on attributes that changed: {', '.join(names[:5])}"
        for case in group.cases.values():
            case.tally, case.outcome = None, Outcome.SKIPPED

    def _macs(self, case: Case) -> int:
        assert case.tally is not None
        places = [(parent, "", "") for parent in self._parents]
        layers = json.loads(Counts(case.tally, places, False, False, False).json())["layers"]
        return sum(one["self_macs"] for one in layers)

    def _count(self, group: Group, case: Case, drifted: bool = False) -> None:
        assert group.blueprint is not None
        outlined, twins = group.blueprint.parts, group.blueprint.twins
        tally = Tally(self._parents)
        parts: dict[int, Part] = {}
        addresses: dict[int, int] = {}
        leaves: list[torch.Tensor] = []
        fakes = private.fake_mode()
        shapes = ShapeMemory(fakes)

        def build(tensor: torch.Tensor | Outline) -> torch.Tensor:
            outline = tensor if isinstance(tensor, Outline) else Outline(tensor)
            built = outline.build() if outline.value is not None else shapes.build(outline)
            addresses[id(built)] = outline.address
            leaves.append(built)
            return built if outline.is_parameter or not built.requires_grad else built.clone()

        def adopt(module: Any) -> nn.Module:
            real, outline = twins.get(id(module), (None, None))
            if real is not None and real() is module:  # Reached by way of a global, say.
                module = outline
            known = len(copier.modules)
            twin: nn.Module = copier.copy(module)
            for one, other in copier.modules[known:]:
                unlisted = Part(None, self._rules.for_layer(id(one), type(one)))
                parts[id(other)] = outlined.get(id(one), unlisted)
            return twin

        copier = Copier(build, hooks=False)
        tracer = Tracer(
            tally, self._rules, parts, adopt, private.call_bare, self._guard, shapes.run
        )
        with fakes, torch.set_grad_enabled(group.recording):
            model, (args, kwargs) = adopt(group.blueprint.model), copier.copy(case.call)
            for one, twin in list(copier.modules) if drifted else ():
                for name, value in copier.copy(group.drift.get(id(one), {})).items():
                    private.state_holding(twin, name)[name] = value
            with contextlib.ExitStack() as modes:
                for device, dtype in group.autocast:
                    modes.enter_context(torch.autocast(device, dtype))
                output = tracer.forward(model, args, kwargs)
            outcome = Outcome.COUNTED
            try:
                # An auxiliary loss is often left in an attribute, and not returned.
                kept = tensors_in([vars(twin) for _, twin in copier.modules], 3)
                tracer.backward((output, [one for one in kept if one.dim() == 0]), leaves)
            except Exception as error:  # noqa: BLE001 - the forward counts stand
                outcome = Outcome.FORWARD_ONLY
                group.fail(error)
        found = ((parts[id(one)].layer, one) for _, one in copier.modules)
        holders = [(layer, one) for layer, one in found if layer is not None]
        hold_weights(tally, holders, addresses, self._states or {})
        case.tally, case.outcome = tally, outcome

    def _guard(self, operator: Any, args: Any, kwargs: Any) -> Any:
        if self._called_off or time.monotonic() - self._began > _LIMIT:
            raise TimeoutError(f"counting took over {_LIMIT:.0f} s")
        if private.operator_name(operator).startswith(("c10d", "_c10d")):
            raise RuntimeError("it talks to other processes")
        return private.harmless_answer(operator)

    def _warnings(self) -> Iterator[str]:
        uncounted: set[str] = set()
        failed: dict[str, Group] = {}
        for group in self._groups:
            cases = list(group.cases.values())
            outcomes = {case.outcome for case in cases}
            if Outcome.FORWARD_ONLY in outcomes:
                failed.setdefault("Backward MACs", group)
            elif Outcome.COUNTED not in outcomes:
                failed.setdefault("MACs", group)
            uncounted.update(*(case.tally.uncounted() for case in cases if case.tally))
        for what, group in failed.items():
            yield (
                f"{what} are unknown: {group.type} could not be counted without its data "
                f"({group.fault or f'counting took over {_LIMIT:.0f} s'}). layerwatt.count() "
                "counts a real call."
            )
        if uncounted:
            yield (
                f"MACs are incomplete: there is no rule for {', '.join(sorted(uncounted))}. "
                "Give one with rules=."
            )
        if failed:
            return
        if any(group.blueprint and group.blueprint.dropped_hooks for group in self._groups):
            yield "MACs leave out any work in the model's own forward hooks, which were not rerun."
        if self._partial_gradients:
            yield (
                "Backward MACs are an estimate: a pass that takes only some gradients, or the "
                "gradient of a gradient, is counted as an ordinary one."
            )
