"""Copies of a model and its inputs that run as fast as the originals, and their backward pass."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence

from layerwatt._torch import compat
from layerwatt._torch.copier import Copier
from layerwatt._torch.tensors import tensors_in

_FAST_PATH_SWITCHES = ("use_nested_tensor", "activation_relu_or_gelu", "training", "dropout")
_OUTPUT_DEPTH = 32


def is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_quantized


def clone_strided(tensor: torch.Tensor) -> torch.Tensor:
    """A copy with the same strides, even for a slice or a broadcast, outside any graph."""
    tensor = tensor.detach()
    if not is_dense(tensor) or tensor.is_contiguous() or type(tensor) is not torch.Tensor:
        return tensor.clone()
    sides = zip(tensor.shape, tensor.stride(), strict=True)
    extent = 1 + sum((size - 1) * stride for size, stride in sides)
    return tensor.as_strided((extent,), (1,)).clone().as_strided(tensor.shape, tensor.stride())


def _leaf_like(tensor: torch.Tensor, data: torch.Tensor) -> torch.Tensor:
    """A leaf that holds `data`, and is a parameter if `tensor` is."""
    if not isinstance(tensor, nn.Parameter):
        return data.requires_grad_(tensor.requires_grad)
    if type(tensor) is nn.Parameter or not issubclass(type(tensor), nn.Parameter):
        copied: torch.Tensor = nn.Parameter(data, tensor.requires_grad)
    else:
        copied = compat.subclass_tensor(type(tensor), data, tensor.requires_grad)
    vars(copied).update({**vars(tensor), **vars(copied)})
    return copied


class TimingCopier(Copier):
    """A copier that leaves torch's fused fast paths on. `data` makes each copied tensor's data."""

    def __init__(
        self, data: Callable[[torch.Tensor], torch.Tensor] = clone_strided, *, hooks: bool = True
    ) -> None:
        super().__init__(self._tensor, hooks=hooks)
        self.leaves: list[torch.Tensor] = []
        self.compiled = False
        self._data = data

    def copy(self, value: Any, *depth: int) -> Any:
        if isinstance(value, PackedSequence):
            self._keep(value.batch_sizes, value.batch_sizes)  # They must stay on the host.
        return super().copy(value, *depth)

    def _tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        if nn.parameter.is_lazy(tensor):
            copied: torch.Tensor = copy.deepcopy(tensor)
        else:
            copied = _leaf_like(tensor, self._data(tensor))
        if copied.requires_grad:
            self.leaves.append(copied)
        return copied

    def _module(self, module: nn.Module) -> Any:
        copied = super()._module(module)
        if compat.compiled_inside(module) is not None or compat.is_compiled_in_place(module):
            self.compiled = True
        if compat.wrapped_inside(module) is None and not compat.is_scripted(module):
            state = vars(module)
            for name in _FAST_PATH_SWITCHES:
                if isinstance(state.get(name), (int, float)):
                    vars(copied)[name] = state[name]
        return copied


def batch_of(arguments: tuple[Sequence[Any], Any]) -> int | None:
    """The length of the first tensor that has one."""
    if arguments[0] and isinstance(arguments[0][0], PackedSequence):
        return int(arguments[0][0].batch_sizes[0])
    return next((one.size(0) for one in tensors_in(arguments) if one.dim() > 0), None) or None


class RecompilingCopier(TimingCopier):
    """Compiles the copy of whatever was compiled."""

    def _module(self, module: nn.Module) -> Any:
        copied = super()._module(module)
        if compat.compiled_inside(module) is not None:
            return self._keep(module, getattr(module, "dynamo_ctx", torch.compile)(copied))
        if compat.has_compiled_call(module):
            copied.compile()
        return copied


def repeated(tensor: torch.Tensor, own: int | None, batch: int | None) -> torch.Tensor:
    """The tensor cut or repeated to `batch` rows, if it has as many as the batch, `own`."""
    if own and batch and own != batch and tensor.shape[:1] == (own,):
        return tensor.detach()[torch.arange(batch, device=tensor.device) % own]
    return tensor


class _JoinOutputs(torch.autograd.Function):
    """Joins many outputs into one root, which avoids autograd's Python checks of each output."""

    @staticmethod
    def forward(ctx: Any, gradients: Sequence[torch.Tensor], *outputs: torch.Tensor) -> Any:
        ctx.gradients = gradients
        return torch.zeros(())

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        return (None, *ctx.gradients)


class Backward:
    """Computes the gradients of `leaves`, and discards them."""

    def __init__(self, leaves: Sequence[torch.Tensor]) -> None:
        self._leaves = [one for one in leaves if not nn.parameter.is_lazy(one)]
        self._accumulate = not self._leaves

    @staticmethod
    def root(outputs: Sequence[torch.Tensor], gradients: Sequence[torch.Tensor]) -> torch.Tensor:
        with torch.enable_grad():
            root: torch.Tensor = _JoinOutputs.apply(gradients, *outputs)
        return root

    def __call__(self, root: torch.Tensor, again: bool = False) -> None:
        if not self._leaves:
            return
        if not self._accumulate:
            torch.autograd.grad(root, self._leaves, retain_graph=again, allow_unused=True)
            return
        root.backward(retain_graph=again)
        for leaf in self._leaves:
            leaf.grad = None

    def first(self, root: torch.Tensor) -> None:
        """Runs the first pass. If a reentrant checkpoint refuses `grad()`, uses `backward()`."""
        try:
            self(root, again=True)
        except RuntimeError as error:
            if "checkpoint" not in str(error).lower():
                raise
            self._accumulate = True
            self(root, again=True)


def outputs_in(result: object) -> list[torch.Tensor]:
    """The tensors of a result, but not those in objects such as caches."""
    return list(tensors_in(result, _OUTPUT_DEPTH, into_objects=False))


def root_of(output: object, loss: Callable[[Any], torch.Tensor] | None) -> torch.Tensor | None:
    """Where the backward pass starts. Without a loss its gradients are random, since all-ones
    would turn to zeros behind a softmax or a norm."""
    if loss is not None:
        value = loss(output)
        if not isinstance(value, torch.Tensor) or value.numel() != 1:
            raise TypeError("loss must give a tensor with one element. End it with .mean().")
        return value if value.requires_grad else None
    outputs = [one for one in outputs_in(output) if one.requires_grad]
    return Backward.root(outputs, [torch.randn_like(one) for one in outputs]) if outputs else None
