"""Writes the energy of each pass, and loss against energy, to TensorBoard."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from layerwatt import _core
from layerwatt._extras import require

# The writer keeps a file and a thread for each series until it is closed.
_SERIES_AT_ONCE = 32


def open_writer(target: Any) -> Any:
    """`target` itself, or a writer for the folder that it names."""
    if not isinstance(target, (str, os.PathLike)):
        return target
    require("tensorboard", "Writing for TensorBoard", "tensorboard")
    module = require("torch.utils.tensorboard", "Writing for TensorBoard", "torch")
    return module.SummaryWriter(os.fspath(target))


def _folder_names(names: Sequence[str]) -> list[str]:
    """The writer makes a folder of each series' name, so a name must not act as a path."""
    safe: list[str] = []
    for name in names:
        folder = re.sub(r"[/\\]", "_", _core.printable(name)).encode()[:150].decode(errors="ignore")
        safe.append(f"{folder}#{len(safe)}" if folder in safe else folder)
    return safe


def write(
    writer: Any,
    series: Mapping[str, _core.Series],
    blocks: Sequence[_core.LossBlock],
    source: str,
    method: str,
) -> None:
    """Writes and closes the writer, which opens again by itself if it is used further."""
    for count, (name, one) in enumerate(
        zip(_folder_names(list(series)), series.values(), strict=True), 1
    ):
        for group, key, points in (
            ("Energy Consumption", name, one.totals),
            ("Forward Pass", f"{name}_forward", one.forward.joules),
            ("Backward Pass", f"{name}_backward", one.backward.joules),
        ):
            for step, joules in enumerate(points):
                if math.isfinite(joules):
                    writer.add_scalars(group, {key: joules}, step)
        total = f"{one.sum:.6g} J ({source})" if math.isfinite(one.sum) else "unknown"
        writer.add_text(f"Total energy consumption: {name}", total)
        if count % _SERIES_AT_ONCE == 0:
            writer.close()
    for step, block in enumerate(blocks):
        writer.add_scalar("Average Loss per Epoch", block.mean_loss, step)
        if block.joules_per_loss is not None:
            writer.add_scalar("Energy per 1 Unit Loss Decrease", block.joules_per_loss, step)
        if block.progress is not None and block.joules is not None:
            writer.add_scalar(
                "Energy with No Progress", 0 if block.progress else block.joules, step
            )
    writer.add_text("Energy source", f"    {_core.printable(method)}")  # Indented, so not Markdown.
    writer.close()
