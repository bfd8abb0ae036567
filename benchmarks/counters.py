"""Prints the MACs that five counters give, against values worked out from the layers' sizes.

It needs `pip install ptflops fvcore torchinfo`. Each counter is run with its default settings.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib.metadata
import io
import logging
import warnings
from collections.abc import Callable
from typing import NamedTuple

import torch
import torchvision
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import layerwatt


class Attention(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return nn.functional.scaled_dot_product_attention(x, x, x)


class Einsum(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.einsum("bik,bjk->bij", x, x)


class Case(NamedTuple):
    name: str
    model: nn.Module
    shape: tuple[int, ...]
    macs: int
    backward: bool = False


def by_hooks(model: nn.Module, shape: tuple[int, ...]) -> list[int]:
    """For a network of plain convolutions and linear layers: each one's outputs times fan-in."""
    macs: list[int] = []
    with contextlib.ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, (nn.Conv2d, nn.Linear)):
                hooks.enter_context(
                    layer.register_forward_hook(
                        lambda one, _, output: macs.append(output.numel() * one.weight[0].numel())
                    )
                )
        model.eval()(torch.zeros(shape))
    return macs


def encoder_macs(tokens: int, width: int, hidden: int) -> int:
    return tokens * width * (4 * width + 2 * tokens + 2 * hidden)


def cases() -> list[Case]:
    image = (1, 3, 224, 224)
    encoder = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    vit = 196 * 768 * 768 + 12 * encoder_macs(197, 768, 3072) + 768 * 1000
    found = [
        Case("Linear", nn.Linear(64, 256), (1, 22528, 64), 22528 * 64 * 256),
        Case("Fused attention", Attention(), (1, 12, 64, 64), 2 * 12 * 64**3),
        Case("Encoder layer", encoder, (1, 16, 64), encoder_macs(16, 64, 128)),
        Case("LSTM", nn.LSTM(32, 64, batch_first=True), (1, 10, 32), 10 * 4 * 64 * (32 + 64)),
        Case("ConvTranspose2d", nn.ConvTranspose2d(16, 8, 4, 2, 1), (1, 16, 8, 8), 64 * 16 * 128),
        Case("einsum", Einsum(), (1, 32, 48), 32 * 32 * 48),
        Case("vit_b_16", torchvision.models.vit_b_16(), image, vit),
    ]
    for name in ("resnet18", "mobilenet_v2"):
        model = torchvision.models.get_model(name)
        layers = by_hooks(model, image)
        found.append(Case(name, model, image, sum(layers)))
        # Two gradients for each layer, but none for the image.
        found.append(Case(f"{name}, backward", model, image, 2 * sum(layers) - layers[0], True))
    return found


def with_layerwatt(case: Case, x: torch.Tensor) -> int | None:
    counts = layerwatt.count(case.model, (x,), backward=case.backward)
    return counts.backward_macs if case.backward else counts.macs


def with_torch(case: Case, x: torch.Tensor) -> int | None:
    output = case.model(x) if case.backward else None
    with FlopCounterMode(display=False) as counter:
        if output is None:
            case.model(x)
        else:
            output.sum().backward()
    return counter.get_total_flops() // 2


def with_ptflops(case: Case, x: torch.Tensor) -> int | None:
    import ptflops

    options = {"as_strings": False, "print_per_layer_stat": False}
    return ptflops.get_model_complexity_info(case.model, case.shape[1:], **options)[0]


def with_fvcore(case: Case, x: torch.Tensor) -> int | None:
    from fvcore.nn import FlopCountAnalysis

    return int(FlopCountAnalysis(case.model, x).total())


def with_torchinfo(case: Case, x: torch.Tensor) -> int | None:
    import torchinfo

    return torchinfo.summary(case.model, input_data=x, verbose=0).total_mult_adds


COUNTERS: dict[str, Callable[[Case, torch.Tensor], int | None]] = {
    "layerwatt": with_layerwatt,
    "ptflops": with_ptflops,
    "fvcore": with_fvcore,
    "torchinfo": with_torchinfo,
    "torch": with_torch,
}


def cell(counter: str, case: Case) -> str:
    if case.backward and counter not in ("layerwatt", "torch"):
        return "-"
    case.model.eval()
    quiet = io.StringIO()
    try:
        with (
            torch.set_grad_enabled(case.backward),
            contextlib.redirect_stdout(quiet),
            contextlib.redirect_stderr(quiet),
        ):
            macs = COUNTERS[counter](case, torch.randn(case.shape))
    except Exception:  # noqa: BLE001 - that it fails, even to import, is the result
        macs = None
    if macs is None:
        return "fails"
    return "exact" if macs == case.macs else f"{macs:,} ({macs / case.macs - 1:+.1%})"


def against_torchvision() -> None:
    names = torchvision.models.list_models(torchvision.models)
    equal = 0
    for name in names:
        weights = next(iter(torchvision.models.get_model_weights(name)))
        side = weights.transforms().crop_size[0]
        # RegNet reads tensors as it works out its widths.
        with torch.device("cpu" if name.startswith("regnet") else "meta"):
            options = {"init_weights": False} if name in ("googlenet", "inception_v3") else {}
            sizes = {"image_size": side} if name.startswith("vit") else {}
            model = torchvision.models.get_model(name, **options, **sizes)
        counts = layerwatt.count(model.eval().to("meta"), (torch.empty(1, 3, side, side),))
        if round(counts.macs / 1e9, 3) == weights.meta["_ops"] and not counts.uncounted:
            equal += 1
        else:
            print(f"{name} at {side}: {counts.macs:,}, published {weights.meta['_ops']} G")
    print(f"{equal} of {len(names)} equal the published count")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--torchvision", action="store_true", help="check torchvision's published counts instead"
    )
    warnings.simplefilter("ignore")
    logging.disable()
    if parser.parse_args().torchvision:
        against_torchvision()
        return
    print("| Model | Analytic |", " | ".join(COUNTERS), "|")
    print("|---|--:|" + "--:|" * len(COUNTERS))
    for case in cases():
        cells = " | ".join(cell(counter, case) for counter in COUNTERS)
        print(f"| {case.name} | {case.macs:,} | {cells} |", flush=True)
    others = [name for name in COUNTERS if name != "layerwatt"]
    print("\n" + ", ".join(f"{name} {importlib.metadata.version(name)}" for name in others))


if __name__ == "__main__":
    main()
