"""Counts one call of a model, on a stand-in that shares its weights."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from layerwatt import _core
from layerwatt._arguments import checked_call
from layerwatt._text import plain_text
from layerwatt._torch import private
from layerwatt._torch.backends import accelerators_of, grad_mode
from layerwatt._torch.copier import Copier, without_values
from layerwatt._torch.draws import PrivateDraws
from layerwatt._torch.layers import type_name
from layerwatt._torch.tensors import tensors_in
from layerwatt._torch.tracer import Part, Tracer, stage
from layerwatt._torch.user_rules import Rule, UserRules
from layerwatt._torch.weights import expected_state_bytes, flattened_in, weights_of

_WEIGHT_HOLDINGS = tuple(_core.Holding)[:4]


class _Tree:
    """The model's layers, each parent before its children."""

    def __init__(self, model: nn.Module) -> None:
        self.ids: dict[int, int] = {}
        self.places: list[tuple[int | None, str, str]] = []
        self.holders: list[tuple[int, nn.Module]] = []  # Each layer, with a module in it.
        self.flattened = flattened_in(model)
        self._visit(model, None, "", ())

    def _visit(self, module: nn.Module, parent: int | None, name: str, path: Any) -> None:
        while (inside := private.wrapped_inside(module)) is not None:
            module = inside
        if id(module) in path:
            return
        if id(module) not in self.ids:
            parent, above = len(self.places), parent
            self.ids[id(module)] = parent
            self.places.append((above, plain_text(name), type_name(module)))
        # A module that was met before has its row there, and adds only its weights here.
        self.holders.append((parent or 0, module))
        for child_name, child in nn.Module.named_children(module):
            self._visit(child, parent, child_name, (*path, id(module)))


class _Call:
    """One attempt. `convert` makes the stand-in's tensors."""

    def __init__(self, tree: _Tree, rules: UserRules, convert: Callable[[Any], Any]) -> None:
        self.tally = _core.Tally([parent for parent, _, _ in tree.places])
        self._tree = tree
        self._rules = rules
        self._convert = convert
        self._copier = Copier(self._copy_tensor)
        self._parts: dict[int, Part] = {}
        self._leaves: list[torch.Tensor] = []
        self._safe: set[int] = set()  # Storages that may be written to.
        self._classes: set[type] = set()
        self._undo = contextlib.ExitStack()
        self._draws = PrivateDraws()
        self._tracer = Tracer(self.tally, rules, self._parts, self._adopt, self._run_operator)

    def run(
        self, model: nn.Module, call: Any, backward: bool, saves: bool, states: Mapping[int, int]
    ) -> None:
        with self._undo:
            devices = accelerators_of([*tensors_in(call), *model.parameters()])
            self._undo.enter_context(self._draws.undone(devices))
            twin = self._adopt(model)
            args, kwargs = self._copier.copy(call)
            output = self._tracer.forward(twin, args, kwargs, saves)
            if backward:
                self._tracer.backward(output, self._leaves)
        self.tally.settle()
        twins = {id(original): twin for original, twin in self._copier.modules}
        for layer, module in self._tree.holders:
            flattened = self._tree.flattened.get(id(module), {})
            weights = weights_of(module, flattened)
            if weights is None:  # A lazy module, of which only the copy has its sizes.
                weights = weights_of(twins.get(id(module), module), flattened)
            for weight in weights or ():
                for kind, size in zip(_WEIGHT_HOLDINGS, weight.sizes(states), strict=True):
                    self.tally.hold(layer, kind, weight.key, size)

    def _copy_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        is_lazy = nn.parameter.is_lazy(tensor)
        twin: torch.Tensor = copy.deepcopy(tensor) if is_lazy else self._convert(tensor)
        if is_lazy or isinstance(twin, nn.Parameter):
            self._leaves.append(twin)
            return twin
        if twin.requires_grad:
            # Not a leaf, so that the model may change it in place.
            self._leaves.append(twin.detach().requires_grad_())
            twin = self._leaves[-1].clone()
        self._safe.add(self._tracer.storage_id(twin))
        return twin

    def _adopt(self, module: nn.Module) -> nn.Module:
        known = len(self._copier.modules)
        twin: nn.Module = self._copier.copy(module)
        for original, one in self._copier.modules[known:]:
            rule = self._rules.for_layer(id(original), type(original))
            self._parts[id(one)] = Part(self._tree.ids.get(id(original)), rule)
            self._keep_class_tensors(type(original))
        return twin

    def _keep_class_tensors(self, kind: type) -> None:
        """A table that `forward` keeps on its class is the real model's too."""
        for one in kind.__mro__:
            if one not in self._classes and one not in (nn.Module, object):
                self._classes.add(one)
                self._undo.callback(_restore_tensors, one, dict(vars(one)))

    def _run_operator(self, operator: Any, args: Any, kwargs: Any) -> Any:
        """Whatever is written to the shared weights, or to anyone's tensor, is put back."""
        for tensor in tensors_in(private.written_by(operator, args, kwargs)):
            storage = self._tracer.storage_id(tensor)
            if storage in self._safe or self._tracer.made(tensor) or private.has_no_data(tensor):
                continue
            self._safe.add(storage)
            memory = tensor.untyped_storage()
            self._undo.callback(memory.copy_, memory.clone())
        return self._draws.run(operator, args, kwargs)


