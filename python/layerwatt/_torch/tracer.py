"""Runs a stand-in once, and shows the core its layers, operators and tensors."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import random
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef

from layerwatt._core import Hint, Holding, Moment, Tally, has_formula
from layerwatt._torch import private
from layerwatt._torch.copier import is_plain_object
from layerwatt._torch.hooks import Function, Patch, stand_in_thread
from layerwatt._torch.user_rules import Rule, UserRules


class Part(NamedTuple):
    """What a module of the stand-in stands for."""

    layer: int | None
    rule: Rule | None


def tensors_in(value: object, depth: int = 6) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif (
        depth > 0
        and type(value) not in (int, float, bool, type(None))
        and not isinstance(value, (nn.Module, type))
    ):
        if isinstance(value, Mapping):
            value = list(value.values())
        elif dataclasses.is_dataclass(value):
            value = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
        elif is_plain_object(value):
            value, depth = list(vars(value).values()), min(depth, 4)
        for part in value if isinstance(value, (tuple, list)) else ():
            yield from tensors_in(part, depth - 1)


def bytes_of(tensor: torch.Tensor) -> int:
    stored = tensor.numel() if tensor.layout == torch.strided else private.stored_elements(tensor)
    return stored * tensor.element_size()


def _describe(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        is_sparse = value.layout not in (torch.strided, private.MKLDNN)
        stored = private.stored_elements(value) if is_sparse or value.is_nested else None
        return None if value.is_nested else tuple(value.shape), value.requires_grad, stored
    if isinstance(value, (tuple, list)):
        return [_describe(item) for item in value]
    if isinstance(value, torch.ScriptObject):
        return _describe(private.packed_weights(value))
    return int(value) if isinstance(value, int) else None


@functools.cache
def _traits(operator: Any) -> tuple[str, Hint, bool]:
    """Its name, what torch says of it, and whether it is only made of other operators."""
    name = private.operator_name(operator)
    tags = {tag.name for tag in getattr(operator, "tags", ())}
    hint = Hint.POINTWISE if tags & {"pointwise", "reduction"} else Hint.NONE
    if getattr(operator, "is_view", False) or tags & {"view_copy", "inplace_view"}:
        hint = Hint.VIEW
    return name, hint, private.is_composite(operator) and not has_formula(name)


def _moment() -> Moment:
    return Moment((private.next_sequence or int)(), private.running_node(), torch.is_grad_enabled())


def _call_elsewhere(original: Function) -> Function:
    def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling() and stand_in_thread.call is not None:
            return stand_in_thread.call(module, args, kwargs)
        return original(module, *args, **kwargs)

    return call


_one_at_a_time = threading.RLock()


@contextlib.contextmanager
def stage() -> Iterator[None]:
    """The state of the process that a tracer needs, and the undoing of a stand-in's draws."""
    numpy = sys.modules.get("numpy.random")
    with _one_at_a_time, contextlib.ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        if numpy is not None:
            undo.callback(numpy.set_state, numpy.get_state())
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        undo.enter_context(private.compiler_off())
        patch = Patch(private.Slot(nn.Module, "__call__"), _call_elsewhere)
        undo.callback(patch.lift)
        patch.apply()
        yield


class _Saved:
    def __init__(self, tensor: torch.Tensor, layer: int) -> None:
        self.tensor = tensor
        self.layer = layer


