"""Private names of DataParallel and FSDP.

FSDP is slow to import, so it is looked for only where the job has imported it.
"""

from __future__ import annotations

import sys
from typing import Any, NamedTuple, cast

import torch
from torch import nn

from layerwatt._torch.compat.dynamo import compiled_inside

_HAS_DISTRIBUTED = torch.distributed.is_available()
_FSDP = ("torch.distributed.fsdp", "torch.distributed._composable.fsdp")
FLAT_PARAMETER = "_flat_param"


def is_distributed() -> bool:
    return _HAS_DISTRIBUTED and torch.distributed.is_initialized()


def _is_fsdp(module: nn.Module, kind: str) -> bool:
    return is_distributed() and any(
        isinstance(module, getattr(sys.modules.get(home), kind, ())) for home in _FSDP
    )


def replica_key(module: nn.Module) -> int:
    """Equal for a module and the shallow copies that `DataParallel` makes of it."""
    return id(vars(module).get("_forward_hooks", module))


def is_replica(module: nn.Module) -> bool:
    return bool(vars(module).get("_is_replica"))


def wrapped_inside(module: nn.Module) -> nn.Module | None:
    """The module in a wrapper that compiles it or runs it in parallel."""
    is_parallel = isinstance(module, (nn.DataParallel, nn.parallel.DistributedDataParallel))
    if is_parallel or _is_fsdp(module, "FullyShardedDataParallel"):
        return cast("nn.Module", module.module)
    return compiled_inside(module)


def bare_type(module: nn.Module) -> type:
    """`fully_shard` gives a module a new class, with its own as the last base."""
    kind = type(module)
    is_made = _is_fsdp(module, "FSDPModule") and kind.__name__.endswith(kind.__bases__[-1].__name__)
    return kind.__bases__[-1] if is_made else kind


class Flattened(NamedTuple):
    """A parameter that FSDP's first generation has moved into a flat one."""

    module_id: int
    name: str
    elements: int
    local_elements: int  # Those in this rank's shard.
    flat: torch.Tensor
    trained_as: torch.Tensor  # What an optimizer is given: the flat one, or this one's part of it.


def flattened_by(wrapper: nn.Module) -> list[Flattened]:
    if not _is_fsdp(wrapper, "FullyShardedDataParallel"):
        return []
    flat: Any = getattr(vars(wrapper).get("_handle"), "flat_param", None)
    tables = ("_param_infos", "_shard_param_infos", "_params", "_shapes")
    if not all(hasattr(flat, name) for name in tables):
        return []
    parts = []
    for index, info in enumerate(flat._param_infos):
        local = flat._shard_param_infos[index].numel_in_shard or 0
        trained_as = flat if flat._params is None else flat._params[index]
        elements = flat._shapes[index].numel()
        parts.append(Flattened(id(info.module), info.param_name, elements, local, flat, trained_as))
    return parts


def gathered_weights(module: nn.Module) -> list[Any]:
    """The tensors into which `fully_shard` gathers the module's whole weights."""
    if not _is_fsdp(module, "FSDPModule"):
        return []
    state = cast("Any", module)._get_fsdp_state()
    groups = getattr(state, "_fsdp_param_groups", None) or [state._fsdp_param_group]
    weights = [one for group in groups if group for one in group.fsdp_params]
    return [getattr(one, "_unsharded_param", None) for one in weights]


def gathered_flat(part: Flattened) -> Any:
    return getattr(part.flat, "_full_param_padded", None)