def _restore_tensors(kind: type, before: Mapping[str, Any]) -> None:
    for name, value in list(vars(kind).items()):
        if value is not before.get(name) and any(True for _ in tensors_in(value, 2)):
            setattr(kind, name, before[name]) if name in before else delattr(kind, name)


def _share(tensor: torch.Tensor) -> torch.Tensor:
    """Only parameters share their memory: operators write to buffers without saying so."""
    is_parameter = isinstance(tensor, nn.Parameter)
    data = tensor.data if is_parameter and not tensor.is_inference() else tensor.detach().clone()
    if not is_parameter:
        return data.requires_grad_(True) if tensor.requires_grad else data
    if type(tensor) is nn.Parameter or not isinstance(type(tensor), type(nn.Parameter)):
        twin = nn.Parameter(data, tensor.requires_grad)
    else:
        twin = private.subclass_tensor(type(tensor), data, tensor.requires_grad)
    vars(twin).update({**vars(tensor), **vars(twin)})
    return twin


def _to_meta(tensor: torch.Tensor) -> torch.Tensor:
    """Lengths and indices keep their values."""
    return _share(tensor.to("meta") if tensor.is_floating_point() else tensor)


def _check(model: object, args: object, kwargs: object, optimizer: object) -> None:
    for name, value, kind, remedy in (
        ("model", model, nn.Module, "a torch.nn.Module. Wrap a function in one"),
        ("args", args, (tuple, list), "a tuple. For one input, write count(model, (x,))"),
        ("kwargs", kwargs, (Mapping, type(None)), "a dict. For backward, write backward=True"),
        ("optimizer", optimizer, (torch.optim.Optimizer, type(None)), "a torch optimizer"),
    ):
        if not isinstance(value, kind):
            raise TypeError(f"{name} is a {type(value).__name__}, and must be {remedy}.")


def _without_data(attempt: Callable[[Callable[[Any], Any]], _core.Counts]) -> _core.Counts:
    try:
        # Fake tensors take the paths of a real device, and libraries know not to read them.
        with private.fake_logs_off(), private.fake_mode():
            return attempt(without_values)
    except Exception as error:  # noqa: BLE001 - meta tensors may do
        needs_values = private.needs_values(error)
    try:
        return attempt(_to_meta)
    except RuntimeError as error:
        if not needs_values:
            raise
        raise RuntimeError(
            "The model's path depends on the values in its tensors, and the meta device has none. "
            "Count it on a real device."
        ) from error


def count_call(
    model: nn.Module,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any] | None,
    backward: bool,
    given_rules: Mapping[Any, Rule] | None,
    optimizer: torch.optim.Optimizer | None,
) -> _core.Counts:
    _check(model, args, kwargs, optimizer)
    tree, rules = _Tree(model), UserRules(given_rules)
    call = checked_call(args, kwargs)
    recording = backward or torch.is_grad_enabled()

    def attempt(convert: Callable[[Any], Any], saves: bool = recording) -> _core.Counts:
        one = _Call(tree, rules, convert)
        try:
            one.run(model, call, backward, saves, states or {})
        except RuntimeError as error:
            if not saves or "saved tensor hooks" not in str(error):
                raise
            return attempt(convert, saves=False)  # torch.func will not have them watched.
        except ValueError as error:
            if "more than 1 value per channel" not in str(error):
                raise
            raise ValueError(
                "The model is in training mode, in which its batch norm cannot take one sample. "
                "Call model.eval() first, or give a batch of two."
            ) from error
        return _core.Counts(one.tally, tree.places, backward, saves, states is not None)

    with stage(), grad_mode(recording):
        states = None if optimizer is None else expected_state_bytes(optimizer)
        # An offloaded weight is on the meta device only between calls.
        weights = () if private.is_offloaded(model) else model.parameters()
        if not any(one.is_meta for one in (*weights, *tensors_in(call))):
            return attempt(_share)
        return _without_data(attempt)
