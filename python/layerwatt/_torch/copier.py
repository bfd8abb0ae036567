"""Copies a model, so that `count` and the benchmarks can run it without changing the original."""

from __future__ import annotations

import contextlib
import copy
import functools
import random
import types
import weakref
from collections import OrderedDict, UserDict, UserList, defaultdict, deque
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from layerwatt._torch import compat
from layerwatt._torch.tensors import is_plain_class, is_plain_object

# A model may refer to a trainer or a data set. These limits keep those from being copied.
_OBJECT_DEPTH = 4
_ITEMS = 10_000
_ARRAY_BYTES = 64 << 20
_ATOMS = frozenset({type(None), bool, int, float, str, bytes, torch.Size, torch.dtype})
_CONTAINERS = frozenset({dict, OrderedDict, defaultdict, list, deque})


def without_values(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor of the same shape, which under a fake mode takes no memory."""
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise NotImplementedError("a sparse, nested or quantised tensor has no fake copy")
    # Counters such as BatchNorm's decide which code runs, so they keep their values.
    if tensor.dim() == 0 and tensor.is_cpu and tensor.dtype == torch.int64:
        with compat.no_dispatch():
            value = int(tensor)
        return torch.tensor(value)
    device = "cpu" if tensor.is_meta else tensor.device
    copied = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)
    if isinstance(tensor, nn.Parameter):
        return nn.Parameter(copied, tensor.requires_grad)
    return copied.requires_grad_(tensor.requires_grad)


def _slots_of(kind: type) -> list[types.MemberDescriptorType]:
    """The `__slots__` of a class whose objects are safe to copy."""
    members = (one for base in kind.__mro__ for one in vars(base).values())
    is_slotted = hasattr(kind, "__slots__") and is_plain_class(kind)
    return [one for one in members if type(one) is types.MemberDescriptorType] if is_slotted else []


def _holds_state(value: object, depth: int = 2) -> bool:
    """Whether it is a module or a tensor, or a method or closure of one, as after
    `model.forward = torch.compile(model.forward)`."""
    if type(value) is types.MethodType:
        return _holds_state(value.__self__, depth)
    if type(value) is types.FunctionType and depth > 0:
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # It is empty.
                if _holds_state(cell.cell_contents, depth - 1):
                    return True
    return issubclass(type(value), (nn.Module, torch.Tensor))


class Copier:
    """Copies modules and what they hold, with `convert` for tensors. The rest is shared.

    Unlike `deepcopy` it never fails at a lock or a file, and it follows closures. It leaves out
    the wrappers for compiling and parallelism, and without `hooks` the user's hooks.
    """

    def __init__(self, convert: Callable[[Any], Any], *, hooks: bool = True) -> None:
        self.modules: list[tuple[Any, Any]] = []  # Each original, and its copy.
        self.dropped_hooks = False
        self._convert = convert
        self._hooks = hooks
        self._copies: dict[int, Any] = {}
        # Kept alive, so that no other object gets one of their ids.
        self._originals: list[Any] = []

    def copy(self, value: Any, depth: int = _OBJECT_DEPTH) -> Any:
        kind = type(value)
        if kind in _ATOMS:
            return value
        if id(value) in self._copies:
            return self._copies[id(value)]
        if issubclass(kind, torch.Tensor):
            return self._keep(value, self._convert(value))
        if issubclass(kind, nn.Module):
            return self._module(value)
        if issubclass(kind, (dict, list, deque)):
            return self._container(value, depth)
        if issubclass(kind, tuple):
            return self._tuple(value, depth)
        return self._other(value, depth)

    def _keep(self, original: Any, copied: Any) -> Any:
        self._originals.append(original)
        self._copies[id(original)] = copied
        return copied

    def _module(self, module: nn.Module) -> Any:
        inside = compat.wrapped_inside(module)
        if inside is not None:
            return self._keep(module, self.copy(inside))
        if compat.is_scripted(module):
            self.modules.append((module, compat.copy_scripted(module, self.copy)))
            return self._keep(*self.modules[-1])
        copied = self._keep(module, object.__new__(compat.without_cache(type(module), module)))
        self.modules.append((module, copied))
        state = dict(vars(module))
        if not self._hooks and compat.drop_user_hooks(state):
            self.dropped_hooks = True
        vars(copied).update({name: self.copy(value) for name, value in state.items()})
        compat.unfuse(copied)
        return copied

    def _container(self, value: Any, depth: int) -> Any:
        is_builtin = type(value) in _CONTAINERS
        try:
            copied = self._keep(value, value.copy() if is_builtin else copy.copy(value))
            first = next(iter(value.values() if isinstance(value, dict) else value), None)
            if len(value) <= _ITEMS or isinstance(first, nn.Module):
                for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                    copied[key] = self.copy(item, depth)
        except TypeError:
            if is_builtin:
                raise
            return self._keep(value, value)  # It cannot be changed, so it can be shared.
        return copied

    def _tuple(self, value: tuple[Any, ...], depth: int) -> Any:
        if len(value) > _ITEMS:
            return value
        items = [self.copy(item, depth) for item in value]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        kind = type(value)
        return tuple.__new__(kind, items) if hasattr(kind, "_fields") else kind(items)

    def _other(self, value: Any, depth: int) -> Any:
        kind: Any = type(value)
        if kind is types.MethodType:
            return types.MethodType(value.__func__, self.copy(value.__self__, depth))
        if kind is functools.partial:
            parts = self.copy((value.func, value.args, value.keywords), depth)
            return functools.partial(parts[0], *parts[1], **parts[2])
        if kind is types.FunctionType:
            return self._function(value)
        if kind is weakref.ref:
            target = self._copies.get(id(value()))
            return value if target is None else weakref.ref(target)
        if kind is set:
            return self._keep(value, set(value))
        if kind is torch.Generator:
            return self._keep(value, torch.Generator(value.device).set_state(value.get_state()))
        if kind is random.Random or str(kind.__module__).startswith("numpy.random"):
            return self._keep(value, copy.deepcopy(value))
        if kind.__module__ == "numpy" and kind.__name__ == "ndarray":
            return self._keep(value, value.copy("K") if value.nbytes <= _ARRAY_BYTES else value)
        is_wrapper = kind in (UserDict, UserList)
        if depth > 0 and (is_wrapper or is_plain_object(value) or _slots_of(kind)):
            return self._object(value, depth - 1)
        return value

    def _object(self, value: Any, depth: int) -> Any:
        kind: Any = type(value)
        copied = self._keep(value, kind.__new__(kind))
        for name, item in list(getattr(value, "__dict__", {}).items()):
            vars(copied)[name] = self.copy(item, depth)
        for slot in _slots_of(kind):
            with contextlib.suppress(AttributeError):  # It is empty.
                slot.__set__(copied, self.copy(slot.__get__(value), depth))
        return copied

    def _function(self, function: types.FunctionType) -> Any:
        """A closure that holds a module or a tensor gets its copy; any other is shared."""
        cells = list(function.__closure__ or ())
        ours = {}
        for index, cell in enumerate(cells):
            with contextlib.suppress(ValueError):  # It is empty.
                if _holds_state(cell.cell_contents):
                    ours[index] = cell.cell_contents
                    cells[index] = types.CellType()
        if not ours:
            return function
        copied = types.FunctionType(
            function.__code__, function.__globals__, None, function.__defaults__, tuple(cells)
        )
        copied.__kwdefaults__ = function.__kwdefaults__
        vars(copied).update(vars(function))
        self._keep(function, copied)
        for index, content in ours.items():
            cells[index].cell_contents = self.copy(content)
        return copied
