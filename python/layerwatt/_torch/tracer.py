"""Runs a stand-in once, and shows the core its layers, operators and tensors."""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef

from layerwatt._core import Hint, Holding, Moment, Tally, has_formula
from layerwatt._torch import private
from layerwatt._torch.hooks import Function, Patch, stand_in_thread
from layerwatt._torch.tensors import bytes_of, tensors_in
from layerwatt._torch.user_rules import Rule, UserRules


class Part(NamedTuple):
    """What a module of the stand-in stands for."""

    layer: int | None
    rule: Rule | None


def _size_of(tensor: torch.Tensor) -> int:
    """Of its whole storage, where it has one of its own."""
    try:
        is_whole = private.inner_tensors(tensor) is None
        return tensor.untyped_storage().nbytes() if is_whole else bytes_of(tensor)
    except RuntimeError:
        return bytes_of(tensor)


@functools.cache
def _traits(operator: Any) -> tuple[str, Hint, bool]:
    """Its name, what torch says of it, and whether it is only made of other operators."""
    name = private.operator_name(operator)
    tags = {tag.name for tag in getattr(operator, "tags", ())}
    hint = Hint.POINTWISE if tags & {"pointwise", "reduction"} else Hint.NONE
    if getattr(operator, "is_view", False) or tags & {"view_copy", "inplace_view"}:
        hint = Hint.VIEW
    return name, hint, private.is_composite(operator) and not has_formula(name)


_OTHER_THREAD = "layers that forward runs on other threads"
_running: list[Tracer] = []


def _call_elsewhere(original: Function) -> Function:
    def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return original(module, *args, **kwargs)
        if stand_in_thread.call is not None:
            return stand_in_thread.call(module, args, kwargs)
        if any([tracer.notice_elsewhere(module) for tracer in tuple(_running)]):  # noqa: C419
            return private.call_module(module, args, kwargs)
        return original(module, *args, **kwargs)

    return call


def _switch_unless_counting(original: Function) -> Function:
    """Under a dispatch mode Dynamo would give up on a function for good."""

    def switch(callback: object) -> Any:
        if stand_in_thread.call is None:
            return original(callback)
        private.excuse_full_graph()
        return original(None)

    return switch


_one_at_a_time = threading.RLock()


