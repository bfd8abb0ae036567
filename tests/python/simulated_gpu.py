"""Runs a scene under the profiler on a simulated GPU, and prints the report beside the truth.

It needs a process of its own, with the stand-ins for CUDA's driver and NVML on the library path.
Torch computes on the CPU, and is only made to say that its tensors are on the device.
"""

import ctypes
import json
import random
import sys
import threading
import time
from collections import Counter

import torch
from torch import nn

import layerwatt
from layerwatt._torch import compat
from layerwatt._torch.capture import cuda, instrumentation

torch.ones(1, requires_grad=True).sum().backward()  # Autograd looks for real devices only once.
driver, nvml = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libnvidia-ml.so.1")
driver.cuda_stand_in_launch.argtypes = [ctypes.c_int, ctypes.c_size_t, ctypes.c_int64]
driver.cuda_stand_in_fill_queue.argtypes = [ctypes.c_int64]
driver.cuda_stand_in_launch.restype = ctypes.c_int64
nvml.nvml_stand_in_set_watts.argtypes = [ctypes.c_uint, ctypes.c_int64, ctypes.c_double]

GPU = 1
memory = {"current": 0, "peak": 0}
instrumentation.has_cuda = torch.cuda.is_initialized = lambda: True
# Built-in functions, as torch's own are. Every tensor here has one dimension, and one stream.
cuda.device_of, compat.raw_stream = torch.Tensor.dim, abs
STREAM = GPU
torch.cuda.current_device = lambda: GPU
compat.memory_stats = {GPU: {"allocated_bytes": {"all": memory}}}.get

seconds, joules = Counter(), Counter()
random.seed(1)


def launch(key, watts, length=None):
    length = length or random.uniform(0.005, 0.045)
    start = driver.cuda_stand_in_launch(GPU, STREAM, int(length * 1e9))
    nvml.nvml_stand_in_set_watts(GPU, start, watts)
    seconds[key] += length
    joules[key] += watts * length
    return start


class Kernels(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, name, watts):
        ctx.name, ctx.watts = name, watts
        launch(f"{name} forward", watts)
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        launch(f"{ctx.name} backward", ctx.watts + 40)
        return grad, None, None


class Burner(nn.Module):
    def __init__(self, name, watts, scratch):
        super().__init__()
        self.name, self.watts, self.scratch = name, watts, scratch

    def forward(self, x):
        memory["peak"] = max(memory["peak"], self.scratch)
        return Kernels.apply(x, self.name, self.watts)


def profile(model):
    return layerwatt.profile(model, path=sys.argv[1], count=False)


def training():
    model = nn.Sequential(Burner("0", 300, 1000), Burner("1", 100, 5000))
    with profile(model) as run:
        for _ in range(20):
            launch("backlog", 50)
        for _ in range(50):
            model(torch.ones(1, requires_grad=True)).sum().backward()
        ahead = driver.cuda_stand_in_launch(GPU, STREAM, 0) - time.monotonic_ns()
    return run, {
        "ahead": ahead / 1e9,
        "passes": sum(one["joules"] for one in run.report().passes("0")),
    }


class Between(nn.Module):
    """It launches kernels of its own around its children, as a stock container does not."""

    def __init__(self):
        super().__init__()
        self.pair = nn.Sequential(Burner("pair.0", 300, 0), Burner("pair.1", 100, 0))
        self.last = Burner("last", 200, 0)

    def forward(self, x):
        x = self.pair(Kernels.apply(x, "", 150))
        return self.last(Kernels.apply(x, "", 150))


def nested():
    model = Between()
    with layerwatt.profile(model, path=sys.argv[1]) as run:
        launch("backlog", 50, 2.0)
        for _ in range(8):
            before = driver.cuda_stand_in_records()
            model(torch.ones(1, requires_grad=True)).sum().backward()
        records = driver.cuda_stand_in_records() - before
    return run, {"records": records}


def replays():
    torch.cuda.CUDAGraph.replay = lambda _: launch("graph", 300)
    with profile(None) as run:
        for _ in range(120):
            torch.cuda.CUDAGraph.replay(None)
    return run, {}


class Brief(nn.Module):
    """The host takes far longer to launch its kernel than the device takes to run it."""

    def forward(self, x):
        time.sleep(0.002)
        launch("brief", 100, 20e-6)
        return x


def launch_bound():
    model = nn.Sequential(*(Brief() for _ in range(10)))
    with profile(model) as run:
        for _ in range(30):
            model(torch.ones(1))
    return run, {}


def operator_window():
    """A layer that waits for its own kernels, which events cannot tell from a longer kernel."""
    events, began, unix_began = [], time.monotonic_ns(), time.time_ns()

    class Waiting(nn.Module):
        def forward(self, x):
            at, link = time.monotonic_ns(), len(events) + 1
            start = launch("kernel", 300, 0.01)
            for kind, name, time_ns, length in (
                ("cuda_runtime", "cudaLaunchKernel", at, 1),
                ("kernel", "gemm", start, 10_000),
            ):
                place = {
                    "ph": "X",
                    "pid": GPU if kind == "kernel" else 99,
                    "tid": 1,
                    "ts": (time_ns - began) / 1e3,
                    "dur": length,
                }
                events.append(
                    place
                    | {"cat": kind, "name": name, "args": {"correlation": link, "device": GPU}}
                )
            time.sleep(0.025)
            return x

    model = Waiting()
    with profile(model) as run:
        for step in range(60):
            if step == 30:
                events, began, unix_began = [], time.monotonic_ns(), time.time_ns()
            model(torch.ones(1))
            if step == 34:
                trace = json.dumps({"baseTimeNanoseconds": unix_began, "traceEvents": events})
                window = f"{began} {time.monotonic_ns()} {unix_began} 5\n{trace}"
                run._recording.session.attach("operators", window.encode())
    return run, {}


def blocking_collective():
    """As NCCL's, it queues its wait for other ranks on the caller's stream, and gives no Work."""
    torch.distributed.ProcessGroup.allreduce = lambda *_: launch("collective", 80)

    class Sharded(Burner):
        def forward(self, x):
            torch.distributed.ProcessGroup.allreduce(None, [x])
            return super().forward(x)

    model = Sharded("0", 300, 0)
    with profile(model) as run:
        for _ in range(30):
            model(torch.ones(1))
    return run, {}


def spans():
    """What the job's other threads, and Python's profiler, see of a span."""
    model, ticks, called = nn.Sequential(*(nn.Identity() for _ in range(20))), [], []

    def tick():
        for _ in range(60):
            ticks.append(time.monotonic())
            time.sleep(0.01)

    with profile(model) as run:
        for _ in range(3):  # Memory is read in calls 1, 2, 4, 8 and so on.
            model(torch.ones(1))
        sys.setprofile(
            lambda frame, event, _: (
                called.append(frame.f_code.co_filename) if event == "call" else None
            )
        )
        model(torch.ones(1))
        sys.setprofile(None)
        thread = threading.Thread(target=tick)
        thread.start()
        began = time.monotonic()
        driver.cuda_stand_in_fill_queue(500_000_000)
        model(torch.ones(1))
        thread.join()
    return run, {
        "ticks": sum(began + 0.1 < one < began + 0.4 for one in ticks),
        "python": [one for one in called if "layerwatt/_" in one],
    }


run, more = globals()[sys.argv[2]]()
truth = {"seconds": seconds, "joules": joules, **more}
print(json.dumps({"report": run.report().to_dict(), "truth": truth}))
