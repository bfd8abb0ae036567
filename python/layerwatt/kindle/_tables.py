"""What a model and its profiler print."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from torch import nn

from layerwatt import _columns
from layerwatt._columns import scaled
from layerwatt.kindle.utils.torch_utils import count_model_params

if TYPE_CHECKING:
    from layerwatt._torch.stages import Measurement
    from layerwatt.kindle._plan import Step
    from layerwatt.kindle._profiler import ModelProfiler


def summary(rows: nn.Module) -> str:
    trained = sum(one.numel() for one in rows.parameters() if one.requires_grad)
    return (
        f"Model Summary: {len(list(rows.modules())):,} layers, "
        f"{count_model_params(rows):,} parameters, {trained:,} gradients"
    )


def structure(steps: list[Step], rows: nn.Sequential) -> str:
    heads = ["idx", "from", "n", "params", "module", "arguments", "in_channel", "out_channel"]
    if steps[0].in_shape is not None:
        heads += ["in_shape", "out_shape"]
    lines = []
    for index, (step, module) in enumerate(zip(steps, rows, strict=True)):
        row = step.row
        keywords = [f"{key}: {value}" for key, value in (row.keywords or {}).items()]
        cells = [index, row.source, row.repeat, f"{count_model_params(module):,}", row.kind]
        cells += [", ".join([str(row.args), *keywords]), step.in_channel, step.out_channel]
        lines.append([*cells, step.in_shape, step.out_shape][: len(heads)])
    return f"{_columns.table(heads, lines)}\n{summary(rows)}"


def profile(profiler: ModelProfiler, measured: Measurement, by_rank: bool) -> str:
    slowest_first = profiler.sorted_index.tolist()
    lines = []
    for index, (row, share) in enumerate(
        zip(profiler.profile_result, profiler.running_ratio, strict=True)
    ):
        time = row["time"]
        lines.append(
            [
                index,
                row["name"],
                *(scaled(figure, "s") for figure in (time.mean(), time.std(), time.sum())),
                slowest_first.index(index) + 1,
                f"{share:.2%}",
                f"{count_model_params(profiler.model.model[index]):,}",
                scaled(measured.costs[index].mean_joules, "J"),
            ]
        )
    heads = ["idx", "Name", "Time(Mean)", "Time(Std)", "Time(Total)", "Rank", "Ratio", "Params"]
    table = _columns.table(
        [*heads, f"Energy({measured.source})"],
        [lines[index] for index in slowest_first] if by_rank else lines,
        widths=(4, 20, 10, 10, 10, 4, 7, 13),
    )
    order = "time consumption" if by_rank else "running order"
    return "\n".join(
        [
            f"Profiling result by {measured.runs:,} times running. Sorted by {order}.",
            table,
            "Running time",
            f" - Total : {scaled(profiler.total_run_time, 's'):>11}",
            f" -  Mean : {scaled(profiler.mean_run_time, 's'):>11}",
            f" -   STD : {scaled(profiler.std_run_time, 's'):>11}",
            f"Energy of a run ({measured.source}): {scaled(measured.mean_joules, 'J')}",
            *_columns.notes(measured.method, measured.warnings),
        ]
    )


def _tree(module: nn.Module, name: str, depth: int) -> Iterator[tuple[str, nn.Module]]:
    yield "  " * depth + (f"({name}): " if depth else "") + type(module).__name__, module
    for child_name, child in module.named_children():
        yield from _tree(child, child_name, depth + 1)


def macs(model: nn.Module, own: Counter[nn.Module]) -> str:
    totals = count_model_params(model), own.total()
    lines = []
    for label, module in _tree(model, "", 0):
        cells = [label]
        counts = count_model_params(module), sum(own[one] for one in module.modules())
        for count, total in zip(counts, totals, strict=True):
            cells += [f"{count:,}", f"{count / total:.2%}" if total else "-"]
        lines.append(cells)
    return _columns.table(["Module", "Params", "Share", "MACs", "Share"], lines, text_columns=1)
