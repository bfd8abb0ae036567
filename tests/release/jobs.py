"""The jobs whose runs a release stores. record.py starts each in a process of its own.

Layers sleep and set a simulated counter's power, so the runs are small and the fit has work to do.
"""

import contextlib
import copy
import ctypes
import json
import multiprocessing
import os
import random
import subprocess
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

import layerwatt
import traces
from layerwatt import _core
from layerwatt._torch import cuda, isolating, private, steady, watcher
from support import Zone

IDLE_WATTS = 10
FORK = multiprocessing.get_context("fork")
watts_now = FORK.RawValue("d", IDLE_WATTS)


@contextlib.contextmanager
def counters():
    """A package's counter that follows `watts_now`, and its memory's, which draws 3 W."""
    sysfs = Path(os.environ["LAYERWATT_SYSFS"]) / f"counting-{time.time_ns()}"
    package, memory = (
        Zone(sysfs, "intel-rapl:0", "package-0"),
        Zone(sysfs, "intel-rapl:0:0", "dram"),
    )
    stopping = threading.Event()

    def tick():
        joules, start = 0.0, (last := time.monotonic())
        while not stopping.wait(0.001):
            now = time.monotonic()
            joules, last = joules + watts_now.value * (now - last), now
            package.show(joules * 1e6)
            memory.show(3e6 * (now - start))

    thread = threading.Thread(target=tick)
    thread.start()
    try:
        with mock.patch.dict(os.environ, LAYERWATT_SYSFS=str(sysfs)):
            yield package
    finally:
        stopping.set()
        thread.join()


def on_the_host(name, watts):
    watts_now.value = watts
    time.sleep(random.uniform(0.002, 0.008))
    watts_now.value = IDLE_WATTS


class Work(torch.autograd.Function):
    do = on_the_host

    @staticmethod
    def forward(ctx, x, name, watts):
        ctx.name, ctx.watts = name, watts
        if type(x) is torch.Tensor:  # Counting may call the model with fake tensors.
            Work.do(name, watts)
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        if type(grad) is torch.Tensor:
            Work.do(f"{ctx.name}_backward", ctx.watts + 20)
        return grad, None, None


class Burner(nn.Linear):
    def __init__(self, kernel, watts):
        super().__init__(4, 4)
        self.kernel, self.watts = kernel, watts

    def forward(self, x):
        return Work.apply(super().forward(x), self.kernel, self.watts)


class Net(nn.Module):
    """It has a container that is never called, and its head can be recomputed."""

    def __init__(self, recompute=False):
        super().__init__()
        self.blocks = nn.ModuleList([Burner("gemm", 200), nn.ReLU(inplace=True)])
        self.head = Burner("softmax", 80)
        self.recompute = recompute

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return checkpoint(self.head, x, use_reentrant=True) if self.recompute else self.head(x)


class Slow(torch.utils.data.Dataset):
    def __init__(self, steps, pause):
        self.steps, self.pause = steps, pause

    def __len__(self):
        return self.steps

    def __getitem__(self, index):
        time.sleep(self.pause)
        return torch.ones(2, 4)


def train(model, steps, pause=0.0, after_step=lambda step: None):
    optimizer, loss = torch.optim.SGD(model.parameters(), 0.1, momentum=0.5), nn.MSELoss()
    for step, batch in enumerate(torch.utils.data.DataLoader(Slow(steps, pause), batch_size=None)):
        optimizer.zero_grad()
        loss(model(batch), batch).backward()
        optimizer.step()
        after_step(step)


def record_training():
    """Optimizer steps and marks that disagree, losses, regions, and a wait for input."""
    model, grid = Net(recompute=True), layerwatt.Grid(grams_per_kwh=300, price_per_kwh=0.2)
    with layerwatt.profile(model, "training.lw", grid=grid) as run:

        def after_step(step):
            if step % 2:
                run.step(0.1 + 2 * 0.7**step)
            if step % 12 == 11:
                with layerwatt.region("eval"), torch.no_grad():
                    model(torch.ones(1, 4))

        with layerwatt.region("train"):
            train(model, 36, 0.006, after_step)


