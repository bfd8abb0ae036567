"""The memory that a layer holds between calls: parameters, gradients and optimizer state.

Parameters are counted as the model has them in theory, however they are stored. Bytes are what
this process really holds, or for an offloaded weight what it takes once loaded.
"""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

from layerwatt._torch import compat
from layerwatt._torch.tensors import bytes_of, parts_of, tensors_in


class Weight(NamedTuple):
    key: int  # Equal for tied weights.
    elements: int
    bytes: int
    gradient_bytes: int = 0
    trained_as: int = 0  # The id of the tensor that an optimizer has for it.
    share: float = 1  # The fraction of that tensor that it makes up.
    address: int = 0  # Of its data, which two parameters may share without being tied.

    def keys(self) -> tuple[int, int, int, int]:
        """For each of `sizes`, a number that is equal for weights that count once."""
        return self.key, self.address or self.key, self.key, self.key

    def sizes(self, states: Mapping[int, int]) -> tuple[int, int, int, int]:
        """`states` has the bytes of optimizer state, by the id of each parameter."""
        state = round(states.get(self.trained_as, 0) * self.share)
        return self.elements, self.bytes, self.gradient_bytes, state


def _parameter(module: nn.Module, name: str, tensor: torch.Tensor) -> Weight:
    elements, size = tensor.numel(), bytes_of(tensor)
    if hasattr(tensor, "ds_numel"):  # DeepSpeed's ZeRO-3 leaves an empty tensor.
        shard = getattr(tensor, "ds_tensor", None)
        elements, size = tensor.ds_numel, size if shard is None else bytes_of(shard)
    elif (state := getattr(tensor, "quant_state", None)) is not None:  # bitsandbytes, 4-bit.
        elements = torch.Size(getattr(state, "shape", tensor.shape)).numel()
        size += sum(map(bytes_of, tensors_in(state)))
    elif isinstance(scales := getattr(tensor, "SCB", None), torch.Tensor):  # bitsandbytes, 8-bit.
        size += bytes_of(scales)
    key = compat.offloaded_address(module, name) if tensor.is_meta else None
    is_dense = type(tensor) is nn.Parameter and tensor.layout == torch.strided
    address = tensor.data_ptr() if is_dense and (tensor.is_cpu or tensor.is_cuda) else 0
    gradient = size * tensor.requires_grad
    return Weight(key or id(tensor), elements, size, gradient, id(tensor), address=address)


_unpacked: weakref.WeakKeyDictionary[nn.Module, tuple[list[int], list[tuple[int, int]]]] = (
    weakref.WeakKeyDictionary()
)


def _packed(module: nn.Module, objects: list[Any]) -> Iterator[Weight]:
    """torch's own quantised layers keep their weights in C++ objects. Unpacking copies them."""
    ids = [id(one) for one in objects]
    if _unpacked.get(module, ([], []))[0] != ids:
        # A half-precision weight is unpacked as a single-precision one.
        is_half = getattr(module, "dtype", None) == torch.float16
        tensors = [tensor for one in objects for tensor in compat.unpacked_tensors(one)]
        _unpacked[module] = (
            ids,
            [
                (one.numel(), 2 * one.numel() if is_half and one.dim() > 1 else bytes_of(one))
                for one in tensors
            ],
        )
    for index, (elements, size) in enumerate(_unpacked[module][1]):
        yield Weight(id(module) + 2 * index + 1, elements, size)


def _integer_buffers(module: nn.Module, buffers: Mapping[str, Any]) -> Iterator[Weight]:
    """GPTQ's and AWQ's layers keep several weights in each integer of a buffer."""
    sizes = [
        getattr(module, f"{side}_features", None) or getattr(module, f"{side}features", 0)
        for side in ("in", "out")
    ]
    for name, one in buffers.items():
        if one is not None and name in ("qweight", "qzeros", "scales", "g_idx", "bias"):
            elements = {"qweight": sizes[0] * sizes[1], "bias": one.numel()}.get(name, 0)
            yield Weight(id(one), elements, bytes_of(one))


