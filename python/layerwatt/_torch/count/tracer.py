"""The dispatch mode under which `count()` runs a model's copy.

It reports the copy's layers, operators and tensors to the core, which does the arithmetic.
"""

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
from layerwatt._torch import compat
from layerwatt._torch.counting_thread import counting_thread
from layerwatt._torch.patching import Function, Target
from layerwatt._torch.tensors import bytes_of, tensors_in
from layerwatt._torch.user_rules import Rule, UserRules


class Origin(NamedTuple):
    """The layer and the user's rule of the module from which a copy was made."""

    layer: int | None
    rule: Rule | None


def _size_of(tensor: torch.Tensor) -> int:
    """The bytes of its whole storage, where it has one of its own."""
    try:
        is_whole = compat.inner_tensors(tensor) is None
        return tensor.untyped_storage().nbytes() if is_whole else bytes_of(tensor)
    except RuntimeError:
        return bytes_of(tensor)


@functools.cache
def _traits(operator: Any) -> tuple[str, Hint, bool]:
    """Its name, its kind by torch's tags, and whether it is made only of other operators."""
    name = compat.operator_name(operator)
    tags = {tag.name for tag in getattr(operator, "tags", ())}
    hint = Hint.POINTWISE if tags & {"pointwise", "reduction"} else Hint.NONE
    if getattr(operator, "is_view", False) or tags & {"view_copy", "inplace_view"}:
        hint = Hint.VIEW
    return name, hint, compat.is_composite(operator) and not has_formula(name)


_OTHER_THREAD = "layers that forward runs on other threads"
_running: list[Tracer] = []


def _call_elsewhere(original: Function) -> Function:
    def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return original(module, *args, **kwargs)
        if counting_thread.call is not None:
            return counting_thread.call(module, args, kwargs)
        if any([tracer.notice_elsewhere(module) for tracer in tuple(_running)]):  # noqa: C419
            return compat.call_module(module, args, kwargs)
        return original(module, *args, **kwargs)

    return call


def _switch_unless_counting(original: Function) -> Function:
    """Keeps Dynamo off while counting: under a dispatch mode it marks a function as never to be
    compiled, which would slow the job."""

    def switch(callback: object) -> Any:
        if counting_thread.call is None:
            return original(callback)
        compat.allow_uncompiled_fullgraph()
        return original(None)

    return switch


_one_at_a_time = threading.RLock()


@contextlib.contextmanager
def counting_patches() -> Iterator[None]:
    """Applies the patches that a `Tracer` needs. They change nothing for other threads."""
    switch = Target.SET_EVAL_FRAME if Target.SET_EVAL_FRAME.exists() else Target.OLD_SET_EVAL_FRAME
    patches = [
        compat.uncompiled_patch(Target.MODULE_CALL, _call_elsewhere),
        compat.uncompiled_patch(switch, _switch_unless_counting),
    ]
    with _one_at_a_time, contextlib.ExitStack() as undo:
        # The cache would keep the copies' weights, and could hand the job one with no gradient.
        undo.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        for patch in patches:
            undo.callback(patch.remove)
            patch.apply()
        yield


class _Saved:
    def __init__(self, tensor: torch.Tensor, layer: int) -> None:
        self.tensor = tensor
        self.layer = layer