def record_marks():
    """Steps from marks alone, and a counter that fails for a while."""
    with counters() as package, layerwatt.profile(path="marks.lw") as run:
        for step in range(12):
            with contextlib.ExitStack() as stack:
                if step == 6:
                    stack.enter_context(mock.patch.object(package, "show"))
                    time.sleep(0.01)
                    (package.folder / "energy_uj").write_text("unreadable")
                    time.sleep(0.1)
                on_the_host("", 90)
                time.sleep(0.01)
            run.step(1 / (1 + step))


def record_isolation():
    """Stores the two runs that `isolate` makes, and the replays that it measured."""
    stretches, replays, calls = {}, [], []
    stretch_type, replay_type, call_type = _core.Stretch, _core.Replay, _core.ReplayedCall
    recording = steady.Recording

    def stretch(*arguments):
        made = stretch_type(*arguments)
        stretches[made] = arguments
        return made

    def replay(*arguments):
        replays.append([stretches.get(one) for one in arguments])
        return replay_type(*arguments)

    def call(*arguments):
        calls.append(arguments)
        return call_type(*arguments)

    def stored_profile(model, **options):
        return layerwatt.profile(model, "isolate-beside.lw", **options)

    with (
        mock.patch.multiple(_core, Stretch=stretch, Replay=replay, ReplayedCall=call),
        mock.patch.object(steady, "Recording", lambda *given: recording(*given, "isolate.lw")),
        mock.patch.object(isolating, "profile", stored_profile),
    ):
        net = Net()
        model = nn.Sequential(net, copy.deepcopy(net.head))  # One replay stands for both heads.
        layerwatt.isolate(model, (torch.ones(3, 4),), max_seconds=0.15)
    Path("isolate.json").write_text(json.dumps({"calls": calls, "replays": replays}) + "\n")


def record_cpp():
    site, program = Path(layerwatt.__file__).parents[1], Path(os.environ["LAYERWATT_SYSFS"], "job")
    library = [f"-I{site}/include", f"-L{site}/lib", f"-Wl,-rpath,{site}/lib", "-llayerwatt"]
    source = Path(__file__).with_name("job.cpp")
    subprocess.run(["c++", "-std=c++17", source, "-o", program, *library], check=True)
    subprocess.run([program, "cpp.lw"], check=True)


