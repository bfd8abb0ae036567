"""Checks layerwatt's whole GPU path on an idle NVIDIA card, with no network, in about 3 minutes.

Unless layerwatt is installed, it first builds this checkout into a temporary folder. The exit
status is 1 if a check fails. It only reads the card, and changes none of its settings.
"""

import argparse
import ctypes
import importlib
import importlib.util
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

Verdict = tuple[bool | None, str]  # None where the card cannot be asked.
Key = tuple[str, str]  # A layer's name, and a phase.

BUDGET_SECONDS = 300
LAYER_MARK = "layer:"
BACKWARD_MARK = "autograd::engine::evaluate_function"


def build(folder: str, wheels: str | None) -> None:
    requirements = ["--find-links", wheels] if wheels else ["--no-build-isolation"]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps"]
    checkout = Path(__file__).resolve().parents[1]
    if subprocess.run([*pip, *requirements, "--target", folder, checkout]).returncode != 0:
        sys.exit("The build failed. Install pyproject.toml's build requirements, or give --wheels.")
    sys.path.insert(0, folder)
    importlib.invalidate_caches()


class Card:
    """NVML, read with none of layerwatt's code."""

    def __init__(self, uuid: str) -> None:
        self._nvml = ctypes.CDLL("libnvidia-ml.so.1")
        self._handle = ctypes.c_void_p()
        self._need(self._nvml.nvmlInit_v2())
        count, name = ctypes.c_uint(), ctypes.create_string_buffer(96)
        self._need(self._nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)))
        for index in range(count.value):
            if self._nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(self._handle)) == 0:
                self._need(self._nvml.nvmlDeviceGetUUID(self._handle, name, len(name)))
                if name.value.decode().endswith(uuid):
                    return
        raise OSError(f"NVML has no GPU {uuid}. Use a whole card, not a MIG slice.")

    @staticmethod
    def _need(status: int) -> None:
        if status != 0:
            raise OSError(f"NVML gave status {status}.")

    def watts(self) -> float:
        """By the one call that is not known to disturb the counter."""
        milliwatts = ctypes.c_uint()
        self._need(self._nvml.nvmlDeviceGetPowerUsage(self._handle, ctypes.byref(milliwatts)))
        return milliwatts.value / 1e3

    def joules(self) -> float | None:
        total = ctypes.c_uint64()
        status = self._nvml.nvmlDeviceGetTotalEnergyConsumption(self._handle, ctypes.byref(total))
        return total.value / 1e3 if status == 0 else None


class CpuTime:
    """The dry run's card: CPU time at the 8 W that layerwatt's estimate assumes."""

    def __init__(self) -> None:
        self._last = (time.monotonic(), self.joules())

    def watts(self) -> float:
        (then, before), self._last = self._last, (time.monotonic(), self.joules())
        return (self._last[1] - before) / (self._last[0] - then)

    def joules(self) -> float:
        return 8 * time.process_time()


@contextmanager
def polling(read: Callable[[], Any], hertz: float) -> Iterator[list[Any]]:
    """At uneven moments, so that the polls keep step with neither the load nor the sensor."""
    values: list[Any] = []
    stop = threading.Event()

    def poll() -> None:
        while not stop.wait(random.uniform(0.5, 1.5) / hertz):
            values.append(read())

    read()
    thread = threading.Thread(target=poll)
    thread.start()
    try:
        yield values
    finally:
        stop.set()
        thread.join()