class Tracer(private.DispatchMode):  # type: ignore[misc]
    """One call of a stand-in, within `stage()`.

    `parts` has the stand-in's modules by id, `adopt` gives the stand-in for any other module,
    `invoke` calls a module, `guard` sees each operator first, and `run` runs it.
    """

    supports_higher_order_operators = True

    def __init__(
        self,
        tally: Tally,
        rules: UserRules,
        parts: Mapping[int, Part],
        adopt: Callable[[nn.Module], nn.Module],
        invoke: Callable[[nn.Module, Any, Any], Any],
        guard: Callable[[Any, Any, Any], Any],
        run: Callable[[Any, Any, Any], Any] = lambda operator, args, kwargs: operator(
            *args, **kwargs
        ),
    ) -> None:
        super().__init__()
        self._tally = tally
        self._rules = rules
        self._parts = parts
        self._adopt = adopt
        self._invoke = invoke
        self._guard = guard
        self._run = run
        self._layers: list[int] = []
        self._paused = False
        self._in_backward = False
        self._storages: dict[int, Any] = {}  # Weak references, which keep addresses apart.
        self._made: set[int] = set()
        self._saved: weakref.WeakSet[_Saved] = weakref.WeakSet()

    def forward(self, model: nn.Module, args: Any, kwargs: Any, saves: bool = True) -> Any:
        hooks = torch.autograd.graph.saved_tensors_hooks(self._save, lambda saved: saved.tensor)
        with self._tracing(), hooks if saves else contextlib.nullcontext():
            output = model(*args, **kwargs)
        state = {self.storage_id(one) for one in (*model.parameters(), *model.buffers())}
        # What is no longer here was saved for a branch that no output depends on.
        for saved in list(self._saved):
            if (storage := self.storage_id(saved.tensor)) not in state:
                self._tally.hold(saved.layer, Holding.SAVED, storage, self._size(saved.tensor))
        return output

    def backward(self, output: object, leaves: list[torch.Tensor]) -> None:
        """From every output that has a gradient to `leaves`, the stand-in's own."""
        roots = [one for one in tensors_in(output) if one.requires_grad and one.grad_fn]
        leaves = [one for one in leaves if one.requires_grad]
        if not roots:
            return
        # Naming the inputs keeps gradients out of others' tensors, but some checkpoints refuse it.
        alone = self._reaches_only(roots, leaves)
        if not alone and not leaves:
            return
        self._in_backward = True
        gradients = [torch.ones_like(one) for one in roots]
        with self._tracing(), torch.autograd.set_multithreading_enabled(False):
            torch.autograd.backward(roots, gradients, inputs=None if alone else leaves)

    def storage_id(self, tensor: torch.Tensor) -> int:
        try:
            weak = StorageWeakRef(tensor.untyped_storage())
        except RuntimeError:  # It has no storage of its own.
            self._storages[id(tensor)] = tensor
            return id(tensor)
        self._storages.setdefault(weak.cdata, weak)
        return int(weak.cdata)

    def made(self, tensor: torch.Tensor) -> bool:
        """Whether its memory was allocated during the call."""
        return self.storage_id(tensor) in self._made

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if device := private.asked_device(operator, args):
            return device
        if self._paused:
            return self._run(operator, args, kwargs)
        name, hint, composite = _traits(operator)
        has_rule = name in self._rules.operators
        if composite and not has_rule:  # Such operators arrive whole only in inference mode.
            with self:
                return private.decompose(operator, args, kwargs)
        if name == "aten::_is_all_true" and private.has_no_data(args[0]):
            return torch.tensor(True)  # Only checks use it, such as those of torch.distributions.
        output = self._guard(operator, args, kwargs)
        if output is NotImplemented:
            self._paused = True
            try:
                output = self._run(operator, args, kwargs)
            finally:
                self._paused = False
        results = output if isinstance(output, tuple) else (output,)
        macs = self._rules.operator_macs(name, args, kwargs, output) if has_rule else None
        if hint is Hint.VIEW:
            self._tally.add(name, hint, [], [], macs, _moment())
            return output
        self._tally.add(name, hint, _describe(args), _describe(results), macs, _moment())
        given = {self.storage_id(one) for one in tensors_in((args, kwargs), 3)}
        self._made.update({self.storage_id(one) for one in tensors_in(results, 2)} - given)
        return output

    @contextlib.contextmanager
    def _tracing(self) -> Iterator[None]:
        outer, stand_in_thread.call = stand_in_thread.call, self._call
        try:
            with private.script_optimizer(False), self:
                yield
        finally:
            stand_in_thread.call = outer

    @contextlib.contextmanager
    def _pause(self) -> Iterator[None]:
        was, self._paused = self._paused, True
        try:
            yield
        finally:
            self._paused = was

    def _call(self, module: nn.Module, args: Any, kwargs: Any) -> Any:
        if id(module) not in self._parts:
            with self._pause():
                module = self._adopt(module)
        layer, rule = self._parts.get(id(module), (None, None))
        if layer is None and rule is not None and self._layers:
            layer = self._layers[-1]
        if layer is None or self._paused:
            return self._invoke(module, args, kwargs)
        macs: tuple[int | None, int | None] = (None, None)
        self._tally.enter(layer, _moment())
        self._layers.append(layer)
        try:
            output = self._invoke(module, args, kwargs)
            with self._pause():
                if rule is not None:
                    macs = UserRules.layer_macs(rule, module, args, kwargs, output)
                for one in () if self._in_backward else tensors_in(output):
                    size = min(bytes_of(one), self._size(one))
                    self._tally.hold(layer, Holding.OUTPUTS, self.storage_id(one), size)
            return output
        finally:
            self._layers.pop()
            self._tally.leave(_moment(), *macs)

    def _save(self, tensor: torch.Tensor) -> _Saved:
        with self._pause():
            saved = _Saved(tensor.detach(), self._layers[-1] if self._layers else 0)
        self._saved.add(saved)
        return saved

    @staticmethod
    def _size(tensor: torch.Tensor) -> int:
        try:
            return tensor.untyped_storage().nbytes()
        except RuntimeError:
            return bytes_of(tensor)

    def _reaches_only(self, roots: list[torch.Tensor], leaves: list[torch.Tensor]) -> bool:
        ours = {id(one) for one in leaves}
        pending = [one.grad_fn for one in roots]
        seen = set(pending)
        while pending:
            node: Any = pending.pop()
            leaf = getattr(node, "variable", None)
            if isinstance(leaf, torch.Tensor) and id(leaf) not in ours and not self.made(leaf):
                return False
            fresh = {next_node for next_node, _ in node.next_functions} - seen - {None}
            seen |= fresh
            pending += fresh
        return True