def run_ranks(work):
    """Two processes in a gloo group, on this host's loopback interface."""
    store = Path(os.environ["LAYERWATT_SYSFS"], f"store-{time.time_ns()}")

    def as_rank(rank):
        random.seed(rank)
        dist.init_process_group("gloo", store.as_uri(), rank=rank, world_size=2)
        work(rank)
        dist.destroy_process_group()

    processes = [FORK.Process(target=as_rank, args=(rank,)) for rank in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
        assert process.exitcode == 0


def record_ranks(path, environments=({}, {}), **options):
    def work(rank):
        os.environ.update(environments[rank], RANK=str(rank), WORLD_SIZE="2")
        model = nn.parallel.DistributedDataParallel(Net())
        dist.barrier()
        with layerwatt.profile(model, path, **options) as run, layerwatt.region("train"):
            train(model, 14, 0.02 * rank, lambda step: run.step(1 / (1 + step + rank)))

    run_ranks(work)


def cpu():
    no_sensors = {"LAYERWATT_SYSFS": os.environ["LAYERWATT_SYSFS"]}
    with layerwatt.profile(model := Net(), "estimated.lw", watts_per_core=8):
        train(model, 8)
    with counters():
        record_ranks("ranks.lw")
        record_ranks("two-hosts.lw", ({}, no_sensors), operators=1)
        record_training()
        with layerwatt.profile(model := Net(), "sampled.lw", sample=0.25):
            train(model, 40)
        with layerwatt.profile(path="inference.lw", operators=99), torch.no_grad():
            for _ in range(2):
                model(torch.ones(1, 4))
                time.sleep(0.05)
        with layerwatt.profile(model := Net(), "window.lw", operators=2):
            train(model, 16)
        record_isolation()
        record_cpp()
    record_marks()
    record_tensorflow()


def record_tensorflow():
    """What layerwatt.tensorflow stores, with a written trace in place of TensorFlow's."""
    with counters(), layerwatt.profile(path="tensorflow.lw", count=False) as run:
        start, lines = time.time_ns(), {}
        for _ in range(12):
            begin = (time.time_ns() - start) // 1000
            on_the_host("", 150)
            length = (time.time_ns() - start) // 1000 - begin
            for line, events in traces.tensorflow_step(0).items():
                lines.setdefault(line, []).extend(
                    (name, begin + at * length // 1000, took * length // 1000, *more)
                    for name, at, took, *more in events
                )
            time.sleep(0.01)
        trace = traces.plane("/host:CPU", lines)
        trace += traces.plane("Task Environment", {}, profile_start_time=start)
        run._recording.session.attach("trace", trace)


def unchanged():
    """A script for `layerwatt run`."""
    run_ranks(lambda rank: train(nn.parallel.DistributedDataParallel(Net()), 6, 0.01 * rank))


class SimulatedGpu:
    """Queues work on the simulated device, and stands in for torch.profiler."""

    def __init__(self):
        self.driver, self.nvml = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libnvidia-ml.so.1")
        self.driver.cuda_stand_in_launch.argtypes = [ctypes.c_int, ctypes.c_size_t, ctypes.c_int64]
        self.driver.cuda_stand_in_launch.restype = ctypes.c_int64
        self.nvml.nvml_stand_in_set_watts.argtypes = [
            ctypes.c_uint,
            ctypes.c_int64,
            ctypes.c_double,
        ]
        self.memory = {"current": 0, "peak": 0}
        self.start()

    def launch(self, name, watts):
        at, length = time.monotonic_ns(), random.randrange(5_000_000, 25_000_000)
        start = self.driver.cuda_stand_in_launch(0, 0, length)
        self.nvml.nvml_stand_in_set_watts(0, start, watts)
        self.memory["peak"] = max(self.memory["peak"], 1000 * watts)
        time.sleep(0.001)
        at, start = ((one - self.origin) // 1000 for one in (at, start))
        self.events.append(traces.op(f"aten::{name}", at + 200, 500))
        self.events += traces.launch(name, at + 300, max(start, at + 301), length // 1000)

    def wait(self, step=None):
        time.sleep(max(0, self.driver.cuda_stand_in_launch(0, 0, 0) - time.monotonic_ns()) / 1e9)

    def start(self):
        self.events, self.origin, self.unix_origin = [], time.monotonic_ns(), time.time_ns()

    def stop(self):
        self.wait()

    def export_chrome_trace(self, path):
        Path(path).write_bytes(traces.kineto(self.events, baseTimeNanoseconds=self.unix_origin))


def gpu():
    torch.ones(1, requires_grad=True).sum().backward()  # Autograd looks for real devices only once.
    device = SimulatedGpu()
    Work.do = device.launch
    watcher.has_cuda = torch.cuda.is_initialized = lambda: True
    cuda.device_of = lambda _: 0
    private.raw_stream = lambda _: 0
    torch.cuda.memory_stats_as_nested_dict = lambda _: {"allocated_bytes": {"all": device.memory}}
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.profiler.profile = lambda activities: device
    with counters(), layerwatt.profile(model := Net(), "gpu.lw", count=False):
        train(model, 24)
        device.wait()
    with layerwatt.profile(model := Net(), "gpu-window.lw", count=False, operators=3):
        train(model, 24, after_step=device.wait)


if __name__ == "__main__":
    random.seed(0)
    torch.manual_seed(0)
    {"cpu": cpu, "gpu": gpu, "unchanged": unchanged}[sys.argv[1]]()
