"""Models from a YAML file or a dict."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from torch import Tensor, nn

from layerwatt import tta
from layerwatt.kindle import _config, _tables
from layerwatt.kindle._errors import blame, quote
from layerwatt.kindle._plan import Plan, Step, plan
from layerwatt.kindle._profiler import ModelProfiler
from layerwatt.kindle.modules import Conv, YOLOHead, conv
from layerwatt.kindle.modules.activation import ELEMENTARY
from layerwatt.kindle.utils.torch_utils import count_model_params

__all__ = ["Model", "YOLOModel"]

_Self = TypeVar("_Self", bound="Model")
_ROW_LABELS = ("name", "n_params", "module_idx", "from_idx")


@dataclass
class ModelParser:
    """What the model was made from."""

    cfg: dict[str, Any]
    in_channel: Any
    input_size: Any


def _build_row(index: int, step: Step) -> nn.Module:
    row = step.row
    with blame(row.place):
        if step.generator is not None:
            module = step.generator(repeat=row.repeat)
        else:
            verbose = bool((row.keywords or {}).get("verbose"))
            copies = [Model(cast("Any", one), verbose) for one in step.copies]
            module = nn.Sequential(*copies) if len(copies) > 1 else copies[0]
    labels = (row.kind, count_model_params(module), index, row.source)
    vars(module).update(zip(_ROW_LABELS, labels, strict=True))
    return module


class Model(nn.Module):
    """The network that a configuration describes, with row i at `model[i]`.

    Args:
        cfg: A YAML file, or the same as a dict. Its `custom_module_paths` are imported.
        verbose: Whether to print the rows.

    Raises OSError if the file cannot be opened, ImportError if a row needs a missing package, and
    ValueError with the file, the row and the cause for anything wrong in it.
    """

    def __init__(self, cfg: _config.Source, verbose: bool = False) -> None:
        super().__init__()
        planned = cfg if isinstance(cfg, Plan) else plan(_config.read(cfg))
        data, steps = planned.config.data, planned.steps
        self.kindle_version = "0.4.16"  # The release whose checkpoints fit.
        self.model_parser = ModelParser(data, data.get("input_channel"), data.get("input_size"))
        self.model = nn.Sequential(*(_build_row(*one) for one in enumerate(steps)))
        self.output_save = [
            source % index
            for index, sources in enumerate(step.row.source for step in steps)
            for source in (sources if isinstance(sources, list) else [sources])
            if source != -1
        ]
        if verbose:
            print(_tables.structure(steps, self.model))

    def forward(self, x: Any, augment_func: Any = None, n_augment: int = 3) -> Any:
        """One pass, or with `augment_func` the stacked passes of `layerwatt.tta.run`."""
        if augment_func is not None:
            return tta.run(self.forward_once, x, augment_func, n_augment)
        if not isinstance(x, Tensor) and hasattr(x, "__array__"):
            raise TypeError(
                f"x cannot be a {type(x).__name__}. Give a tensor, or an augment_func that "
                "makes one."
            )
        return self.forward_once(x)

    def forward_once(
        self, x: Any, profile_func: Callable[[nn.Module, Any, int], Any] | None = None
    ) -> Any:
        """Runs the rows, each through `profile_func(module, input, index)` if that is given."""
        kept: list[Any] = []
        for index, row in enumerate(self.model):
            source: Any = row.from_idx
            if isinstance(source, list):
                x = [x if one == -1 else kept[one] for one in source]
            elif source != -1:
                x = kept[source]
            x = row(x) if profile_func is None else profile_func(row, x, index)
            kept.append(x if index in self.output_save else None)
        return x

    def fuse(self: _Self, verbose: bool = False) -> _Self:
        """Folds the batch norm of every Conv, DWConv and Focus into its convolution, in place."""
        fused = sum(conv.fuse(one) for one in list(self.modules()) if isinstance(one, Conv))
        for module in self.modules():
            if "module_idx" in vars(module):
                vars(module)["n_params"] = count_model_params(module)
        if verbose:
            print(f"Fused {fused:,} batch norms.\n{_tables.summary(self.model)}")
        return self

    def export(
        self: _Self,
        export_activations: Iterable[str] = ("SiLU", "Hardswish", "Mish"),
        verbose: bool = False,
    ) -> _Self:
        """Fuses, writes those activations in elementary operations, and has heads give boxes."""
        names = [export_activations] if isinstance(export_activations, str) else export_activations
        swaps = {}
        for name in names:
            if name not in ELEMENTARY:
                known = ", ".join(ELEMENTARY)
                raise ValueError(f"export_activations cannot hold {quote(name)}. Give {known}.")
            swaps[getattr(nn, name)] = ELEMENTARY[name]
        for parent in list(self.fuse(verbose).modules()):
            if isinstance(parent, YOLOHead):
                parent.export()
            for name, old in list(parent.named_children()):
                if type(old) in swaps:
                    new = swaps[type(old)](bool(old.inplace)).train(old.training)
                    vars(new).update(
                        {key: vars(old)[key] for key in vars(old).keys() & _ROW_LABELS}
                    )
                    setattr(parent, name, new)
        return self

    def profile(
        self,
        verbose: bool = True,
        n_run: int = 100,
        input_size: tuple[int, int] = (128, 128),
        batch_size: int = 1,
    ) -> ModelProfiler:
        """Measures each row's time and energy. The configuration's `input_size` beats this one."""
        profiler = ModelProfiler(self, n_run, input_size, batch_size)
        profiler.run(verbose)
        return profiler


class YOLOModel(Model):
    """A Model that ends in a YOLOHead, with YOLOv5's batch norm settings.

    With `init_bias`, it calls `initialize_biases(**kwargs)`.
    """

    def __init__(
        self, cfg: _config.Source, verbose: bool = False, init_bias: bool = False, **kwargs: Any
    ) -> None:
        planned = plan(_config.read(cfg))
        super().__init__(cast("Any", planned), verbose)
        head = self.model[-1]
        if not isinstance(head, YOLOHead):
            raise ValueError(
                f"{planned.steps[-1].row.place}: A YOLOModel must end in a YOLOHead. Add one, or "
                "use Model."
            )
        self.stride = head.stride
        for module in self.modules():
            if type(module) is nn.BatchNorm2d:
                module.eps, module.momentum = 1e-3, 0.03
            elif isinstance(module, (nn.ReLU, nn.ReLU6, nn.LeakyReLU)):
                module.inplace = True
        if init_bias:
            self.initialize_biases(**kwargs)

    def initialize_biases(self, *args: Any, **kwargs: Any) -> None:
        """See `YOLOHead.initialize_biases`."""
        cast("YOLOHead", self.model[-1]).initialize_biases(*args, **kwargs)