@contextlib.contextmanager
def stage() -> Iterator[None]:
    """The state of the process that a tracer needs. Other threads notice none of it."""
    patches = [Patch(private.Slot(nn.Module, "__call__"), _call_elsewhere)]
    if private.frame_switch is not None:
        patches.append(Patch(private.frame_switch, _switch_unless_counting))
    with _one_at_a_time, contextlib.ExitStack() as undo:
        # The cache would keep the copies' weights, and could hand the job one with no gradient.
        undo.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        for patch in patches:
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
    and `run` runs an operator.
    """

    supports_higher_order_operators = True

    def __init__(
        self,
        tally: Tally,
        rules: UserRules,
        parts: Mapping[int, Part],
        adopt: Callable[[nn.Module], nn.Module],
        run: Callable[[Any, Any, Any], Any],
    ) -> None:
        super().__init__()
        self._tally = tally
        self._rules = rules
        self._parts = parts
        self._adopt = adopt
        self._run = run
        self._layers: list[int] = []
        self._began_in_function = [False]  # For each open layer.
        self._ran_elsewhere = False
        self._paused = False
        self._in_backward = False
        self._storages: dict[int, Any] = {}  # Weak references, which keep addresses apart.
        self._made: set[int] = set()
        self._saved: weakref.WeakSet[_Saved] = weakref.WeakSet()

    def forward(self, model: nn.Module, args: Any, kwargs: Any, saves: bool = True) -> Any:
        hooks = torch.autograd.graph.saved_tensors_hooks(self._save, lambda saved: saved.tensor)
        with self._tracing(), hooks if saves else contextlib.nullcontext():
            output = model(*args, **kwargs)
        if self._ran_elsewhere:
            self._tally.add_uncounted(_OTHER_THREAD)
        state = {self.storage_id(one) for one in (*model.parameters(), *model.buffers())}
        # What is no longer here was saved for a branch that no output depends on.
        for saved in list(self._saved):
            if (storage := self.storage_id(saved.tensor)) not in state:
                self._tally.hold(saved.layer, Holding.SAVED, storage, _size_of(saved.tensor))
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

    def notice_elsewhere(self, module: nn.Module) -> bool:
        """Whether a module that another thread is calling is part of the stand-in."""
        self._ran_elsewhere = self._ran_elsewhere or id(module) in self._parts
        return id(module) in self._parts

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
        if any(map(private.unwraps_itself, types)):  # The operators that it calls come back here.
            return NotImplemented
        is_ragged = any(isinstance(one, torch.Tensor) and one.is_nested for one in args)
        if composite and not has_rule and not is_ragged:  # It arrives whole only in inference mode.
            with self:
                return private.decompose(operator, args, kwargs)
        if name == "aten::_is_all_true" and private.has_no_data(args[0]):
            return torch.tensor(True)  # Only checks use it, such as those of torch.distributions.
        with self._pause():
            output = self._run(operator, args, kwargs)
        results = output if isinstance(output, tuple) else (output,)
        macs = self._rules.operator_macs(name, args, kwargs, output) if has_rule else None
        if hint is Hint.VIEW and name != "aten::lift_fresh":
            self._tally.add(name, hint, [], [], macs, self._moment())
            return output
        # Attention over packed sequences has their lengths in a tensor.
        arguments = self._describe([*args, *kwargs.values()], "attn" in name or "attention" in name)
        self._tally.add(name, hint, arguments, self._describe(results), macs, self._moment())
        given = {self.storage_id(one) for one in tensors_in((args, kwargs), 3)}
        self._made.update({self.storage_id(one) for one in tensors_in(results, 2)} - given)
        return output

    @contextlib.contextmanager
    def _tracing(self) -> Iterator[None]:
        outer, stand_in_thread.call = stand_in_thread.call, self._call
        _running.append(self)
        try:
            with private.script_optimizer(False), self:
                yield
        finally:
            _running.remove(self)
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
            return private.call_module(module, args, kwargs)
        macs: tuple[int | None, int | None] = (None, None)
        self._tally.enter(layer, self._moment())
        self._began_in_function.append(private.in_custom_function())
        self._layers.append(layer)
        try:
            output = private.call_module(module, args, kwargs)
            with self._pause():
                if rule is not None:
                    macs = UserRules.layer_macs(rule, module, args, kwargs, output)
                for one in () if self._in_backward else tensors_in(output):
                    size = min(bytes_of(one), _size_of(one))
                    self._tally.hold(layer, Holding.OUTPUTS, self.storage_id(one), size)
            return output
        finally:
            self._layers.pop()
            self._began_in_function.pop()
            self._tally.leave(self._moment(), *macs)

    def _save(self, tensor: torch.Tensor) -> _Saved:
        with self._pause():
            saved = _Saved(tensor.detach(), self._layers[-1] if self._layers else 0)
        self._saved.add(saved)
        return saved

    def _moment(self) -> Moment:
        in_function = private.in_custom_function() and not self._began_in_function[-1]
        return Moment(
            (private.next_sequence or int)(),
            private.running_node(),
            torch.is_grad_enabled(),
            in_function and not self._in_backward,
        )

    def _describe(self, value: Any, reads_offsets: bool = False) -> Any:
        if isinstance(value, torch.Tensor):
            if value.is_nested:
                shapes = private.ragged_shapes(value)
                members = [(tuple(one), value.requires_grad, None, [], 0) for one in shapes]
                return None, value.requires_grad, None, members, 0
            is_sparse = value.layout not in (torch.strided, private.MKLDNN)
            stored = private.stored_elements(value) if is_sparse else None
            has_data = not private.has_no_data(value)
            is_offsets = reads_offsets and value.dim() == 1 and not value.is_floating_point()
            items = value.tolist() if is_offsets and has_data else []
            storage = self.storage_id(value) if has_data and value.is_floating_point() else 0
            return tuple(value.shape), value.requires_grad, stored, items, storage
        if isinstance(value, (tuple, list)):
            return [self._describe(item, reads_offsets) for item in value]
        if isinstance(value, torch.ScriptObject):
            return self._describe(private.packed_weights(value))
        return int(value) if isinstance(value, int) else None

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
