"""The user's own counts, for layers and for operators."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any

from torch import nn

from layerwatt._torch import compat

Rule = Callable[..., Any]


def _macs(value: Any, owner: str) -> int:
    try:
        macs = int(value) if isinstance(value, float) and value % 1 == 0 else operator.index(value)
    except TypeError:
        macs = -1
    if not 0 <= macs < 2**64:
        raise ValueError(f"The rule for {owner} gave {value!r}. Return a whole number of MACs.")
    return macs


class UserRules:
    def __init__(self, rules: Mapping[Any, Rule] | None) -> None:
        self.operators: dict[str, Rule] = {}
        self._layers: dict[Any, Rule] = {}  # By class, or by the id of a module.
        if rules is not None and not isinstance(rules, Mapping):
            raise TypeError(f"rules must be a dict, not {type(rules).__name__}.")
        for key, rule in (rules or {}).items():
            if not callable(rule):
                raise TypeError(f"The rule for {key!r} is {rule!r}. Give a function.")
            if isinstance(key, nn.Module):
                self._layers[id(compat.wrapped_inside(key) or key)] = rule
            elif isinstance(key, type) and issubclass(key, nn.Module):
                self._layers[key] = rule
            elif "::" in (name := key if isinstance(key, str) else compat.operator_name(key)):
                self.operators[name.partition(".")[0]] = rule
            else:
                raise ValueError(
                    f"There can be no rule for {key!r}. Give a module, a module's class, or an "
                    'operator such as "aten::mm".'
                )

    def for_layer(self, address: int, kind: type) -> Rule | None:
        return next(filter(None, map(self._layers.get, (address, *kind.__mro__))), None)

    @staticmethod
    def layer_macs(rule: Rule, module: nn.Module, *call: Any) -> tuple[int, int | None]:
        given, owner = rule(module, *call), type(module).__name__
        if isinstance(given, tuple) and len(given) == 2:
            return _macs(given[0], owner), _macs(given[1], owner)
        return _macs(given, owner), None

    def operator_macs(self, name: str, *call: Any) -> int:
        return _macs(self.operators[name](*call), name)
