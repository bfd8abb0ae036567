"""Implements `count()`: counts one call of a model, on a copy that shares its weights."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from layerwatt import _core
from layerwatt._arguments import checked_call
from layerwatt._torch import compat
from layerwatt._torch.backends import accelerators_of, grad_mode
from layerwatt._torch.copier import Copier, without_values
from layerwatt._torch.count.rng import IsolatedRng
from layerwatt._torch.count.tracer import Origin, Tracer, counting_patches
from layerwatt._torch.module_tree import layer_tree, type_name
from layerwatt._torch.tensors import tensors_in
from layerwatt._torch.user_rules import Rule, UserRules
from layerwatt._torch.weights import expected_state_bytes, flattened_in, weights_of

_WEIGHT_HOLDINGS = tuple(_core.Holding)[:4]


class _Tree:
    """The model's layers in the forms that counting needs. A layer's id is its index."""

    def __init__(self, model: nn.Module) -> None:
        nodes = list(enumerate(layer_tree(model)))
        self.ids = {id(node.module): layer for layer, node in nodes}
        self.places = [(node.parent, node.name, type_name(node.module)) for _, node in nodes]
        # Each layer, with each module whose weights it holds.
        self.holders = [
            (layer, one) for layer, node in nodes for one in (node.module, *node.shared)
        ]
        self.flattened = flattened_in(model)


class _Attempt:
    """One attempt to run and count a copy of the model. `convert` makes the copy's tensors."""

    def __init__(self, tree: _Tree, rules: UserRules, convert: Callable[[Any], Any]) -> None:
        self.counter = _core.Tally([parent for parent, _, _ in tree.places])
        self._tree = tree
        self._rules = rules
        self._convert = convert
        self._copier = Copier(self._copy_tensor)
        self._origins: dict[int, Origin] = {}
        self._leaves: list[torch.Tensor] = []
        self._safe: set[int] = set()  # Storages that may be written to.
        self._classes: set[type] = set()
        self._undo = contextlib.ExitStack()
        self._rng = IsolatedRng()
        self._tracer = Tracer(self.counter, rules, self._origins, self._adopt, self._run_operator)

    def run(
        self, model: nn.Module, call: Any, backward: bool, saves: bool, states: Mapping[int, int]
    ) -> None:
        with self._undo:
            devices = accelerators_of([*tensors_in(call), *model.parameters()])
            self._undo.enter_context(self._rng.undone(devices))
            copied = self._adopt(model)
            args, kwargs = self._copier.copy(call)
            output = self._tracer.forward(copied, args, kwargs, saves)
            if backward:
                self._tracer.backward(output, self._leaves)
        self.counter.settle()
        copies = {id(original): copied for original, copied in self._copier.modules}
        for layer, module in self._tree.holders:
            flattened = self._tree.flattened.get(id(module), {})
            weights = weights_of(module, flattened)
            if weights is None:  # A lazy module, of which only the copy has its sizes.
                weights = weights_of(copies.get(id(module), module), flattened)
            for weight in weights or ():
                for held in zip(_WEIGHT_HOLDINGS, weight.keys(), weight.sizes(states), strict=True):
                    self.counter.hold(layer, *held)

    def _copy_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        is_lazy = nn.parameter.is_lazy(tensor)
        copied: torch.Tensor = copy.deepcopy(tensor) if is_lazy else self._convert(tensor)
        if is_lazy or isinstance(copied, nn.Parameter):
            self._leaves.append(copied)
            return copied
        if copied.requires_grad:
            # Not a leaf, so that the model may change it in place.
            self._leaves.append(copied.detach().requires_grad_())
            copied = self._leaves[-1].clone()
        self._safe.add(self._tracer.storage_id(copied))
        return copied

    def _adopt(self, module: nn.Module) -> nn.Module:
        known = len(self._copier.modules)
        copied: nn.Module = self._copier.copy(module)
        for original, one in self._copier.modules[known:]:
            rule = self._rules.for_layer(id(original), type(original))
            self._origins[id(one)] = Origin(self._tree.ids.get(id(original)), rule)
            self._keep_class_tensors(type(original))
        return copied

    def _keep_class_tensors(self, kind: type) -> None:
        """Undoes tensors that `forward` caches on its class, which the real model shares."""
        for one in kind.__mro__:
            if one not in self._classes and one not in (nn.Module, object):
                self._classes.add(one)
                self._undo.callback(_restore_tensors, one, dict(vars(one)))

    def _run_operator(self, operator: Any, args: Any, kwargs: Any) -> Any:
        """Runs it, and arranges to undo its writes to any tensor that is not the copy's own."""
        for tensor in tensors_in(compat.written_by(operator, args, kwargs)):
            storage = self._tracer.storage_id(tensor)
            if storage in self._safe or self._tracer.made(tensor) or compat.has_no_data(tensor):
                continue
            self._safe.add(storage)
            memory = tensor.untyped_storage()
            self._undo.callback(memory.copy_, memory.clone())
        return self._rng.run(operator, args, kwargs)


