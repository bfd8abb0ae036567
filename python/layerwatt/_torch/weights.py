"""The memory that a layer holds between calls: parameters, gradients and optimizer state."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import nn

from layerwatt._core import Holding, Tally
from layerwatt._torch import private
from layerwatt._torch.tracer import bytes_of, tensors_in


def hold_weights(
    tally: Tally,
    modules: Iterable[tuple[int, nn.Module]],
    addresses: Mapping[int, int],
    states: Mapping[int, int],
) -> None:
    """`addresses` has the id of the original of each copied tensor; `states` is by those."""
    for layer, module in modules:
        for one in private.own_parameters(module):
            if not isinstance(one, torch.Tensor) or nn.parameter.is_lazy(one):
                continue
            address, size = addresses.get(id(one), id(one)), bytes_of(one)
            tally.hold(layer, Holding.ELEMENTS, address, one.numel())
            tally.hold(layer, Holding.PARAMETERS, address, size)
            tally.hold(layer, Holding.GRADIENTS, address, size if one.requires_grad else 0)
            tally.hold(layer, Holding.OPTIMIZER, address, states.get(address, 0))


def state_bytes(optimizer: Any) -> dict[int, int]:
    """By the id of each parameter."""
    states = list(optimizer.state.items())
    return {id(key): sum(map(bytes_of, tensors_in(state))) for key, state in states}


def expected_state_bytes(optimizer: torch.optim.Optimizer) -> dict[int, int] | None:
    """The same, also before its first step: then a copy takes one, on the meta device."""
    if any(optimizer.state.values()):
        return state_bytes(optimizer)
    groups: list[dict[str, Any]] = []
    addresses = {}
    for group in optimizer.param_groups:
        trained = [one for one in group["params"] if one.requires_grad]
        copies = [nn.Parameter(torch.empty_like(one, device="meta")) for one in trained]
        for one, twin in zip(trained, copies, strict=True):
            twin.grad = torch.empty_like(twin)
            addresses[id(twin)] = id(one)
        plain: dict[str, Any] = {
            key: False for key in ("fused", "foreach", "capturable") if key in group
        }
        groups.append({**group, **plain, "params": copies})
    try:
        trial = object.__new__(type(optimizer))
        vars(trial).update(
            defaults=dict(optimizer.defaults), param_groups=groups, state=defaultdict(dict)
        )
        private.bare_step(trial)
        return {addresses[address]: size for address, size in state_bytes(trial).items()}
    except Exception:  # noqa: BLE001 - it needs values or a closure, so its state is unknown
        return None
