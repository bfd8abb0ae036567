"""Notes the signature of each top-level call during a run, for counting once it has ended."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import weakref
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import torch
from torch import nn

from layerwatt._core import Activity, Capture, Tally, fingerprint
from layerwatt._torch import private
from layerwatt._torch.copier import Copier, Outline, counter_in, is_plain_object
from layerwatt._torch.layers import Layers
from layerwatt._torch.replay import Blueprint, Case, Group, Replay
from layerwatt._torch.tracer import Part
from layerwatt._torch.user_rules import UserRules
from layerwatt._torch.weights import hold_weights, state_bytes

_MODES = 16  # For one layer.
_SIGNATURES = 256  # With their arguments' outlines. So many more again keep only their size.
_ITEMS = 4096  # In the arguments of one call.


class _Signature:
    """All of a call's arguments that can steer it, but for the values in its tensors."""

    def __init__(self, args: Any, kwargs: Any) -> None:
        self.parts: list[Any] = []
        self.size = 0
        self._add(args, 8)
        if kwargs:
            self._add(kwargs, 8)

    def _add(self, value: Any, depth: int) -> None:
        parts = self.parts
        if isinstance(value, torch.Tensor):
            parts += value.shape, value.dtype, value.requires_grad, counter_in(value)
            self.size += value.numel()
        elif value is None or isinstance(value, (int, float, str)):
            parts.append(value)
        elif len(parts) > _ITEMS:
            raise OverflowError(f"its arguments hold over {_ITEMS} items")
        elif depth > 0 and isinstance(value, (tuple, list)):
            parts.append(len(value))
            for item in value:
                self._add(item, depth - 1)
        elif depth > 0 and isinstance(value, Mapping):
            parts += value
            self._add(list(value.values()), depth)
        elif depth > 2 and not isinstance(value, nn.Module) and is_plain_object(value):
            self._add(vars(value), depth - 2)
        else:
            parts += type(value), getattr(value, "shape", None)


@dataclasses.dataclass
class _Entry:
    """A layer that the job calls directly."""

    groups: dict[Hashable, Group] = dataclasses.field(default_factory=dict)
    given_up: bool = False


def _autocast() -> tuple[tuple[str, torch.dtype], ...]:
    if not private.any_autocast():
        return ()
    devices = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
    return tuple((device, torch.get_autocast_dtype(device)) for device in devices)


def _mode(module: nn.Module) -> Hashable:
    """All but the arguments that decides what a call of the module does."""
    return fingerprint(module), torch.is_grad_enabled(), _autocast()


def _steering(value: object, depth: int = 2) -> Hashable:
    """What of an attribute can change the amount of work."""
    if isinstance(value, (torch.Tensor, Outline)):
        is_lazy = isinstance(value, torch.Tensor) and nn.parameter.is_lazy(value)
        return None if is_lazy else value.shape
    if isinstance(value, (tuple, list)) and depth > 0:
        return len(value), *(_steering(item, depth - 1) for item in value[:4])
    return value if isinstance(value, (int, str)) else None


def _drift(blueprint: Blueprint) -> dict[int, dict[str, Any]]:
    drift = {}
    for real, twin in blueprint.twins.values():
        if (module := real()) is None or not isinstance(twin, nn.Module):
            continue
        early = private.plain_state(twin)
        changed = {
            name: value
            for name, value in private.plain_state(module).items()
            if name != "training" and _steering(value) != _steering(early.get(name))
        }
        if changed:
            drift[id(twin)] = Copier(Outline, hooks=False).copy(changed)
    return drift


