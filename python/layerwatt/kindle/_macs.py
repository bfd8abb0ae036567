"""MACs as Kindle published them, by ptflops 0.6.4's convention. `layerwatt.count` is exact."""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from torch import Tensor, nn

Rule = Callable[[Any, Tensor, Any], int]

# The element-wise steps that the convention adds for each hidden unit.
_GATING = {"RNN": 1, "GRU": 7, "LSTM": 10}


def _convolution(module: Any, _: Tensor, output: Tensor) -> int:
    each = math.prod(module.kernel_size) * module.in_channels // module.groups
    return int(each + (module.bias is not None)) * output.numel()


def _linear(module: nn.Linear, x: Tensor, _: Tensor) -> int:
    return (x.numel() + (module.bias is not None)) * module.out_features


def _recurrent(module: Any, x: Tensor, _: Any) -> int:
    kind = type(module).__name__
    one_way = (
        one.numel()
        for name, one in module.named_parameters()
        if "reverse" not in name and "_hr" not in name
    )
    gating = _GATING[kind.removesuffix("Cell")] * module.hidden_size
    step = sum(one_way) + gating * getattr(module, "num_layers", 1)
    directions = 1 + getattr(module, "bidirectional", False)
    return int(step * directions * math.prod(x.shape[:-1]))


def _each_rank(*names: str) -> list[str]:
    return [f"{name}{rank}d" for name in names for rank in (1, 2, 3)]


_FAMILIES: list[tuple[list[str], Rule]] = [
    (_each_rank("Conv", "ConvTranspose"), _convolution),
    (["Linear"], _linear),
    (_each_rank("BatchNorm"), lambda module, x, _: x.numel() * (2 if module.affine else 1)),
    (["ReLU", "ReLU6", "LeakyReLU", "PReLU", "ELU", "Upsample"], lambda _, x, y: y.numel()),
    (_each_rank("MaxPool", "AvgPool"), lambda _, x, y: x.numel()),
    (_each_rank("AdaptiveMaxPool", "AdaptiveAvgPool"), lambda _, x, y: x.numel()),
    ([kind + suffix for kind in _GATING for suffix in ("", "Cell")], _recurrent),
]
# By exact class: a subclass counts nothing.
_RULES = {getattr(nn, name): rule for names, rule in _FAMILIES for name in names}


def count(model: nn.Module, x: Tensor) -> Counter[nn.Module]:
    """Each module's own MACs in one pass."""
    macs: Counter[nn.Module] = Counter()

    def note(module: nn.Module, args: Any, kwargs: dict[str, Any], output: Any) -> None:
        given = args[0] if args else kwargs["input"]
        tensor = given.data if isinstance(given, nn.utils.rnn.PackedSequence) else given
        macs[module] += _RULES[type(module)](module, tensor, output)

    with ExitStack() as hooks:
        for module in model.modules():
            if type(module) in _RULES:
                hooks.enter_context(module.register_forward_hook(note, with_kwargs=True))
        model(x)
    return macs