def _restore_tensors(kind: type, before: Mapping[str, Any]) -> None:
    for name, value in list(vars(kind).items()):
        if value is not before.get(name) and any(True for _ in tensors_in(value, 2)):
            setattr(kind, name, before[name]) if name in before else delattr(kind, name)


def _share(tensor: torch.Tensor) -> torch.Tensor:
    """Only parameters share their memory, and not frozen vectors: those may be a batch norm's
    statistics, to which operators write without saying so."""
    is_parameter = isinstance(tensor, nn.Parameter)
    is_frozen_vector = (
        type(tensor) is nn.Parameter and tensor.dim() < 2 and not tensor.requires_grad
    )
    shares = is_parameter and not is_frozen_vector and not tensor.is_inference()
    data = tensor.data if shares else tensor.detach().clone()
    if not is_parameter:
        return data.requires_grad_(True) if tensor.requires_grad else data
    if type(tensor) is nn.Parameter or not isinstance(type(tensor), type(nn.Parameter)):
        copied = nn.Parameter(data, tensor.requires_grad)
    else:
        copied = compat.subclass_tensor(type(tensor), data, tensor.requires_grad)
    vars(copied).update({**vars(tensor), **vars(copied)})
    return copied


def _to_meta(tensor: torch.Tensor) -> torch.Tensor:
    """Moves floats to the meta device. Integers, such as lengths, keep their values."""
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
        with compat.fake_logs_off(), compat.fake_mode():
            return attempt(without_values)
    except Exception as error:  # noqa: BLE001 - meta tensors may do
        needs_values = compat.needs_values(error)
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
    compat.check_can_count()
    tree, rules = _Tree(model), UserRules(given_rules)
    call = checked_call(args, kwargs)
    recording = backward or torch.is_grad_enabled()

    def attempt(convert: Callable[[Any], Any], saves: bool = recording) -> _core.Counts:
        one = _Attempt(tree, rules, convert)
        try:
            one.run(model, call, backward, saves, states or {})
        except RuntimeError as error:
            if not saves or "saved tensor hooks" not in str(error):
                raise
            return attempt(convert, saves=False)  # torch.func forbids saved-tensor hooks.
        except ValueError as error:
            if "more than 1 value per channel" not in str(error):
                raise
            raise ValueError(
                "The model is in training mode, in which its batch norm cannot take one sample. "
                "Call model.eval() first, or give a batch of two."
            ) from error
        return _core.Counts(one.counter, tree.places, backward, saves, states is not None)

    with counting_patches(), grad_mode(recording):
        states = None if optimizer is None else expected_state_bytes(optimizer)
        # An offloaded weight is on the meta device only between calls.
        weights = () if compat.is_offloaded(model) else model.parameters()
        if not any(one.is_meta for one in (*weights, *tensors_in(call))):
            return attempt(_share)
        return _without_data(attempt)