class Marked(nn.Module):
    """A layer that torch.profiler can find by itself."""

    def __init__(self, name: str, work: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.mark, self.work = LAYER_MARK + name, work

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        with torch.profiler.record_function(self.mark):
            return self.work(x)


def stream(x: torch.Tensor) -> torch.Tensor:
    for _ in range(24):
        x = x * 1.0001
    return x


def unlike_layers(width: int) -> nn.Module:
    """Bound by arithmetic or by memory, and not by launches, so they draw different power."""
    works = {
        "dense": nn.Linear(width, width),
        "stream": stream,
        "narrow": nn.Linear(width, width // 2),
        "softmax": lambda x: x.softmax(0).log().softmax(1).log().softmax(0),
        "widen": nn.Linear(width // 2, width),
    }
    model = nn.Sequential()
    for name, work in works.items():
        model.add_module(name, Marked(name, work))
    return model


def profiler_seconds(events: Any, on_device: bool) -> Counter[Key]:
    """Each marked layer's kernels, or CPU operators. Backward nodes go by sequence number."""

    def seconds(event: Any) -> float:
        return float(event.device_time_total if on_device else event.cpu_time_total) / 1e6

    def descendants(event: Any) -> Iterator[Any]:
        for child in event.cpu_children:
            yield child
            yield from descendants(child)

    on_host = [one for one in events if one.device_type == torch.autograd.DeviceType.CPU]
    totals: Counter[Key] = Counter()
    owners = {}
    for event in sorted(on_host, key=lambda one: one.time_range.start):
        if event.name.startswith(LAYER_MARK):
            name = event.name.removeprefix(LAYER_MARK)
            totals[name, "forward"] += sum(map(seconds, event.cpu_children))
            owners |= {one.sequence_nr: name for one in descendants(event) if one.sequence_nr >= 0}
        elif event.name.startswith(BACKWARD_MARK) and event.sequence_nr in owners:
            totals[owners[event.sequence_nr], "backward"] += seconds(event)
    return totals


class Load(NamedTuple):
    """A stretch of steady training, as the card alone saw it."""

    steps: int
    seconds: float
    watts: float
    counter_watts: float | None


class Checks:
    def __init__(self, layerwatt: Any, device: torch.device, card: Card | CpuTime) -> None:
        self.layerwatt, self.device, self.card = layerwatt, device, card
        self.real = device.type == "cuda"
        self.scale = 1 if self.real else 0.05  # Of every duration.
        rows, width = (8192, 4096) if self.real else (256, 256)
        self.model = unlike_layers(width).to(device)
        self.x = torch.randn(rows, width, device=device, requires_grad=True)
        self.gradient = torch.randn(rows, width, device=device)
        self._long_run: tuple[Any, Load] | None = None

    def wait(self) -> None:
        if self.real:
            torch.cuda.synchronize(self.device)

    def step(self) -> None:
        self.model.zero_grad()
        self.x.grad = None
        self.model(self.x).backward(self.gradient)

    def train(self, step: Callable[[], None], seconds: float) -> tuple[int, float]:
        """The steps, and their seconds. It waits now and then, so that the queue stays short."""
        self.wait()
        steps, start = 0, time.monotonic()
        while time.monotonic() - start < seconds * self.scale:
            for _ in range(4):
                step()
            self.wait()
            steps += 4
        return steps, time.monotonic() - start

    def load(self, seconds: float) -> Load:
        before = self.card.joules()
        with polling(self.card.watts, 10 / self.scale**0.5) as watts:
            steps, took = self.train(self.step, seconds)
            after = self.card.joules()
        counted = None if before is None or after is None else (after - before) / took
        return Load(steps, took, statistics.fmean(watts), counted)

    def long_run(self) -> tuple[Any, Load]:
        if self._long_run is None:
            self.train(self.step, 3)
            with self.layerwatt.profile(self.model, count=False) as run:
                load = self.load(35)
            self._long_run = run.report(), load
        return self._long_run

    def layer_times(self) -> Verdict:
        """Both profilers watch the same steps. A span also holds the gaps between its kernels."""
        self.train(self.step, 2)
        kinds = torch.profiler.ProfilerActivity
        activities = [kinds.CPU, kinds.CUDA] if self.real else [kinds.CPU]
        with (
            torch.profiler.profile(activities=activities) as reference,
            self.layerwatt.profile(self.model, count=False) as run,
        ):
            for _ in range(60):
                self.step()
            self.wait()
        theirs = profiler_seconds(reference.events(), self.real)
        rows = {(row["name"], row["phase"]): row for row in run.report().to_dict()["layers"]}
        if len(theirs) != 2 * len(self.model) or not all(theirs.values()):
            return False, f"torch.profiler did not see every layer's work: {dict(theirs)}"
        ours = {key: rows[key]["device_seconds" if self.real else "seconds"] for key in theirs}
        if None in ours.values():
            return False, f"no device time; warnings: {run.report().to_dict()['warnings']}"
        errors = {key: ours[key] / theirs[key] - 1 for key in theirs}
        worst = max(map(abs, errors.values()))
        lines = (
            f"{' '.join(key)}: {ours[key]:.4f} s against {theirs[key]:.4f} s, {errors[key]:+.1%}"
            for key in sorted(theirs)
        )
        return worst <= 0.05, "\n".join([f"worst layer {worst:.1%} off (limit 5%)", *lines])

    def total_energy(self) -> Verdict:
        report, load = self.long_run()
        facts = report.to_dict()
        domains = [one for one in facts["energy"]["domains"] if one["joules"] is not None]
        gpus = [one for one in domains if one["part"] == "gpu" or not self.real]
        if len(gpus) != 1:
            return False, f"{len(gpus)} GPUs were measured; warnings: {facts['warnings']}"
        ours, theirs = gpus[0]["joules"], load.watts * load.seconds
        error = ours / theirs - 1
        lines = [
            f"{ours:.1f} J against {theirs:.1f} J of integrated power, {error:+.1%} (limit 5%)",
            facts["energy"]["method"],
            ", ".join(f"{key} {gpus[0][key]}" for key in gpus[0] if key.endswith("_seconds")),
            *(f"warning: {one}" for one in facts["warnings"]),
        ]
        return abs(error) <= 0.05, "\n".join(lines)

    def attribution(self) -> Verdict:
        report, _ = self.long_run()
        isolated = self.layerwatt.isolate(
            self.model, (self.x,), beside=report, max_seconds=3.5 * self.scale**0.5
        )
        names = dict(self.model.named_children())
        rows = [one for one in isolated.to_dict()["isolation"]["per_call"] if one["name"] in names]
        if len(rows) != 2 * len(names) or any(one["difference"] is None for one in rows):
            return False, f"some layers have no figure\n{isolated.table(depth=1)}"
        wrong = sum(abs(one["difference"]) * one["alone"]["joules"] for one in rows)
        error = wrong / sum(one["alone"]["joules"] for one in rows)
        summary = f"in-run joules differ from isolated ones by {error:.1%} in all (limit 20%)"
        return error <= 0.2, f"{summary}\n{isolated.table(depth=1)}"

    def disturbance(self) -> Verdict:
        """The counter over integrated power: left alone, under layerwatt, and polled hard."""
        report, profiled = self.long_run()
        self.train(self.step, 2)
        alone = self.load(12)
        with polling(self.card.joules, 200):
            hard = self.load(6)
        quiet, ours, polled = (
            one.counter_watts and one.counter_watts / one.watts for one in (alone, profiled, hard)
        )
        if not quiet or ours is None or polled is None:
            return None, "this card has no working energy counter"
        fell_back = "integrating" in report.to_dict()["energy"]["method"]
        return abs(ours / quiet - 1) <= 0.03 or fell_back, (
            f"the counter shows {quiet:.3f} of integrated power left alone, {ours:.3f} under "
            f"layerwatt (limit 3% apart, unless it fell back on power), {polled:.3f} at 200 Hz\n"
            f"polling {'disturbs' if polled < 0.9 * quiet else 'does not disturb'} this counter; "
            f"layerwatt {'fell' if fell_back else 'did not fall'} back on power"
        )

    def benchmark(self) -> Verdict:
        report, load = self.long_run()
        result = self.layerwatt.benchmark(
            self.model, (self.x,), [self.device], backward=True, max_seconds=5 * self.scale
        )
        ours = result.to_dict()["settings"][0]["joules_per_call"]
        theirs = report.to_dict()["energy"]["joules"] / load.steps
        if ours is None:
            return False, str(result)
        error = ours / theirs - 1
        figures = f"{ours:.4g} J a call against {theirs:.4g} J a profiled step, {error:+.1%}"
        return abs(error) <= 0.1, f"{figures} (limit 10%)"

    def overhead(self) -> Verdict:
        """On a transformer, whose many brief layers are the harder case. Turns cancel drift."""
        batch, length, width = (32, 256, 512) if self.real else (4, 32, 64)
        layer = nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True)
        model = nn.TransformerEncoder(layer, 6).to(self.device)
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
        x = torch.randn(batch, length, width, device=self.device)

        def step() -> None:
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()

        def step_seconds() -> float:
            self.train(step, 0.7)
            steps, seconds = self.train(step, 1.5)
            return seconds / steps

        pairs = []
        for _ in range(5):
            bare = step_seconds()
            with self.layerwatt.profile(model, count=False):
                pairs.append((bare, step_seconds()))
        cost = statistics.median(watched / bare for bare, watched in pairs) - 1
        step_ms = 1e3 * statistics.median(bare for bare, _ in pairs)
        return cost <= 0.05, f"{cost:+.1%} on a step of {step_ms:.1f} ms (limit 5%)"


def tell(name: str, verdict: Verdict, prefix: str) -> bool:
    passed, figures = verdict
    word = {True: "PASS", False: "FAIL", None: "SKIP"}[passed]
    print(f"{prefix}{word} {name}: " + figures.replace("\n", "\n    "), flush=True)
    return passed is not False


def main(folder: str) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=int, default=0, help="the CUDA device's index")
    parser.add_argument("--build", action="store_true", help="build even if layerwatt is installed")
    parser.add_argument("--wheels", help="a folder with wheels of the build requirements")
    parser.add_argument("--dry-run", action="store_true", help="try this script's logic on the CPU")
    options = parser.parse_args()
    if not options.dry_run and not 0 <= options.device < torch.cuda.device_count():
        parser.error(f"torch finds no CUDA device {options.device}. --dry-run needs none.")
    start = time.monotonic()
    if options.build or options.wheels or importlib.util.find_spec("layerwatt") is None:
        build(folder, options.wheels)
    layerwatt = importlib.import_module("layerwatt")

    if options.dry_run:
        os.environ["LAYERWATT_SYSFS"] = folder
        print("DRY RUN on the CPU, with estimated energy. It says nothing about any GPU.")
        checks = Checks(layerwatt, torch.device("cpu"), CpuTime())
    else:
        torch.cuda.set_device(options.device)
        facts = torch.cuda.get_device_properties(options.device)
        print(f"{facts.name}, torch {torch.__version__}, layerwatt {layerwatt.__version__}")
        # Before torch 2.5 there is no UUID to go by, and NVML's first card is taken.
        card = Card(str(getattr(facts, "uuid", "")))
        checks = Checks(layerwatt, torch.device("cuda", options.device), card)

    prefix = "dry run: " if options.dry_run else ""
    passed, crashed = True, False
    # Layer times come last, as torch.profiler leaves its tracing library attached.
    for name in (
        "total_energy",
        "disturbance",
        "attribution",
        "benchmark",
        "overhead",
        "layer_times",
    ):
        try:
            verdict = getattr(checks, name)()
        except Exception:  # noqa: BLE001 - the card may not be had again, so the others go on
            verdict, crashed = (False, traceback.format_exc().strip()), True
        passed &= tell(name.replace("_", " "), verdict, prefix)
    took = time.monotonic() - start
    passed &= tell("duration", (took < BUDGET_SECONDS, f"{took:.0f} s (limit 300 s)"), prefix)
    return int(crashed if options.dry_run else not passed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(temporary))