class Tracer(compat.DispatchMode):  # type: ignore[misc]
    """Traces one call of a model's copy, within `counting_patches()`.

    `origins` has the copy's modules by id, `adopt` makes a copy of any other module,
    and `run` runs an operator.
    """

    supports_higher_order_operators = True

    def __init__(
        self,
        counter: Tally,
        rules: UserRules,
        origins: Mapping[int, Origin],
        adopt: Callable[[nn.Module], nn.Module],
        run: Callable[[Any, Any, Any], Any],
    ) -> None:
        super().__init__()
        self._counter = counter
        self._rules = rules
        self._origins = origins
        self._adopt = adopt
        self._run = run
        self._layers: list[int] = []
        self._began_in_function = [False]  # For each open layer.
        self._ran_elsewhere = False
        self._paused = False
        self._in_backward = False
        self._storages: dict[int, Any] = {}  # Weak references, so that no address is reused.
        self._made: set[int] = set()
        self._saved: weakref.WeakSet[_Saved] = weakref.WeakSet()

    def forward(self, model: nn.Module, args: Any, kwargs: Any, saves: bool = True) -> Any:
        hooks = torch.autograd.graph.saved_tensors_hooks(self._save, lambda saved: saved.tensor)
        with self._tracing(), hooks if saves else contextlib.nullcontext():
            output = model(*args, **kwargs)
        if self._ran_elsewhere:
            self._counter.add_uncounted(_OTHER_THREAD)
        state = {self.storage_id(one) for one in (*model.parameters(), *model.buffers())}
        # The set is weak: a tensor saved for a branch that no output uses has already left it.
        for saved in list(self._saved):
            if (storage := self.storage_id(saved.tensor)) not in state:
                self._counter.hold(saved.layer, Holding.SAVED, storage, _size_of(saved.tensor))
        return output

    def backward(self, output: object, leaves: list[torch.Tensor]) -> None:
        """From every output that has a gradient to `leaves`, the copy's own."""
        roots = [one for one in tensors_in(output) if one.requires_grad and one.grad_fn]
        leaves = [one for one in leaves if one.requires_grad]
        if not roots:
            return
        # `inputs=` keeps gradients out of the user's tensors. Reentrant checkpoints refuse it, so
        # it is given only if the graph reaches such a tensor.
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
        """Whether a module that another thread is calling is part of the copy."""
        self._ran_elsewhere = self._ran_elsewhere or id(module) in self._origins
        return id(module) in self._origins

    def made(self, tensor: torch.Tensor) -> bool:
        """Whether its memory was allocated during the call."""
        return self.storage_id(tensor) in self._made

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if device := compat.asked_device(operator, args):
            return device
        if self._paused:
            return self._run(operator, args, kwargs)
        name, hint, composite = _traits(operator)
        has_rule = name in self._rules.operators
        if any(map(compat.unwraps_itself, types)):  # Its inner operators are counted instead.
            return NotImplemented
        is_ragged = any(isinstance(one, torch.Tensor) and one.is_nested for one in args)
        if composite and not has_rule and not is_ragged:  # Seen only in inference mode.
            with self:
                return compat.decompose(operator, args, kwargs)
        if name == "aten::_is_all_true" and compat.has_no_data(args[0]):
            return torch.tensor(True)  # Only checks use it, such as those of torch.distributions.
        with self._pause():
            output = self._run(operator, args, kwargs)
        results = output if isinstance(output, tuple) else (output,)
        macs = self._rules.operator_macs(name, args, kwargs, output) if has_rule else None
        if hint is Hint.VIEW and name != "aten::lift_fresh":
            self._counter.add(name, hint, [], [], macs, self._moment())
            return output
        # Attention over packed sequences has their lengths in a tensor.
        arguments = self._describe([*args, *kwargs.values()], "attn" in name or "attention" in name)
        self._counter.add(name, hint, arguments, self._describe(results), macs, self._moment())
        given = {self.storage_id(one) for one in tensors_in((args, kwargs), 3)}
        self._made.update({self.storage_id(one) for one in tensors_in(results, 2)} - given)
        return output

    @contextlib.contextmanager
    def _tracing(self) -> Iterator[None]:
        outer, counting_thread.call = counting_thread.call, self._call
        _running.append(self)
        try:
            with compat.script_optimizer(False), self:
                yield
        finally:
            _running.remove(self)
            counting_thread.call = outer

    @contextlib.contextmanager
    def _pause(self) -> Iterator[None]:
        was, self._paused = self._paused, True
        try:
            yield
        finally:
            self._paused = was

    def _call(self, module: nn.Module, args: Any, kwargs: Any) -> Any:
        if id(module) not in self._origins:
            with self._pause():
                module = self._adopt(module)
        layer, rule = self._origins.get(id(module), (None, None))
        if layer is None and rule is not None and self._layers:
            layer = self._layers[-1]
        if layer is None or self._paused:
            return compat.call_module(module, args, kwargs)
        macs: tuple[int | None, int | None] = (None, None)
        self._counter.enter(layer, self._moment())
        self._began_in_function.append(compat.in_custom_function())
        self._layers.append(layer)
        try:
            output = compat.call_module(module, args, kwargs)
            with self._pause():
                if rule is not None:
                    macs = UserRules.layer_macs(rule, module, args, kwargs, output)
                for one in () if self._in_backward else tensors_in(output):
                    size = min(bytes_of(one), _size_of(one))
                    self._counter.hold(layer, Holding.OUTPUTS, self.storage_id(one), size)
            return output
        finally:
            self._layers.pop()
            self._began_in_function.pop()
            self._counter.leave(self._moment(), *macs)

    def _save(self, tensor: torch.Tensor) -> _Saved:
        with self._pause():
            saved = _Saved(tensor.detach(), self._layers[-1] if self._layers else 0)
        self._saved.add(saved)
        return saved

    def _moment(self) -> Moment:
        in_function = compat.in_custom_function() and not self._began_in_function[-1]
        return Moment(
            (compat.next_sequence or int)(),
            compat.running_node(),
            torch.is_grad_enabled(),
            in_function and not self._in_backward,
        )

    def _describe(self, value: Any, reads_offsets: bool = False) -> Any:
        if isinstance(value, torch.Tensor):
            if value.is_nested:
                shapes = compat.ragged_shapes(value)
                members: list[Any] = [
                    (tuple(one), value.requires_grad, None, [], 0) for one in shapes
                ]
                return None, value.requires_grad, None, members, 0
            is_sparse = value.layout not in (torch.strided, compat.MKLDNN)
            stored = compat.stored_elements(value) if is_sparse else None
            has_data = not compat.has_no_data(value)
            is_offsets = reads_offsets and value.dim() == 1 and not value.is_floating_point()
            items = value.tolist() if is_offsets and has_data else []
            storage = self.storage_id(value) if has_data and value.is_floating_point() else 0
            return tuple(value.shape), value.requires_grad, stored, items, storage
        if isinstance(value, (tuple, list)):
            return [self._describe(item, reads_offsets) for item in value]
        if isinstance(value, torch.ScriptObject):
            return self._describe(compat.packed_weights(value))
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
