"""Checks the kinds of job that take other paths through torch on a GPU than on a CPU."""

import statistics
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from .sensor_checks import SensorChecks, Verdict

NEEDS_CARD = None, "it needs a card"


def rows_of(report: dict[str, Any]) -> dict[tuple[str, str], dict[str, Any]]:
    return {(row["name"], row["phase"]): row for row in report["layers"]}


def training(model: nn.Module, loss: Callable[[], torch.Tensor]) -> Callable[[], None]:
    def step() -> None:
        model.zero_grad()
        loss().backward()

    return step


def gradients(model: nn.Module) -> torch.Tensor:
    return torch.cat([one.grad.flatten() for one in model.parameters()])


class ModelChecks(SensorChecks):
    def mlp(self, blocks: int, width: int) -> nn.Module:
        layers = (one for _ in range(blocks) for one in (nn.Linear(width, width), nn.GELU()))
        return nn.Sequential(*layers).to(self.device)

    def watch(
        self, name: str, model: nn.Module, step: Callable[[], None], **options: Any
    ) -> tuple[dict[str, Any], int, bool]:
        """The report, the steps, and whether the gradients are those of an unprofiled step."""
        with self.profile(model, name, **options) as run:
            steps, _ = self.train(step, 2)
        watched = gradients(model)
        step()
        return run.report().to_dict(), steps, torch.equal(watched, gradients(model))

    def launch_bound(self) -> Verdict:
        if not self.real:
            return NEEDS_CARD
        model, x = self.mlp(50, 32), torch.randn(8, 32, device=self.device)
        small, _, _ = self.watch("launch-bound", model, training(model, lambda: model(x).sum()))
        reports = small, self.long_run()[0].to_dict()
        said = [any(one["kind"] == "launch" for one in report["advice"]) for report in reports]
        parts = "\n".join(str(report["steps"]["breakdown"]) for report in reports)
        return said == [True, False], f"tiny and large layers are launch-bound: {said}\n{parts}"

    def counted(self, name: str, model: nn.Module, step: Callable[[], None], macs: int) -> Verdict:
        report, steps, is_same = self.watch(name, model, step)
        found = rows_of(report)["", "forward"]["macs"] / steps
        figures = f"{found:,.0f} MACs a step, of {macs:,}; the same gradients: {is_same}"
        return found == macs and is_same, f"{figures}; warnings: {report['warnings']}"

    def mixed_precision(self) -> Verdict:
        model, x = self.mlp(4, 256), torch.randn(64, 256, device=self.device)

        def loss() -> torch.Tensor:
            with torch.autocast(self.device.type):
                return model(x).float().sum()

        return self.counted("mixed-precision", model, training(model, loss), 4 * 64 * 256 * 256)

    def lstm(self) -> Verdict:
        model, x = nn.LSTM(32, 64).to(self.device), torch.randn(10, 8, 32, device=self.device)
        macs = 10 * 8 * 4 * 64 * (32 + 64)
        return self.counted("lstm", model, training(model, lambda: model(x)[0].sum()), macs)

    def compiled(self) -> Verdict:
        rows, width = (4096, 2048) if self.real else (256, 256)
        model, x = self.mlp(2, width), torch.randn(rows, width, device=self.device)
        compiled = torch.compile(model)
        step = training(model, lambda: compiled(x).sum())
        with self.profile(model, "compiling"):
            step()
        report, steps, is_same = self.watch("compiled", model, step)
        found = rows_of(report)
        whole = sum(row["seconds"] for (name, _), row in found.items() if name == "")
        named = sum(row["seconds"] for (name, _), row in found.items() if name.isdigit())
        macs = found["", "forward"]["macs"] / steps
        passed = is_same and macs == 2 * rows * width**2 and named >= 0.95 * whole
        return (
            passed,
            f"{named / whole:.1%} of its time is in layers (at least 95%); "
            f"{macs:,.0f} MACs a step; "
            f"the same gradients: {is_same}; warnings: {report['warnings']}",
        )

    def cuda_graph(self) -> Verdict:
        """The replays are only queued, so the profile has to wait for them."""
        if not self.real:
            return NEEDS_CARD
        model, x = self.mlp(4, 2048), torch.randn(4096, 2048, device=self.device)
        graph = torch.cuda.CUDAGraph()
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        with torch.no_grad(), self.profile(model, "cuda-graph") as run:
            model(x)
            self.wait()
            with torch.cuda.graph(graph):
                model(x)
            start.record()
            for _ in range(300):
                graph.replay()
            end.record()
        self.wait()
        (row,) = (one for one in run.report().to_dict()["outside"] if one["name"] == "graph")
        theirs = start.elapsed_time(end) / 1e3 * self.long_run()[1].watts
        error = row["joules"] / theirs - 1
        return (
            abs(error) <= 0.3,
            f"the replays took {row['joules']:.1f} J, {error:+.0%} from their time at "
            f"another load's power (limit 30%): {row}",
        )

    def graph_window(self) -> Verdict:
        """An operator window that comes long after the graph's capture."""
        if not self.real:
            return NEEDS_CARD
        model, x = self.mlp(4, 2048), torch.randn(4096, 2048, device=self.device)
        graph = torch.cuda.CUDAGraph()
        with torch.no_grad(), self.profile(model, "graph-window", operators=3) as run:
            expected = model(x)
            with torch.cuda.graph(graph):
                output = model(x)
            for _ in range(30):
                graph.replay()
                self.wait()
        report = run.report().to_dict()
        layers = (report["trace"] or {}).get("layers", [])
        placed = sum(
            row["device_seconds"] or 0 for one in layers if one["name"] for row in one["operators"]
        )
        share = placed / (sum(one["seconds"] for one in report["kernels"] or []) or 1)
        is_same = torch.equal(output, expected)
        return (
            share >= 0.9 and is_same,
            f"{share:.0%} of the kernels' time has a layer (limit 90%); the same result: {is_same}",
        )

    def backward_elapsed_time(self) -> Verdict:
        """CUDA's manual does not say what this gives. layerwatt does not rely on it."""
        if not self.real:
            return NEEDS_CARD
        early, late = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        early.record()
        self.step()
        late.record()
        self.wait()
        return (
            None,
            f"{early.elapsed_time(late):.3f} ms forward, {late.elapsed_time(early):.3f} back",
        )

    def operator_window(self) -> Verdict:
        """Whether later steps stay slow. Run it alone with TEARDOWN_CUPTI=0 and 1 to compare."""
        model, x = self.mlp(50, 32), torch.randn(8, 32, device=self.device)
        step = training(model, lambda: model(x).sum())

        def step_seconds() -> float:
            return statistics.median(
                seconds / steps for steps, seconds in (self.train(step, 0.5) for _ in range(5))
            )

        before = step_seconds()
        with self.profile(model, "operator-window", operators=3) as run:
            self.train(step, 2)
        cost = step_seconds() / before - 1
        kernels = run.report().to_dict().get("kernels") or []
        priced = sum(one["joules"] is not None for one in kernels)
        passed = cost <= 0.05 and (priced > 0 or not self.real)
        return passed, f"later steps take {cost:+.1%} (limit 5%); {priced} kernels have joules"
