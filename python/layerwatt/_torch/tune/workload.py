"""The caller's model, data, loss and optimizer, and the copies of them that a trial runs."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

from layerwatt._torch import backends
from layerwatt._torch.bench.call_recorder import Arguments
from layerwatt._torch.bench.copies import (
    RecompilingCopier,
    TimingCopier,
    batch_of,
    clone_strided,
    repeated,
)
from layerwatt._torch.copier import Copier
from layerwatt._torch.tensors import tensors_in

_LOADER_OPTIONS = (
    "collate_fn",
    "num_workers",
    "pin_memory",
    "worker_init_fn",
    "prefetch_factor",
    "persistent_workers",
    "multiprocessing_context",
)


def _copy_optimizer(
    optimizer: torch.optim.Optimizer, known: dict[int, Any]
) -> torch.optim.Optimizer:
    """`known` has the copies of its parameters, by their ids."""
    # This leaves out its hooks and a scheduler's wrapper, which would reach the original. It also
    # leaves out a subclass's own attributes.
    copied = copy.deepcopy(optimizer, known)
    for name, value in vars(optimizer).items():
        if name not in vars(copied) and name != "step" and not name.endswith("hooks"):
            vars(copied)[name] = copy.deepcopy(value, known)
    # The work is the same, and the weights cannot diverge on one batch and turn to NaN.
    for group in copied.param_groups:
        if group.get("lr") is not None:
            group["lr"] = 0 * group["lr"]
    return copied


class Workload:
    """`inputs` are the model's arguments, or a loader of batches."""

    def __init__(
        self,
        model: nn.Module,
        inputs: Arguments | DataLoader[Any],
        loss: Callable[..., torch.Tensor] | None,
        optimizer: torch.optim.Optimizer | None,
    ) -> None:
        self.model, self.loss, self.optimizer = model, loss, optimizer
        self.trains = loss is not None
        self.loader = inputs if isinstance(inputs, DataLoader) else None
        self._arguments = None if isinstance(inputs, DataLoader) else inputs
        tensors = [*model.parameters(), *model.buffers(), *tensors_in(self._arguments)]
        if any(one.is_meta for one in tensors):
            raise ValueError("The model or its inputs are on the meta device. Use a real one.")
        self.devices = backends.accelerators_of(tensors)
        self.device = next((one.device for one in tensors if not one.is_cpu), torch.device("cpu"))
        if self.loader is not None and (
            isinstance(self.loader.dataset, IterableDataset) or self.loader.batch_sampler is None
        ):
            raise ValueError(
                "This DataLoader reads a stream, which tuning would use up, or makes no batches. "
                "Give one batch as args instead."
            )

    @property
    def arguments(self) -> Arguments:
        """Those of the call that each trial is checked on: for a loader, its first batch."""
        if self._arguments is None:
            for batch in self._copy_loader():
                self._arguments = self.arguments_of(batch)
                return self._arguments
            raise ValueError("The DataLoader gives no batch. Give one that has data.")
        return self._arguments

    @property
    def batch_size(self) -> int | None:
        return batch_of(self.arguments)

    @property
    def has_targets(self) -> bool:
        """Whether a batch is the model's input followed by what the loss takes."""
        return self.loader is not None and len(self.arguments[0]) > 1

    def arguments_of(self, batch: object) -> Arguments:
        if self.devices:
            batch = TimingCopier(lambda one: one.to(self.device)).copy(batch)
        if isinstance(batch, Mapping):
            return (), dict(batch)
        return tuple(batch) if isinstance(batch, (tuple, list)) else (batch,), {}

    def copy_arguments(self, batch_size: int | None) -> Arguments:
        own = self.batch_size
        copier = TimingCopier(lambda one: clone_strided(repeated(one, own, batch_size)))
        copied: Arguments = copier.copy(self.arguments)
        return copied

    def copies(self) -> dict[str, Any]:
        """Fresh copies, under the names that a trial's code uses."""
        copier = RecompilingCopier()
        names = {"model": copier.copy(self.model), "loss": copier.copy(self.loss)}
        for module in names["model"].modules():
            if isinstance(module, nn.RNNBase):  # cuDNN needs its weights in one block.
                module.flatten_parameters()
        if self.optimizer is not None:
            known = {id(one): copier.copy(one) for one in self._trained()}
            names["optimizer"] = _copy_optimizer(self.optimizer, known)
        if self.loader is not None:
            names["loader"] = self._copy_loader()
        return names

    @contextlib.contextmanager
    def preserved(self) -> Iterator[None]:
        """Restores what copies still reach: generators, and gradients through a loss's globals."""
        with contextlib.ExitStack() as restore:
            backends.save_rng_state(restore, self.devices)
            for one in dict.fromkeys((*self.model.parameters(), *self._trained())):
                if not nn.parameter.is_lazy(one) and one.requires_grad:
                    restore.callback(setattr, one, "grad", one.grad)
                    one.grad = None
            yield

    def _trained(self) -> list[torch.Tensor]:
        groups = () if self.optimizer is None else self.optimizer.param_groups
        return [one for group in groups for one in group["params"]]

    def _copy_loader(self) -> DataLoader[Any]:
        """Iterating over the original would restart its persistent workers in mid-epoch."""
        given: Any = self.loader
        options = {name: getattr(given, name) for name in _LOADER_OPTIONS}
        batches = Copier(lambda tensor: tensor).copy(given.batch_sampler)  # With its generator.
        return DataLoader(given.dataset, batch_sampler=batches, **options)
