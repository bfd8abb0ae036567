"""Private names of tensors: their C++ objects, sparse and nested layouts, and fake tensors."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Any, cast

import torch

from layerwatt._torch.compat.probes import probe

MKLDNN = probe("torch:_mkldnn") or torch.strided
_tensor_base = probe("torch._C:TensorBase")
_FAKES = "torch._subclasses.fake_tensor"
_fake_tensor = probe(f"{_FAKES}:FakeTensor") or ()
_fake_mode = probe(f"{_FAKES}:FakeTensorMode")  # Without it, `count()` uses meta tensors.
_DEVICE = probe("torch:ops.prim.device.default")
_raw_stream = probe("torch._C:_cuda_getCurrentRawStream")
_memory_stats = probe("torch._C:_cuda_memoryStats")
_make_subclass = probe("torch:Tensor._make_subclass")


def tensor_address(tensor: torch.Tensor) -> int:
    return tensor._cdata


def inner_tensors(tensor: Any) -> list[torch.Tensor] | None:
    """What a subclass or a sparse tensor keeps its data in."""
    if hasattr(tensor, "__tensor_flatten__"):
        inner = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
        return [one for one in inner if isinstance(one, torch.Tensor)]
    if tensor.layout == torch.sparse_coo:
        return [tensor._values(), tensor._indices()]
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.detach().values(), tensor.crow_indices(), tensor.col_indices()]
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return [tensor.detach().values(), tensor.ccol_indices(), tensor.row_indices()]
    return None


def stored_elements(tensor: torch.Tensor) -> int:
    if tensor.layout == torch.sparse_coo:
        return tensor._values().numel()
    is_compressed = str(tensor.layout).startswith("torch.sparse")
    return tensor.values().numel() if is_compressed else tensor.numel()


def has_no_data(tensor: torch.Tensor) -> bool:
    return tensor.is_meta or tensor.layout != torch.strided or isinstance(tensor, _fake_tensor)


def subclass_tensor(kind: type, data: torch.Tensor, requires_grad: bool) -> Any:
    if _make_subclass is None:
        return data.as_subclass(kind).detach().requires_grad_(requires_grad)
    return _make_subclass(kind, data, requires_grad)


def ragged_shapes(tensor: torch.Tensor) -> list[list[int]]:
    """Of the members of a nested tensor with the strided layout."""
    return cast("list[list[int]]", tensor._nested_tensor_size().tolist())


def unwraps_itself(kind: type) -> bool:
    """Whether tensors of the class hold others, and call operators on those."""
    return hasattr(kind, "__tensor_flatten__")


def fake_mode() -> Any:
    mode = _fake_mode(allow_fallback_kernels=False, allow_non_fake_inputs=True)
    mode._allow_unsafe_data_ptr_access = False  # An extension gets an error, not a null pointer.
    return mode


def asked_device(operator: Any, args: Any) -> torch.device | None:
    """The answer, if the operator only asks a fake tensor for its device, as torch does often."""
    return getattr(args[0], "fake_device", None) if operator is _DEVICE else None


@contextlib.contextmanager
def fake_logs_off() -> Iterator[None]:
    """A fake operator that fails also logs its traceback."""
    logger = logging.getLogger(_FAKES)
    was, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was


def needs_values(error: BaseException) -> bool:
    return type(error).__name__ in ("DataDependentOutputException", "DynamicOutputShapeException")


# The handle of this thread's current stream on a CUDA device.
raw_stream: Callable[[int], int] = _raw_stream or (
    lambda device: torch.cuda.current_stream(device).cuda_stream
)
# The figures of a CUDA device's allocator. Torch's own is a built-in function too.
memory_stats: Callable[[int], Any] = _memory_stats or torch.cuda.memory_stats_as_nested_dict


def tensor_object_bytes() -> int:
    """The size of a tensor's Python object."""
    return int((_tensor_base or torch.Tensor.__mro__[-2]).__basicsize__)


def version_of(tensor: torch.Tensor) -> int:
    """A number that grows whenever the tensor is changed in place."""
    return tensor._version


def base_of(tensor: torch.Tensor) -> torch.Tensor | None:
    """The tensor of which this one is a view."""
    return getattr(tensor, "_base", None)