def weights_of(module: nn.Module, flattened: Mapping[str, compat.Flattened]) -> list[Weight] | None:
    """The module's own weights, or None if it is a lazy module that has no sizes yet.

    `flattened` has those that FSDP has taken from the module, by name.
    """
    weights = []
    for name, one in compat.named_parameters(module):
        if nn.parameter.is_lazy(one):
            return None
        if isinstance(one, torch.Tensor) and name not in (*flattened, compat.FLAT_PARAMETER):
            weights.append(_parameter(module, name, one))
    for part in flattened.values():
        size = part.local_elements * part.flat.element_size()
        share = 1 if part.trained_as is not part.flat else part.local_elements / part.flat.numel()
        gradient = size * part.trained_as.requires_grad
        weights.append(Weight(id(part), part.elements, size, gradient, id(part.trained_as), share))
    if objects := compat.packed_objects(module):
        weights += _packed(module, objects)
    if "qweight" in (buffers := compat.named_buffers(module)):
        weights += _integer_buffers(module, buffers)
    for one in buffers.values():
        if getattr(one, "is_mkldnn", False):  # `to_mkldnn` turns parameters into buffers.
            weights.append(Weight(id(one), one.numel(), bytes_of(one)))
    return weights


def flattened_in(root: nn.Module) -> dict[int, dict[str, compat.Flattened]]:
    """The parameters that FSDP has flattened, by the id of their module and by name."""
    found: dict[int, dict[str, compat.Flattened]] = {}
    for wrapper in nn.Module.modules(root) if compat.is_distributed() else ():
        for part in compat.flattened_by(wrapper):
            found.setdefault(part.module_id, {})[part.name] = part
    return found


def state_bytes(optimizer: Any) -> dict[int, int]:
    """The bytes of optimizer state, by the id of each parameter."""
    states = list(optimizer.state.items())
    return {id(key): sum(map(bytes_of, tensors_in(state))) for key, state in states}


def is_unfused(optimizer: Any) -> bool:
    """Whether it keeps state, and has a fused form that it does not use."""
    groups = getattr(optimizer, "param_groups", ())
    has_state = any(getattr(optimizer, "state", {}).values())
    return has_state and any("fused" in group and not group["fused"] for group in groups)


def resident_tensors(
    modules: Iterable[nn.Module], optimizers: list[Any]
) -> tuple[list[torch.Tensor], ...]:
    """The modules' weights and buffers, their gradients, and their optimizers' state.

    Gradients are left out until an optimizer has stepped, since `zero_grad()` may free them.
    """
    weights: list[Any] = []
    gradients: list[Any] = []
    states: list[Any] = []
    for module in modules:
        weights += compat.named_buffers(module).values()
        for _, one in compat.named_parameters(module):
            weights.append(one)
            if optimizers and isinstance(one, nn.Parameter):
                gradients.append(one.grad)
                states += tensors_in([optimizer.state.get(one) for optimizer in optimizers])

    def dense(found: list[Any]) -> list[torch.Tensor]:
        tensors = (one for one in found if isinstance(one, torch.Tensor))
        return [part for one in tensors if not nn.parameter.is_lazy(one) for part in parts_of(one)]

    return dense(weights), dense(gradients), dense(states)


def expected_state_bytes(optimizer: torch.optim.Optimizer) -> dict[int, int] | None:
    """As `state_bytes`. Before the first step, it steps a copy on the meta device to find out."""
    if any(optimizer.state.values()):
        return state_bytes(optimizer)
    groups: list[dict[str, Any]] = []
    addresses = {}
    for group in optimizer.param_groups:
        trained = [one for one in group["params"] if one.requires_grad]
        copies = [nn.Parameter(torch.empty_like(one, device="meta")) for one in trained]
        for one, copied in zip(trained, copies, strict=True):
            copied.grad = torch.empty_like(copied)
            addresses[id(copied)] = id(one)
        plain: dict[str, Any] = {
            key: False for key in ("fused", "foreach", "capturable") if key in group
        }
        groups.append({**group, **plain, "params": copies})
    try:
        trial = object.__new__(type(optimizer))
        vars(trial).update(
            defaults=dict(optimizer.defaults), param_groups=groups, state=defaultdict(dict)
        )
        compat.bare_step(trial)
        return {addresses[address]: size for address, size in state_bytes(trial).items()}
    except Exception:  # noqa: BLE001 - it needs values or a closure, so its state is unknown
        return None
