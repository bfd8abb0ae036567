"""The changes that `tune` can try. Each is the lines of Python that make it.

Those lines are both what is run and what the result prints, so the two cannot differ.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import nn

from layerwatt._torch import compat
from layerwatt._torch.tune.workload import Workload


class Change(NamedTuple):
    name: str
    kind: str = ""  # Two changes of one kind exclude each other.
    setup: tuple[
        str, ...
    ] = ()  # Lines that change torch's settings, `model`, `optimizer` or `loader`.
    contexts: tuple[str, ...] = ()  # What the forward pass runs under.
    outer_contexts: tuple[str, ...] = ()  # The same for both passes, as recomputing needs.
    batch_size: int | None = None


def _threads(work: Workload) -> Iterator[Change]:
    now = torch.get_num_threads()
    counts = {max(1, now // 2), max(1, now // 4), len(os.sched_getaffinity(0))} - {now}
    for count in () if work.devices else sorted(counts, reverse=True):
        yield Change(f"threads={count}", setup=(f"torch.set_num_threads({count})",))


def _batch_sizes(work: Workload) -> Iterator[Change]:
    is_plain = work.loader is None or work.loader.batch_size is not None
    for factor in (4,) if work.trains else (4, 16):
        if work.batch_size and is_plain:
            size = factor * work.batch_size
            lines: tuple[str, ...] = (f"# Give each step {size} samples.",)
            if work.loader is not None:
                sampler = f"loader.batch_sampler.sampler, {size}, {work.loader.drop_last}"
                batches = f"torch.utils.data.BatchSampler({sampler})"
                lines = _new_loader(batches, "loader.num_workers")
            yield Change(f"batch_size={size}", setup=lines, batch_size=size)


def _workers(work: Workload) -> Iterator[Change]:
    cores = len(os.sched_getaffinity(0))
    if work.loader is not None:
        for count in sorted({0, min(2, cores), min(8, cores)} - {work.loader.num_workers}):
            yield Change(f"workers={count}", setup=_new_loader("loader.batch_sampler", str(count)))


def _new_loader(batches: str, workers: str) -> tuple[str, ...]:
    return (
        f"batches, workers = {batches}, {workers}",
        "loader = torch.utils.data.DataLoader(",
        "    loader.dataset, batch_sampler=batches, collate_fn=loader.collate_fn,",
        "    num_workers=workers, persistent_workers=workers > 0, generator=loader.generator,",
        "    multiprocessing_context=loader.multiprocessing_context if workers else None,",
        "    worker_init_fn=loader.worker_init_fn, pin_memory=loader.pin_memory)",
    )


def _has_float32(work: Workload) -> bool:
    return any(one.dtype == torch.float32 for one in work.model.parameters())


def _autocast(work: Workload) -> Iterator[Change]:
    # Training in float16 needs loss scaling, which skips steps and so alters the optimisation.
    on_host = not work.devices
    for dtype in ("bfloat16",) if work.trains or on_host else ("bfloat16", "float16"):
        if _has_float32(work):
            context = f'torch.autocast("{work.device.type}", torch.{dtype})'
            yield Change(f"autocast={dtype}", contexts=(context,))


def _tf32(work: Workload) -> Iterator[Change]:
    if work.device.type == "cuda" and _has_float32(work):
        yield Change("tf32", setup=('torch.set_float32_matmul_precision("high")',))


def _channels_last(work: Workload) -> Iterator[Change]:
    if any(one.dim() == 4 for one in work.model.parameters() if not nn.parameter.is_lazy(one)):
        lines = ["model.to(memory_format=torch.channels_last)"]
        if work.optimizer is not None and work.optimizer.state:  # A fused step needs one layout.
            lines += (
                "for state in optimizer.state.values():",
                "    state.update({key: one.to(memory_format=torch.channels_last)",
                '                  for key, one in state.items() if getattr(one, "ndim", 0) == 4})',
            )
        yield Change("channels_last", setup=tuple(lines))


def _inference_mode(work: Workload) -> Iterator[Change]:
    if not work.trains:
        yield Change("inference_mode", contexts=("torch.inference_mode()",))


def _attention(work: Workload) -> Iterator[Change]:
    if hasattr(work.model, "set_attn_implementation"):  # A model from transformers.
        for name in ("sdpa", "eager"):
            if name != compat.attention_implementation(work.model):
                line = f'model.set_attn_implementation("{name}")'
                yield Change(f"attention={name}", setup=(line,))
    fused = ("FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION")
    for name in fused if work.device.type == "cuda" else ("MATH",):
        context = f"torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.{name})"
        yield Change(f"attention={name.partition('_')[0].lower()}", outer_contexts=(context,))


def _optimizers(work: Workload) -> Iterator[Change]:
    groups = () if work.optimizer is None else work.optimizer.param_groups
    for name in ("fused", "foreach"):
        if groups and all(name in group and not group[name] for group in groups):
            options = [f"{one}={one == name}" for one in ("fused", "foreach") if one in groups[0]]
            lines = (
                "for group in optimizer.param_groups:",
                f"    group.update({', '.join(options)})",
                "optimizer.load_state_dict(optimizer.state_dict())  # Moves the state to suit.",
            )
            yield Change(f"optimizer={name}", setup=lines)


def _checkpointing(work: Workload) -> Iterator[Change]:
    if work.trains and getattr(work.model, "supports_gradient_checkpointing", False):
        if work.model.is_gradient_checkpointing:
            yield Change("checkpointing=off", setup=("model.gradient_checkpointing_disable()",))
        elif work.model.training:
            line = 'model.gradient_checkpointing_enable({"use_reentrant": False})'
            yield Change("checkpointing=on", setup=(line,))


def _compile(_: Workload) -> Iterator[Change]:
    yield Change("compile", setup=("model = torch.compile(model)",))


class Kind(NamedTuple):
    changes: Callable[[Workload], Iterator[Change]]
    acts_on: str  # A key of the core's `tuning_evidence`.
    gain: float  # A guess at the share of that time that it saves. It only orders the trials.


# In the order in which their lines run.
KINDS = {
    "threads": Kind(_threads, "all", 0.15),
    "tf32": Kind(_tf32, "products", 0.4),
    "batch_size": Kind(_batch_sizes, "all", 0.1),
    "workers": Kind(_workers, "input", 0.8),
    "autocast": Kind(_autocast, "products", 0.4),
    "inference_mode": Kind(_inference_mode, "overhead", 0.3),
    "channels_last": Kind(_channels_last, "convolution", 0.3),
    "attention": Kind(_attention, "attention", 0.2),
    "checkpointing": Kind(_checkpointing, "recompute", 1),
    "optimizer": Kind(_optimizers, "optimizer", 0.6),
    "compile": Kind(_compile, "all", 0),
}


def choose(
    work: Workload, evidence: Mapping[str, float], kinds: Sequence[str] | None
) -> list[Change]:
    """The most promising first. Unless `kinds` names it, one with nothing to act on is left out."""
    shares = {name: evidence.get(kind.acts_on, 0) for name, kind in KINDS.items()}
    names = [name for name in KINDS if (shares[name] > 0 if kinds is None else name in kinds)]
    names.sort(key=lambda name: -shares[name] * KINDS[name].gain)
    return [one._replace(kind=name) for name in names for one in KINDS[name].changes(work)]


def own_change(name: str, number: int) -> Change:
    return Change(name, f"own {number}", setup=(f"model = changes[{name!r}](model)",))


def in_running_order(changes: Sequence[Change]) -> list[Change]:
    """The user's own come first, since the others act on the model that they return."""
    places = {name: place for place, name in enumerate(KINDS)}
    return sorted(changes, key=lambda one: places.get(one.kind, -1))


def _under(contexts: Sequence[str], body: list[str]) -> list[str]:
    return [f"with {', '.join(contexts)}:", *(f"    {line}" for line in body)] if contexts else body


def step_code(work: Workload, changes: Sequence[Change]) -> str:
    """The lines that make the changes and define `step`, which is one call or training step."""
    lines = [] if work.trains else ["model.eval()"]
    lines += [line for one in changes for line in one.setup]
    contexts = [context for one in changes for context in one.contexts]
    if not work.trains and "torch.inference_mode()" not in contexts:
        contexts.insert(0, "torch.no_grad()")
    given, passed = ("inputs, *targets", "inputs") if work.has_targets else ("*args, **kwargs",) * 2
    body = [f"output = model({passed})"]
    if work.trains:
        body.append(f"value = loss(output{', *targets' * work.has_targets})")
    body = _under(contexts, body)
    if work.trains:
        body = [f"{'optimizer' if work.optimizer else 'model'}.zero_grad()", *body]
        body += ["value.backward()", *(["optimizer.step()"] if work.optimizer else [])]
    body = _under([context for one in changes for context in one.outer_contexts], body)
    lines += ["", f"def step({given}):", *(f"    {line}" for line in (*body, "return output"))]
    return "\n".join(lines).strip()