class Census:
    """It keeps no tensor and no module of the job alive."""

    def __init__(self, layers: Layers, capture: Capture, rules: UserRules) -> None:
        self.partial_gradients = False
        self._layers = layers
        self._capture = capture
        self._rules = rules
        self._entries: dict[int, _Entry] = {}
        self._failures: list[Group] = []
        self.optimizers: dict[int, weakref.ref[Any]] = {}  # Those noted, by id.
        self._states: dict[int, int] | None = None

    def note(self, module: nn.Module, args: Any, kwargs: Any) -> Callable[[], None] | None:
        """For a new signature, it gives what to call if the module returns."""
        bare, layer = self._layers.find(module)
        if layer is None:
            return None
        entry = self._entries.get(layer) or self._entries.setdefault(layer, _Entry())
        if entry.given_up:
            return None
        try:
            # The replay would run the real `forward`, and not the step that stands in for it.
            if getattr(vars(bare).get("forward"), "__name__", "") == "wrapped_forward":
                raise RuntimeError("Lightning redirects its call under DDP")
            signature = _Signature(args, kwargs)
            key: Hashable = tuple(signature.parts)
            group = entry.groups.get(_mode(bare))
            cases = {} if group is None else group.cases
            if key not in cases and len(cases) >= _SIGNATURES:
                key = ("size", signature.size)
                if len(cases) < 2 * _SIGNATURES:
                    cases.setdefault(key, Case(signature.size, None, 0))
                elif key not in cases:
                    key = min(cases, key=lambda other: abs(cases[other].size - signature.size))
                    cases[key].rounded += 1
                    return None
            if key in cases:
                cases[key].calls += 1
                return None
            if group is None and len(entry.groups) >= _MODES:
                return None
            # Now, since the call may change its arguments, as it does a cache.
            case = Case(signature.size, Copier(Outline).copy((args, kwargs)), 0)
        except Exception as error:  # noqa: BLE001 - the job goes on
            self._give_up(layer, bare, error)
            return None
        return functools.partial(self._add, layer, bare, key, case)

    def note_optimizer(self, optimizer: Any) -> None:
        if optimizer is not None:
            with contextlib.suppress(Exception):  # Its state is then unknown.
                forget = functools.partial(self.optimizers.pop, id(optimizer))
                self.optimizers[id(optimizer)] = weakref.ref(optimizer, forget)
                self._states = (self._states or {}) | state_bytes(optimizer)

    def close(self) -> Replay:
        """What there is to count, which refers to nothing that the job can change."""
        for optimizer in list(self.optimizers.values()):
            with contextlib.suppress(Exception):
                self._states = (self._states or {}) | state_bytes(optimizer())
        parents = self._layers.parents()
        weights = Tally(parents)
        for root in self._layers.roots():
            found = ((self._layers.find(one)[1], one) for one in nn.Module.modules(root))
            holders = [(layer, one) for layer, one in found if layer is not None]
            hold_weights(weights, holders, {}, self._states or {})
        groups = [group for entry in self._entries.values() for group in entry.groups.values()]
        for group in groups:
            with contextlib.suppress(Exception):  # It is then taken as unchanged.
                group.drift = _drift(group.blueprint) if group.blueprint else {}
        groups = self._failures + groups
        return Replay(groups, parents, weights, self._states, self._rules, self.partial_gradients)

    def _add(self, layer: int, module: nn.Module, key: Hashable, case: Case) -> None:
        """After the call, when lazy parameters have their shapes and new layers their rows."""
        entry = self._entries[layer]
        try:
            self._capture.enter(Activity.PROFILER, id(case))
            mode = _mode(module)
            if mode not in entry.groups:
                recording = torch.is_grad_enabled()
                group = Group(layer, type(module).__name__, recording, _autocast())
                group.blueprint = self._outline(module)
                entry.groups.setdefault(mode, group)
            entry.groups[mode].cases.setdefault(key, case).calls += 1
        except Exception as error:  # noqa: BLE001 - the job goes on
            self._give_up(layer, module, error)
        finally:
            self._capture.leave(id(case))

    def _outline(self, module: nn.Module) -> Blueprint:
        copier = Copier(Outline, hooks=False, outline_scripts=True)
        model = copier.copy(module)
        parts = {
            id(twin): Part(self._layers.find(one)[1], self._rules.for_layer(id(one), type(one)))
            for one, twin in copier.modules
        }
        twins = {id(one): (weakref.ref(one), twin) for one, twin in copier.modules}
        return Blueprint(model, parts, twins, copier.dropped_hooks)

    def _give_up(self, layer: int, module: nn.Module, error: Exception) -> None:
        self._entries[layer].given_up = True
        group = Group(layer, type(module).__name__, False, ())
        group.cases[None] = Case(0, None, 1)
        group.fail(error)
        self._failures.append(group)
