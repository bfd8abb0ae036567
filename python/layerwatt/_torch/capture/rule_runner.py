"""Runs the user's rules during a profile, where a rule that fails must not fail the job."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from layerwatt._core import Session
from layerwatt._torch import compat
from layerwatt._torch.user_rules import UserRules

# Indexed by c10::ScalarType, up to the last value on which all supported releases agree.
_TYPES = (
    *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.float32, torch.float64),
    *(torch.complex32, torch.complex64, torch.complex128, torch.bool),
    *(torch.int8, torch.uint8, torch.int32, torch.bfloat16),
)


def _rebuilt(described: Any) -> Any:
    """The operator's tensors are gone by now, so the rule gets tensors with their shapes only."""
    if isinstance(described, list):
        return [_rebuilt(item) for item in described]
    if not isinstance(described, tuple):
        return described
    shape, number, needs_gradient = described
    dtype = _TYPES[number] if number < len(_TYPES) else torch.uint8
    needs_gradient = needs_gradient and dtype.is_floating_point
    return torch.empty(shape, dtype=dtype, device="meta", requires_grad=needs_gradient)


class RuleRunner:
    def __init__(self, rules: UserRules, session: Session) -> None:
        self.rules = rules
        self._session = session

    def layer(
        self, module: nn.Module, args: Any, kwargs: Any, output: Any
    ) -> tuple[int | None, int | None]:
        module = compat.compiled_inside(module) or module
        rule = self.rules.for_layer(id(module), type(module))
        try:
            return UserRules.layer_macs(rule, module, args, kwargs, output) if rule else (0, None)
        except Exception as error:  # noqa: BLE001 - the job goes on
            self._warn(type(module).__name__, error)
            return None, None

    @compat.uncompiled
    def operator(self, name: str, arguments: list[Any], results: list[Any]) -> int | None:
        try:
            with compat.no_modes():
                args, kwargs = compat.split_arguments(name, _rebuilt(arguments))
                output = _rebuilt(results[0]) if len(results) == 1 else tuple(_rebuilt(results))
            return self.rules.operator_macs(name, args, kwargs, output)
        except Exception as error:  # noqa: BLE001 - the job goes on
            self._warn(name, error)
            return None

    def _warn(self, owner: str, error: Exception) -> None:
        self._session.warn("macs_rule_failed", owner, type(error).__name__)
