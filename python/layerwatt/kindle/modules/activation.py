"""Activations by name, and elementary versions of those that an exporter may lack."""

from torch import Tensor, nn
from torch.nn import functional

from layerwatt.kindle._errors import nearest, quote


def torch_class(name: object) -> type[nn.Module] | None:
    found = getattr(nn, name, None) if isinstance(name, str) else None
    return found if isinstance(found, type) and issubclass(found, nn.Module) else None


class Activation:
    """`Activation("SiLU")()` makes that class of `torch.nn`. None stands for the identity."""

    def __init__(self, act_type: str | None) -> None:
        self.name = act_type

    def __call__(self) -> nn.Module:
        if self.name == "Softmax":
            return nn.Softmax(dim=1)
        kind = nn.Identity if self.name is None else torch_class(self.name)
        if kind is None:
            offer = nearest(self.name, nn.modules.activation.__all__)
            raise ValueError(
                f"torch.nn has no activation {quote(self.name)}. {offer} For none, write null."
            )
        return kind()


class _Gated(nn.Module):
    """The input times a function of it."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def gate(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        # A later row may read what an in-place row overwrote.
        return x.mul_(self.gate(x.clone())) if self.inplace else x * self.gate(x)


class SiLU(_Gated):
    def gate(self, x: Tensor) -> Tensor:
        return x.sigmoid()


class Hardswish(_Gated):
    def gate(self, x: Tensor) -> Tensor:
        return (x + 3).clamp(0, 6) / 6


class Mish(_Gated):
    def gate(self, x: Tensor) -> Tensor:
        return functional.softplus(x).tanh()


ELEMENTARY: dict[str, type[_Gated]] = {"SiLU": SiLU, "Hardswish": Hardswish, "Mish": Mish}
