"""Works out every row's channels, shape and size before the model takes any memory."""

from __future__ import annotations

import copy
import importlib
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn

from layerwatt.kindle import _limits, _shapes
from layerwatt.kindle._config import Config, Row
from layerwatt.kindle._errors import at_most, blame, nearest, quote
from layerwatt.kindle.generator import GeneratorAbstract, _kinds
from layerwatt.kindle.generator._built_in import BuiltIn
from layerwatt.kindle.generator._torch_kind import TorchClassGenerator, torch_kinds
from layerwatt.kindle.generator.base_generator import row_divisor


@dataclass
class Step:
    """One row. Its shapes are None unless the model has an `input_size`."""

    row: Row
    in_channel: Any
    in_shape: Any
    out_channel: Any = None
    out_shape: Any = None
    generator: GeneratorAbstract | None = None
    copies: list[Plan] = field(default_factory=list)  # Of a YamlModule's fragment.


@dataclass
class Plan:
    config: Config
    steps: list[Step]


def _generators_in(module: object) -> dict[str, type[GeneratorAbstract]]:
    return {
        name.removesuffix("Generator"): found
        for name, found in vars(module).items()
        if name.endswith("Generator")
        and isinstance(found, type)
        and issubclass(found, GeneratorAbstract)
    }


def _find_kind(row: Row) -> type[GeneratorAbstract]:
    known = _generators_in(_kinds)
    for path in row.scope.custom_paths:
        if row.kind in known:
            break
        try:
            module = importlib.import_module(path)
        except ImportError as error:
            raise ImportError(
                f"Cannot import {quote(path)} of custom_module_paths: {error}. Give a dotted name "
                "on Python's path, of a module that imports from layerwatt.kindle."
            ) from error
        known = _generators_in(module) | known
        if row.kind not in known and hasattr(module, f"{row.kind}Generator"):
            raise ValueError(
                f"{row.kind}Generator in {path} must derive from "
                "layerwatt.kindle.generator.GeneratorAbstract. Change its imports."
            )
    if row.kind not in known:
        names = [*known, "YamlModule"]
        names += [one for one in torch_kinds() if one[3:].lower() == row.kind.lower()]
        raise ValueError(
            f"There is no kind {quote(row.kind)}: {quote(row.kind + 'Generator')} is neither "
            f"built in nor in custom_module_paths. {nearest(row.kind, names)}"
        )
    return known[row.kind]


def _make_generator(row: Row, channels: list[Any]) -> GeneratorAbstract:
    args, keywords, source = copy.deepcopy((row.args, row.keywords, row.source))
    context: dict[str, Any] = {
        "keyword_args": keywords,
        "from_idx": source,
        "in_channels": tuple(channels),
        "width_multiply": float(row.scope.width),
    }
    token = row_divisor.set(row.scope.divisor)
    try:
        if row.kind.startswith("nn."):
            return TorchClassGenerator(row.kind, *args, **context)
        return _find_kind(row)(*args, **context)
    finally:
        row_divisor.reset(token)


def _pick(values: list[Any], source: int | list[int]) -> Any:
    return [values[one] for one in source] if isinstance(source, list) else values[source]


def _as_array(shape: list[Any]) -> Any:
    try:
        return np.array(shape)
    except ValueError:  # Its inputs differ in rank.
        return copy.deepcopy(shape)


def _size(module: nn.Module) -> tuple[int, int]:
    """The number of its modules, and the elements of its parameters and buffers."""
    parts = sum(not isinstance(one, nn.Sequential) for one in module.modules())
    return parts, sum(one.numel() for one in (*module.parameters(), *module.buffers()))


class _Planner:
    def __init__(self, input_shape: list[int] | None) -> None:
        self._input_shape = input_shape
        self._modules = 0
        self._weights = 0

    def plan(self, config: Config, in_channel: Any, in_shape: Any) -> Plan:
        steps: list[Step] = []
        channels: list[Any] = []
        shapes: list[Any] = []
        for row in config.rows:
            earlier = channels or [in_channel]
            shape = None if in_shape is None else _pick(shapes or [in_shape], row.source)
            step = Step(row, _pick(earlier, row.source), shape)
            with blame(row.place):
                if row.fragment is not None:
                    self._plan_fragment(step, row.fragment)
                else:
                    step.generator = _make_generator(row, earlier)
                    if isinstance(step.generator, BuiltIn):
                        self._plan_built_in(step, step.generator)
                    else:
                        self._plan_custom(step, step.generator)
                at_most(_shapes.elements(step.out_shape or []), _limits.ELEMENTS, "output elements")
            if isinstance(step.generator, BuiltIn) and step.generator.ignored:
                warnings.warn(f"{row.place}: {step.generator.ignored}", stacklevel=1)
            steps.append(step)
            channels.append(step.out_channel)
            shapes.append(step.out_shape)
        return Plan(config, steps)

    def _plan_fragment(self, step: Step, fragment: Config) -> None:
        step.out_channel, step.out_shape = step.in_channel, step.in_shape
        for _ in range(step.row.repeat):
            step.copies.append(self.plan(fragment, step.out_channel, step.out_shape))
            last = step.copies[-1].steps[-1]
            step.out_channel, step.out_shape = last.out_channel, last.out_shape

    def _plan_built_in(self, step: Step, generator: BuiltIn) -> None:
        generator.in_shape, generator.input_shape = step.in_shape, self._input_shape
        step.in_channel = generator.in_channel
        repeat = step.row.repeat
        if repeat > 2:  # Each repeat adds the same size, so check the limits before building.
            one, two = _size(generator.sketch(1)), _size(generator.sketch(2))
            self._charge(*(a + (repeat - 1) * (b - a) for a, b in zip(one, two, strict=True)))
        module = generator.sketch(repeat)
        if repeat <= 2:
            self._charge(*_size(module))
        if step.in_shape is None:
            step.out_channel = generator.out_channel
        else:
            step.out_shape = _shapes.through(module, step.in_shape)
            step.out_channel = _shapes.channels(step.out_shape)

    def _plan_custom(self, step: Step, generator: GeneratorAbstract) -> None:
        """A user's code may keep what it makes, so it never runs on the meta device."""
        with torch.random.fork_rng(devices=[]):
            step.out_channel = generator.out_channel
            at_most(int(np.sum(step.out_channel)), _limits.ELEMENTS, "output elements")
            self._charge(*_size(generator(repeat=step.row.repeat)))
            if step.in_shape is not None:
                size = _as_array(step.in_shape)
                shape = generator.compute_out_shape(size, repeat=step.row.repeat)
                step.out_shape = _shapes.normal(shape)

    def _charge(self, modules: int, weights: int) -> None:
        self._modules += modules
        self._weights += weights
        at_most(self._modules, _limits.MODULES, "modules")
        at_most(self._weights, _limits.WEIGHTS, "parameters and buffer elements")


def plan(config: Config) -> Plan:
    channels, size = config.data["input_channel"], config.data.get("input_size")
    shape = None if size is None else _shapes.normal([channels, *size])
    return _Planner(shape).plan(config, channels, shape)
