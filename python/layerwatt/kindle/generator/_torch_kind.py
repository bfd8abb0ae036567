"""The generator for rows whose kind is a class of `torch.nn`, written `nn.<Class>`."""

from inspect import Parameter
from typing import Any

from torch import nn

from layerwatt.kindle import _shapes
from layerwatt.kindle._errors import nearest, quote
from layerwatt.kindle.generator._built_in import BuiltIn, parameters_of
from layerwatt.kindle.modules.activation import torch_class

_TRIAL_SIDE = 720  # It has many divisors, and costs nothing without storage.


def torch_kinds() -> list[str]:
    return [f"nn.{name}" for name in dir(nn) if torch_class(name) and "Lazy" not in name]


class TorchClassGenerator(BuiltIn):
    """Copies of a class of `torch.nn`, given the input's channels if it takes them first."""

    def __init__(self, kind: str, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._kind = kind
        found = torch_class(kind.removeprefix("nn."))
        if found is None or "Lazy" in kind:
            offer = nearest(kind.replace("Lazy", ""), torch_kinds())
            raise ValueError(f"There is no kind {quote(kind)}. {offer}")
        self.base_module = found

    @property
    def name(self) -> str:
        return self._kind

    @property
    def kwargs(self) -> dict[str, Any]:
        parameters, args = self._parameters(), self.args
        first = parameters[0].name if parameters else ""
        if first == "inplace":  # Kindle passes the channel count here, so it is always on.
            args = (True, *args[1:])
        elif first == "num_features" or first.startswith("in"):
            args = (self.in_channel, *args)
        return self._bind(parameters, args, self.keyword_args or {})

    @property
    def out_channel(self) -> Any:
        if issubclass(self.base_module, nn.Flatten):
            return self.in_channel
        if issubclass(self.base_module, nn.Linear):
            return self.kwargs["out_features"]
        rank = {"1d": 1, "2d": 2, "3d": 3}.get(self._kind[-2:])
        for sides in (2, 1, 0) if rank is None else (rank,):
            try:
                shape = self.compute_out_shape([self.in_channel] + [_TRIAL_SIDE] * sides)
            except ValueError:
                continue
            return _shapes.channels(shape)
        # It needs one exact shape, as a LayerNorm does, and those keep their channels.
        return self.kwargs.get("out_channels", self.in_channel)

    def _parameters(self) -> list[Parameter]:
        if not issubclass(self.base_module, nn.RNNBase):
            return parameters_of(self.base_module.__init__)
        # These take *args, and pass them to their base class after a `mode` argument.
        parameters = parameters_of(nn.RNNBase.__init__)[1:]
        if self.base_module is nn.RNN:
            parameters.insert(3, Parameter("nonlinearity", Parameter.KEYWORD_ONLY, default="tanh"))
        return parameters

    def _copies(self, kwargs: dict[str, Any], repeat: int) -> list[dict[str, Any]]:
        out = kwargs.get("out_channels", kwargs.get("out_features", self.in_channel))
        if repeat > 1 and out != self.in_channel:
            raise ValueError(
                f"Identical copies cannot each take {self.in_channel} channels and give {out}. "
                "Change the channels in a row of its own."
            )
        return [kwargs] * repeat
