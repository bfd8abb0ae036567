"""Stand-ins: copies of a model that can be run, and changed by running, in its place."""

from __future__ import annotations

import contextlib
import copy
import enum
import functools
import random
import sys
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from layerwatt._torch import private

# A model may refer to a trainer or a data set. Copying stops short of all that.
_OBJECT_DEPTH = 4
_ITEMS = 10_000
_ATOMS = frozenset({type(None), bool, int, float, str, bytes, torch.Size, torch.dtype})
_CONTAINERS = frozenset({dict, OrderedDict, defaultdict, list, deque})


def counter_in(tensor: torch.Tensor) -> int | None:
    """Counters such as BatchNorm's steer the code, and cost nothing to read."""
    is_counter = tensor.dim() == 0 and tensor.is_cpu and tensor.dtype == torch.int64
    return int(tensor) if is_counter else None


class Outline:
    """A tensor without its values."""

    def __init__(self, tensor: torch.Tensor) -> None:
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
            raise NotImplementedError("a sparse, nested or quantised tensor has no stand-in")
        self.address = id(tensor)
        self.shape = tensor.shape
        self.strides = tensor.stride()
        self.dtype = tensor.dtype
        self.device = tensor.device
        self.requires_grad = tensor.requires_grad
        self.is_parameter = isinstance(tensor, nn.Parameter)
        self.value = counter_in(tensor)

    def build(self) -> torch.Tensor:
        """Under a fake mode this takes no memory."""
        if self.value is not None:
            return torch.tensor(self.value, dtype=self.dtype)
        device = "cpu" if self.device.type == "meta" else self.device
        tensor = torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=device)
        if self.is_parameter:
            return nn.Parameter(tensor, self.requires_grad)
        return tensor.requires_grad_(self.requires_grad)


class ScriptOutline:
    """A scripted module, whose state lies where it cannot be outlined."""

    def __init__(self, module: nn.Module) -> None:
        self.module = weakref.ref(module)


def is_plain_object(value: object) -> bool:
    """Whether its `__dict__` is all that there is to it, and no part of the interpreter's state."""
    kind = type(value)
    if kind is types.SimpleNamespace:
        return True
    return (
        kind.__new__ is object.__new__
        and not hasattr(kind, "__del__")
        and not getattr(kind, "__slots__", None)
        and str(kind.__module__).partition(".")[0] not in sys.stdlib_module_names
        and not isinstance(value, enum.Enum)
        and bool(getattr(value, "__dict__", None))
    )


class Copier:
    """Copies modules and what they hold, with `convert` for tensors. The rest is shared.

    Unlike `deepcopy` it never fails at a lock or a file, and it follows closures. It leaves out
    the wrappers for compiling and parallelism, and without `hooks` the user's hooks.
    """

    def __init__(
        self,
        convert: Callable[[Any], Any],
        *,
        hooks: bool = True,
        outline_scripts: bool = False,
    ) -> None:
        self.modules: list[tuple[Any, Any]] = []  # Each original, and its copy.
        self.dropped_hooks = False
        self._convert = convert
        self._hooks = hooks
        self._outline_scripts = outline_scripts
        self._copies: dict[int, Any] = {}
        self._originals: list[Any] = []  # Kept, so that no id is used twice.

    def copy(self, value: Any, depth: int = _OBJECT_DEPTH) -> Any:
        kind = type(value)
        if kind in _ATOMS:
            return value
        if id(value) in self._copies:
            return self._copies[id(value)]
        if issubclass(kind, (torch.Tensor, Outline)):
            return self._keep(value, self._convert(value))
        if issubclass(kind, nn.Module):
            return self._module(value)
        if kind is ScriptOutline:
            return self._keep(value, self._scripted(value, value.module()))
        if issubclass(kind, (dict, list, deque)):
            return self._container(value, depth)
        if issubclass(kind, tuple):
            return self._tuple(value, depth)
        return self._other(value, depth)

    def _keep(self, original: Any, twin: Any) -> Any:
        self._originals.append(original)
        self._copies[id(original)] = twin
        return twin

    def _module(self, module: nn.Module) -> Any:
        inside = private.wrapped_inside(module)
        if inside is not None:
            bare = self._keep(module, self.copy(inside))
            if self._convert is Outline:
                self._unflatten(module)
            return bare
        if private.is_scripted(module):
            if not self._outline_scripts:
                return self._keep(module, self._scripted(module, module))
            self.modules.append((module, ScriptOutline(module)))
            return self._keep(*self.modules[-1])
        twin = self._keep(module, object.__new__(type(module)))
        self.modules.append((module, twin))
        state = dict(vars(module))
        if not self._hooks and private.drop_user_hooks(state):
            self.dropped_hooks = True
        vars(twin).update({name: self.copy(value) for name, value in state.items()})
        private.unfuse(twin)
        return twin

    def _unflatten(self, wrapper: nn.Module) -> None:
        """Gives the copies the whole parameters of which FSDP left them a shard."""
        for module, name, shape, flat in private.flattened_by(wrapper):
            whole = torch.empty(shape, dtype=flat.dtype, device="meta")
            outline = Outline(self._keep(*[nn.Parameter(whole, flat.requires_grad)] * 2))
            outline.device = flat.device
            private.set_parameter(self.copy(module), name, outline)

    def _scripted(self, original: Any, module: nn.Module | None) -> nn.Module:
        if module is None:
            raise ReferenceError("a scripted module was deleted before the end of the run")
        twin = private.copy_scripted(module, self.copy)
        self.modules.append((original, twin))
        return twin

    def _container(self, value: Any, depth: int) -> Any:
        is_builtin = type(value) in _CONTAINERS
        try:
            twin = self._keep(value, value.copy() if is_builtin else copy.copy(value))
            first = next(iter(value.values() if isinstance(value, dict) else value), None)
            if len(value) <= _ITEMS or isinstance(first, nn.Module):
                for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                    twin[key] = self.copy(item, depth)
        except TypeError:
            if is_builtin:
                raise
            return self._keep(value, value)  # It cannot be changed, so it can be shared.
        return twin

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
        if depth > 0 and is_plain_object(value):
            twin = self._keep(value, kind.__new__(kind))
            for name, item in list(vars(value).items()):
                vars(twin)[name] = self.copy(item, depth - 1)
            return twin
        return value

    def _function(self, function: types.FunctionType) -> Any:
        """A closure that holds a module or a tensor gets its copy; any other is shared."""
        cells = list(function.__closure__ or ())
        ours = {}
        for index, cell in enumerate(cells):
            with contextlib.suppress(ValueError):  # It is empty.
                if issubclass(type(cell.cell_contents), (nn.Module, torch.Tensor, Outline)):
                    ours[index] = cell.cell_contents
                    cells[index] = types.CellType()
        if not ours:
            return function
        twin = types.FunctionType(
            function.__code__, function.__globals__, None, function.__defaults__, tuple(cells)
        )
        twin.__kwdefaults__ = function.__kwdefaults__
        vars(twin).update(vars(function))
        self._keep(function, twin)
        for index, content in ours.items():
            cells[index].cell_contents = self.copy(content)
        return twin
